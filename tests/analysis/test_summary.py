"""Who holds the memory, why, and what to do: the answers that a summary must give."""

import os
import pty
import shutil
import sys

import pytest
from lab import MEMTRACE, MIB, SAMPLES, by_line, causes

import memtrace


def test_holders_are_the_users_lines_and_need_no_sources(lab):
    lab.write(
        "import numpy as np\n\ndef build(n):\n    return np.ones(n, 'u1')  # \u00e9t\u00e9 [b]\n",
        "src/h\u00e9lper.py",
    )
    lab.write(
        "import h\u00e9lper\nsmall = h\u00e9lper.build(1000)\nlarge = h\u00e9lper.build(2000)\n",
        "src/job.py",
    )
    lab.memtrace("run", "src/job.py")
    shutil.rmtree(lab.folder / "src")
    assert lab.process()["spaces"]["Host"]["at_exit"] == [
        {
            "file": str(lab.folder / "src/h\u00e9lper.py"),
            "line": 4,
            "bytes": 3000,
            "source": "return np.ones(n, 'u1')  # \u00e9t\u00e9 [b]",
            "call": "numpy.ones",
        }
    ]
    assert "h\u00e9lper.py:4 return np.ones(n, 'u1') # \u00e9t\u00e9 [b] numpy.ones" in lab.text()
    assert "job.py:3 in <module> large = h\u00e9lper.build(2000)" in lab.text(".", "--stacks")
    stack = lab.process(".", "--stacks")["spaces"]["Host"]["at_exit"][0]["stack"]
    assert [frame["function"] for frame in stack] == ["ones", "build", "<module>"]


def test_an_installed_application_is_its_own_code(lab):
    lab.write("import numpy as np\nheld = np.ones(900, 'u1')\n", "site-packages/app/__main__.py")
    lab.memtrace("run", "-m", "app", env={"PYTHONPATH": "site-packages"})
    (holder,) = lab.process()["spaces"]["Host"]["at_exit"]
    assert "app/__main__.py:2" in lab.text()
    assert (holder["line"], holder["source"]) == (2, "held = np.ones(900, 'u1')")


def test_generated_code_belongs_to_its_caller_unless_it_is_the_program(lab):
    program = "import numpy as np\nheld = eval('np.empty(9)')"
    assert by_line(lab.trace(program)["spaces"]["Host"]["at_exit"]) == {2: 72}
    lab.memtrace(
        "run", "--dir=c", "--", sys.executable, "-c", "import numpy\n\nheld = numpy.ones(9)"
    )
    assert by_line(lab.process("c")["spaces"]["Host"]["at_exit"]) == {3: 72}


def test_temporaries_are_told_from_what_stayed(lab):
    process = lab.trace("""
        import numpy as np
        def main():
            data = np.empty(4 << 20, "u1")
            result = np.concatenate([data.copy(), data.copy()])
            small = np.empty(10, "u1")
        main()
    """)
    host = process["spaces"]["Host"]
    assert by_line(host["at_peak"]) == {4: 16 * MIB, 3: 4 * MIB}
    assert by_line(host["temporary"]) == {4: 8 * MIB}
    assert host["at_exit"] == []


def test_only_the_growing_line_is_pointed_out(lab):
    process = lab.trace("""
        import collections, numpy as np
        loaded = [np.empty(1 << 20, "u1") for _ in range(20)]
        window, history = collections.deque(maxlen=5), []
        for step in range(200):
            window.append(np.empty(1 << 20, "u1"))
            history.append(np.empty(1 << 16, "u1"))
    """)
    assert by_line(process["spaces"]["Host"]["growing"]) == {6: 200 << 16}
    assert "job.py:6 keeps growing in Host, to 12.5 MiB" in lab.text()
    assert "leak" not in lab.text()


@pytest.mark.cupy
def test_pool_cache(lab):
    process = lab.trace("""
        import cupy as cp
        state = cp.empty(512 << 20, "u1")
        state = cp.empty_like(state)
        del state
    """)
    assert [size // MIB for size in lab.sizes("Cuda")] == [512, 1024, 512, 0]
    assert process["spaces"]["Cuda"]["reserved_bytes"] == 1024 * MIB
    assert causes(process) == ["pool_cache"]
    assert "cache, not a leak" in lab.text()


@pytest.mark.cupy
@pytest.mark.parametrize(("idle_seconds", "expected"), [(0, []), (2.2, ["pool_cache"])])
def test_a_cache_in_use_is_healthy_until_it_lies_idle(lab, idle_seconds, expected):
    process = lab.trace(f"""
        import time, cupy as cp
        for _ in range(10):
            cp.empty(512 << 20, "u1")
        time.sleep({idle_seconds})
    """)
    assert causes(process) == expected


@pytest.mark.cupy
def test_split_block_and_the_holders_at_death(lab):
    process = lab.trace(
        """
        import cupy as cp
        cp.get_default_memory_pool().set_limit(1 << 30)
        cp.empty(800 << 20, "u1")
        splinter = cp.empty(1 << 20, "u1")
        cp.empty(900 << 20, "u1")
        """,
        status=1,
    )
    (failure,) = process["failures"]
    figures = [
        failure[key] // MIB for key in ("bytes", "live_bytes", "reserved_bytes", "limit_bytes")
    ]
    assert (failure["line"], figures) == (5, [900, 1, 800, 1024])
    assert causes(process) == ["split_block"]
    assert "the 1.0 MiB from job.py:4 was cut from a cached block of 800.0 MiB" in lab.text()
    traceback, at_exit = " ".join(lab.result.stderr.split()).split("memtrace: ", 1)
    assert "OutOfMemoryError" in traceback
    assert (
        "job.py:5 failed to get 900.0 MiB of Cuda with 1.0 MiB live and 800.0 MiB reserved"
        in at_exit
    )
    assert "1.0 MiB job.py:4 splinter =" in at_exit


@pytest.mark.cupy
def test_a_cache_per_stream(lab):
    process = lab.trace("""
        import cupy as cp
        for stream in (streams := [cp.cuda.Stream() for _ in range(8)]):
            with stream:
                cp.empty(128 << 20, "u1")
    """)
    cuda = process["spaces"]["Cuda"]
    assert (cuda["peak_bytes"], cuda["reserved_peak_bytes"]) == (128 * MIB, 1024 * MIB)
    assert causes(process) == ["stream_caches"]
    assert "8 streams" in lab.text()


@pytest.mark.cupy
def test_pinned_staging_and_rounding(lab):
    process = lab.trace("""
        import cupy as cp, numpy as np
        table = np.zeros(150 << 20, "u1")
        uploaded = cp.asarray(table)
    """)
    pinned = process["spaces"]["CudaHostPinned"]
    assert by_line(pinned["at_peak"]) == {3: 150 * MIB}
    assert pinned["reserved_peak_bytes"] == 256 * MIB
    assert (
        process["spaces"]["Cuda"]["peak_bytes"]
        == process["spaces"]["Host"]["peak_bytes"]
        == 150 * MIB
    )
    assert causes(process) == ["pinned_staging", "pinned_rounding"]


@pytest.mark.cupy
def test_the_remedies_work(lab):
    process = lab.trace("""
        import cupy as cp, cupyx, numpy as np
        table = np.zeros(150 << 20, "u1")
        cp.empty(table.shape, table.dtype).set(table)
        cp.cuda.set_pinned_memory_allocator(None)
        cupyx.empty_pinned(150 << 20, "u1")
        cp.empty(400 << 20, "u1")
        cp.get_default_memory_pool().free_all_blocks()
    """)
    assert causes(process) == []


@pytest.mark.gpu
def test_sort_workspace(lab):
    cuda = lab.trace("""
        import cupy as cp
        volume = cp.ones((256, 512, 512), "f4")
        result = cp.sort(volume)
    """)["spaces"]["Cuda"]
    workspace = cuda["peak_bytes"] - 512 * MIB
    assert workspace > 0
    assert by_line(cuda["at_peak"]) == {3: 256 * MIB + workspace, 2: 256 * MIB}
    assert by_line(cuda["temporary"]) == {3: workspace}
    assert by_line(cuda["at_exit"]) == {2: 256 * MIB, 3: 256 * MIB}
    assert causes(lab.process()) == []


@pytest.mark.gpu
@pytest.mark.parametrize("remedy", ["", "cp.fft.config.get_plan_cache().clear()"])
def test_fft_plans(lab, remedy):
    process = lab.trace(f"""
        import cupy as cp
        for length in (1_000_003, 1_000_005, 1_000_007, 1_000_009):
            cp.fft.fft(cp.ones(length, "c16"))
        {remedy}
        cp.get_default_memory_pool().free_all_blocks()
        print(cp.get_default_memory_pool().used_bytes())
    """)
    assert by_line(process["spaces"]["Cuda"]["at_exit"]) == (
        {} if remedy else {3: int(lab.result.stdout)}
    )
    assert causes(process) == ([] if remedy else ["fft_plan_cache"])


@pytest.mark.cupy
@pytest.mark.parametrize("earlier_block", [False, True])
@pytest.mark.parametrize(
    ("older", "own", "advice"), [(600, 10, None), (600, 0, None), (10, 600, "600.0 MiB of the")]
)
def test_arrays_older_than_a_block_are_not_called_cache(lab, earlier_block, older, own, advice):
    job = lab.write(f"""
        import contextlib, cupy as cp, numpy as np, memtrace
        with memtrace.trace(dir="earlier") if {earlier_block} else contextlib.nullcontext():
            older = cp.empty({older} << 20, "u1")
        with memtrace.trace():
            np.empty(1), cp.empty({own} << 20, "u1")
    """)
    lab.python(job)
    assert causes(lab.process()) == (["pool_cache"] if advice else [])
    assert not advice or advice in lab.text()


@pytest.mark.gpu
def test_the_driver_figure_is_what_nvidia_smi_shows(lab):
    process = lab.trace("""
        import subprocess, cupy as cp
        held, _ = cp.ones(300 << 20, "u1"), cp.ones(200 << 20, "u1").size
        print(subprocess.getoutput("nvidia-smi --query-compute-apps=pid,used_memory --format=csv,noheader,nounits"))
    """)
    last = process["driver"][0]["last"]
    assert (last["live_bytes"], last["reserved_bytes"]) == (300 * MIB, 500 * MIB)
    assert last["driver_bytes"] > 500 * MIB
    shown = dict(row.split(", ") for row in lab.result.stdout.splitlines() if ", " in row)
    assert last["whole_device"] == (str(process["pid"]) not in shown)
    if not last["whole_device"]:
        assert last["driver_bytes"] // MIB == int(shown[str(process["pid"])])


@pytest.mark.parametrize(
    "flags", [["--cpu", "--size=256"], pytest.param([], marks=pytest.mark.gpu)]
)
def test_a_healthy_program_gets_no_advice(lab, flags):
    lab.memtrace("run", SAMPLES / "solver.py", *flags)
    process = lab.process()
    assert len(process["spaces"]) == (1 if flags else 4)
    assert process["advice"] == process["warnings"] == []
    assert all(space["growing"] == [] for space in process["spaces"].values())
    assert len(lab.memtrace("summary", ".").stdout.splitlines()) <= 55


REGIONS = """
    import asyncio, memtrace, numpy as np
    base = np.empty(5000, "u1")
    @memtrace.region("inner")
    def inner(size):
        "Documented."
        return np.empty(size, "u1")
    @memtrace.region("later")
    async def later():
        np.empty(7, "u1")
    @memtrace.region("lazy")
    def lazy():
        yield np.empty(9, "u1").size
    with memtrace.region("outer") as outer:
        inner(700)
        kept = inner(200)
        so_far = outer.retained("host")
    with memtrace.region("shrink") as shrink:
        del base
    asyncio.run(later()), list(lazy())
    print(outer.peak("Host"), outer.retained("Host"), so_far, shrink.retained("Host"), outer.peak("Cuda"))
    print(*memtrace.usage()["Host"], inner.__doc__, [(h.line, h.bytes) for h in memtrace.holders("Host")])
"""


def test_regions_usage_and_holders(lab):
    regions = lab.trace(REGIONS)["regions"]
    assert lab.result.stdout == "700 200 200 -5000 0\n200 5700 200 Documented. [(6, 200)]\n"
    assert {r["name"]: (r["visits"], *r["spaces"]["Host"].values()) for r in regions} == {
        "outer": (1, 700, 200),
        "inner": (2, 700, 900),
        "shrink": (1, 0, -5000),
        "later": (1, 7, 0),
        "lazy": (1, 9, 0),
    }
    assert len(lab.sizes("Host")) == 9  # reading the holders left no trace


def test_regions_do_no_harm_with_tracing_off(lab):
    assert lab.python(lab.write(REGIONS)).stdout == "0 0 0 0 0\n0 0 0 Documented. []\n"
    assert lab.files() == []
    with pytest.raises(memtrace.MemtraceError, match="no space 'Gpu'"):
        memtrace.region("any").peak("Gpu")


def test_the_region_that_a_killed_job_was_in(lab):
    program = "import os, memtrace, numpy as np\nwith memtrace.region('assemble'): np.empty(5), os._exit(0)"
    lab.trace(program)
    assert "assemble 1 - - - the trace ends within it" in lab.text()


def test_users_text_cannot_drive_the_terminal(lab):
    lab.trace(
        "import memtrace, numpy as np\nwith memtrace.region('\\x1b[2J\\n[red]x'): np.empty(5)  # \x1b[0m"
    )
    text = lab.memtrace("summary", ".").stdout
    assert "\x1b" not in text
    assert "[2J [red]x" in text


def test_long_work_shows_progress_on_a_terminal(lab):
    lab.trace("import numpy as np\nfor _ in range(50_000): np.empty(1)")
    assert lab.run(MEMTRACE, "summary", ".").stderr == ""
    impatient = "import memtrace._cli.progress_bar as p, memtrace._cli.main as c; p._PATIENCE_SECONDS = 0; c.main()"
    screen, terminal = pty.openpty()
    lab.run(sys.executable, "-c", impatient, "summary", ".", stderr=terminal, env={"TERM": "xterm"})
    os.close(terminal)
    assert lab.file().name.encode() in os.read(screen, 1 << 16)
    os.close(screen)
