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
            "count": 2,
            "callers": [
                {"file": str(lab.folder / "src/job.py"), "line": 3, "bytes": 2000},
                {"file": str(lab.folder / "src/job.py"), "line": 2, "bytes": 1000},
            ],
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
    with pytest.raises(memtrace.MemtraceError, match="no space 'Disk'"):
        memtrace.region("any").peak("Disk")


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
    impatient = (
        "import memtrace._progress as p, memtrace._cli.main as c; p._DELAY_SECONDS = 0; c.main()"
    )
    screen, terminal = pty.openpty()
    lab.run(sys.executable, "-c", impatient, "summary", ".", stderr=terminal, env={"TERM": "xterm"})
    os.close(terminal)
    assert lab.file().name.encode() in os.read(screen, 1 << 16)
    os.close(screen)
