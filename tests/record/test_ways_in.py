"""The variable, `memtrace run` and trace(): how each starts, and how each refuses."""

import os
import re
import signal
import sys

import pytest
from lab import HOST, MEMTRACE, MIB, ON, SAMPLES, by_line, columns

import memtrace

ONE_ARRAY = "import numpy as np\nblock = np.empty(3 << 20, 'u1')\nprint('done')\n"


@pytest.mark.cupy
@pytest.mark.parametrize("way", ["variable", "run", "block"])
def test_three_spaces(lab, way):
    sample = SAMPLES / "three_spaces.py"
    if way == "variable":
        result = lab.python(sample, env=ON)
    elif way == "run":
        result = lab.memtrace("run", sample)
    else:
        block = (
            "import cupy, memtrace, runpy, sys\nwith memtrace.trace(): runpy.run_path(sys.argv[1])"
        )
        result = lab.python("-c", block, sample)
    assert result.stdout == ""
    for space in ("Cuda", "CudaUVM", "CudaHostPinned"):
        path = lab.file(f"{HOST}-*-{space}.memspace_usage")
        header = f"# Space {space}\n# Time(s)  Size(MB)   HighWater(MB)   HighWater-Process(MB)\n"
        assert re.fullmatch(re.escape(header) + r"(\d+\.\d{6}( \d+\.\d){3}\n){4}", path.read_text())
        assert columns(path)[1:3] == [("38.1", "0.0", "38.1", "0.0"), ("38.1",) * 4]
        assert lab.sizes(space) == [40_000_000, 0, 40_000_000, 0]
        assert f"memtrace: {space} peak 38.1 MiB, top holder three_spaces.py:" in result.stderr


@pytest.mark.parametrize("value", ["1", "true", "YES", "On"])
def test_the_variable_switches_on(lab, value):
    result = lab.python(lab.write(ONE_ARRAY), env={"MEMTRACE": value})
    assert result.stdout == "done\n"
    assert lab.sizes("Host") == [3 * MIB]
    assert result.stderr.splitlines()[:2] == [
        "memtrace: Host peak 3.0 MiB, top holder job.py:2 with 3.0 MiB",
        f"memtrace: files: {lab.file().with_suffix('')}*",
    ]


@pytest.mark.parametrize("env", [{}, {"MEMTRACE": "0"}, {"MEMTRACE": "Off"}])
def test_nothing_is_imported_when_off(lab, env):
    result = lab.python(
        "-c",
        "import sys; print([m for m in sys.modules if m.split('.')[0] == 'memtrace'])",
        env=env,
    )
    assert result.stdout == "[]\n"


@pytest.mark.parametrize("flags", [["-W", "error"], ["-X", "lazy_imports=all"]])
def test_the_start_up_file_starts_one_trace_and_prints_nothing(lab, flags):
    job = lab.write("import site; site.main()\n" + ONE_ARRAY)
    result = lab.python(*flags, job, env={**ON, "MEMTRACE_QUIET": "1"})
    assert (result.stdout, result.stderr) == ("done\n", "")
    assert lab.sizes("Host") == [3 * MIB]


@pytest.mark.skipif(sys.version_info < (3, 15), reason="needs lazy imports")
def test_a_lazy_import_stays_lazy_and_is_then_traced(lab):
    process = lab.trace(
        """
        import sys
        lazy import numpy as np
        lazy import wave
        print("numpy" in sys.modules)
        table = frozendict(block=np.empty(3 << 20, "u1"))
        other = np.empty(4 << 20, "u1")
        print("wave" in sys.modules)
        """,
        "--explain",
    )
    assert lab.result.stdout == "False\nFalse\n"
    assert by_line(process["spaces"]["Host"]["at_exit"]) == {5: 3 * MIB, 6: 4 * MIB}
    assert "kept by table[" in lab.text()


def test_activation_imports_only_itself_and_built_in_modules(lab):
    show = "import sys; print(*sys.modules)"
    added = {*lab.python("-c", show, env=ON).stdout.split()} - {
        *lab.python("-c", show).stdout.split()
    }
    foreign = {name for name in added if not name.startswith("memtrace")}
    assert "memtrace._record._core" in added
    assert foreign <= {"__future__", *sys.builtin_module_names}


@pytest.mark.cupy
def test_a_process_that_allocates_nothing_writes_nothing(lab):
    program = "import cupy, cupyx, numpy.random, memtrace\nwith memtrace.region('idle'): pass"
    assert lab.python("-c", program, env=ON).stderr == ""
    assert lab.files("*") == []


@pytest.mark.gpu
def test_activation_does_not_start_cuda(lab):
    program = """
        import ctypes, cupy, memtrace
        with memtrace.trace():
            print(ctypes.CDLL("libcuda.so.1").cuDeviceGetCount(ctypes.byref(ctypes.c_int())))
    """
    not_initialized = "3\n"
    assert lab.python(lab.write(program), env=ON).stdout == not_initialized


@pytest.mark.parametrize("program", [["job.py"], ["-m", "job"], ["--", sys.executable, "job.py"]])
def test_run_keeps_arguments_streams_and_status(lab, program):
    lab.write("""
        import sys, numpy as np
        block = np.empty(1000, "u1")
        print(__name__, sys.argv[1:], input())
        sys.exit(7)
    """)
    arguments = ["--dir", "a b", "--", "-h"]
    result = lab.memtrace("run", "--quiet", *program, *arguments, input="typed\n", status=7)
    assert (result.stdout, result.stderr) == (f"__main__ {arguments} typed\n", "")
    assert lab.sizes("Host") == [1000]


def test_run_passes_on_open_descriptors(lab):
    lab.write("import os; os.write(7, b'through')")
    lab.run("sh", "-c", f"{MEMTRACE} run job.py 7> seven")
    assert (lab.folder / "seven").read_text() == "through"


@pytest.mark.parametrize("send", [os.kill, os.killpg])
@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_reaches_the_program_once(lab, send, number):
    lab.write(f"""
        import signal
        signal.pthread_sigmask(signal.SIG_BLOCK, [{int(number)}])
        print("ready", flush=True)
        signal.sigwait([{int(number)}])
        print("again" if signal.sigtimedwait([{int(number)}], 0.4) else "once")
    """)
    with lab.start(MEMTRACE, "run", "job.py", start_new_session=True) as process:
        assert process.stdout.readline() == "ready\n"
        send(process.pid, number)
        assert process.communicate(timeout=30)[0] == "once\n"
    assert process.returncode == 0


def test_the_command_never_traces_itself(lab):
    lab.trace(ONE_ARRAY)
    before = lab.files("*")
    for command in ([MEMTRACE], [sys.executable, "-m", "memtrace"]):
        assert lab.run(*command, "summary", ".", env={**ON, "MEMTRACE_DIR": "new"}).stderr == ""
    assert lab.files("*") == before


def test_a_full_standard_error_leaves_the_status_alone(lab):
    with open("/dev/full", "w") as full:
        lab.python(lab.write(ONE_ARRAY), env={**ON, "PYTHONUNBUFFERED": ""}, stderr=full)
    assert lab.sizes("Host") == [3 * MIB]


def test_settings_take_effect(lab):
    env = {**ON, "MEMTRACE_DIR": "made/here", "MEMTRACE_DEPTH": "0", "MEMTRACE_QUIET": "yes"}
    result = lab.python(lab.write(ONE_ARRAY + "import os; os.chdir('/')"), env=env)
    assert result.stderr == ""
    holders = lab.process("made/here")["spaces"]["Host"]["at_peak"]
    assert [(h["file"], h["bytes"]) for h in holders] == [("(no stack)", 3 * MIB)]


@pytest.mark.cupy
def test_spaces_can_be_chosen(lab):
    lab.memtrace("run", "--spaces", "cudauvm, HOST", SAMPLES / "three_spaces.py")
    assert memtrace.read(lab.file()).spaces == ["CudaUVM"]


BAD_SETTINGS = [
    ("spaces", "Gpu"),
    ("depth", "-1"),
    ("depth", "deep"),
    ("max_size", "lots"),
    ("max_size", "0"),
    ("ranks", "7-4"),
    ("dir", "/proc/none"),
    ("dir", "job.py"),
]


@pytest.mark.parametrize(("name", "value"), BAD_SETTINGS)
def test_a_bad_setting_is_named(lab, monkeypatch, name, value):
    variable, job = f"MEMTRACE_{name.upper()}", lab.write(ONE_ARRAY)
    refused = lab.memtrace("run", f"--{name.replace('_', '-')}={value}", job, status=2)
    assert refused.stdout == ""
    assert variable in refused.stderr

    warned = lab.python(job, env={**ON, variable: value})
    assert warned.stdout == "done\n"
    (warning,) = warned.stderr.splitlines()
    assert variable in warning

    monkeypatch.chdir(lab.folder)
    with pytest.raises(memtrace.MemtraceError, match=variable), memtrace.trace(**{name: value}):
        pytest.fail("the block ran")
    assert lab.files() == []


def test_a_bad_switch_warns(lab):
    result = lab.python(lab.write(ONE_ARRAY), env={"MEMTRACE": "maybe"})
    assert result.stdout == "done\n"
    assert result.stderr.startswith("memtrace: MEMTRACE cannot be 'maybe'")


def test_run_says_what_it_cannot_run(lab):
    assert "none.py: No such file" in lab.memtrace("run", "none.py", status=2).stderr
    assert "cannot run ./none" in lab.memtrace("run", "--", "./none", status=127).stderr
    assert "name a script" in lab.memtrace("run", status=2).stderr


def test_blocks_repeat_and_nest_inside_a_traced_process(lab):
    lab.write("""
        import memtrace, numpy as np
        older = np.empty(100, "u1")
        with memtrace.trace(dir="first") as first:
            outliving = np.empty(20, "u1")
            del older
            with memtrace.trace(dir="inner"):
                np.empty(3, "u1")
        with memtrace.trace(dir="first") as second:
            del outliving
            np.empty(4000, "u1")
        print(first.path, second.path, memtrace.usage()["Host"].peak)
    """)
    first, second, peak = lab.python("job.py", env=ON).stdout.split()

    def sizes(path):
        return memtrace.read(path).timeline("Host").size.tolist()

    assert sizes(first) == [20, 23, 20]
    assert sizes(lab.folder / "inner") == [3, 0]
    assert sizes(second) == [4000, 0]
    assert lab.sizes("Host") == [100, 120, 20, 23, 20, 0, 4000, 0]
    assert peak == "4000"


@pytest.mark.cupy
def test_a_block_knows_what_the_pools_held_before(lab):
    lab.write("""
        import cupy as cp, cupyx, memtrace
        cp.empty(8 << 20, "u1"), cupyx.empty_pinned(3 << 20, "u1")
        with memtrace.trace():
            cut = cp.empty(1 << 20, "u1"), cupyx.empty_pinned(3 << 20, "u1")
            del cut
            cp.get_default_memory_pool().free_all_blocks()
    """)
    lab.python("job.py")
    spaces = lab.process()["spaces"]
    assert by_line(spaces["Cuda"]["at_peak"]) == {4: MIB}
    assert (spaces["Cuda"]["reserved_peak_bytes"], spaces["Cuda"]["reserved_bytes"]) == (8 * MIB, 0)
    assert spaces["CudaHostPinned"]["reserved_bytes"] == 4 * MIB


def test_the_version_is_the_distributions(lab):
    program = "import importlib.metadata as m, memtrace; print(m.version('cupy-memtrace'), memtrace.__version__)"
    installed, own = lab.python("-c", program).stdout.split()
    assert lab.memtrace("--version").stdout == f"memtrace {installed}\n" == f"memtrace {own}\n"
