"""Programs written against release 44058d8, with each of its names, flags and variables."""

import importlib.util

import pytest
from lab import KIB, MIB, by_line

SETTINGS = {
    "dir": "out",
    "spaces": "Cuda,CudaUVM,CudaHostPinned,Host",
    "depth": "1",
    "quiet": "1",
    "max_size": "2MiB",
    "events": "1",
    "copies": "1",
    "ranks": "0,4-7",
}
SWITCHES = ("quiet", "events", "copies")
JOB = "import numpy as np\ndef make():\n    return np.empty(1 << 20, 'u1')\nheld = make()"
RANK_5 = {"PMI_RANK": "5", "PMI_SIZE": "8"}

NAMES = """
    import numpy as np
    from memtrace import DaskPlugin, MemtraceError, Timeline, Trace, holders, read, region, trace, usage
    @region("decorated")
    def make(size):
        return np.empty(size, "u1")
    settings = dict(dir="out", spaces=["Host"], depth=8, quiet=True, max_size=1 << 20, events=True, copies=False, ranks=[0])
    with trace(**settings) as block:
        with region(name="solve") as solve:
            kept = make(700)
            make(50)
        assert (solve.peak(space="Host"), solve.retained(space="Host")) == (750, 700)
        live, peak, reserved = host = usage()["Host"]
        assert (host.live, host.peak, host.reserved) == (live, peak, reserved) == (700, 750, 700)
        assert list(usage())[:4] == ["Cuda", "CudaUVM", "CudaHostPinned", "Host"]
        (holder,) = holders(space="Host")
        assert (holder.file, holder.line, holder.bytes, str(holder)) == (__file__, 5, 700, "job.py:5")
        assert holder.source == 'return np.empty(size, "u1")'
    found = read(path=block.path)
    assert isinstance(found, Trace) and found.host and found.pid
    assert (found.spaces, found.rank, found.complete, found.warnings) == (["Host"], None, True, [])
    timeline = found.timeline(space="Host")
    assert isinstance(timeline, Timeline) and len(timeline) == len(timeline.time) == 3
    assert (timeline.size.tolist(), timeline.high_water.tolist()) == ([700, 750, 700], [700, 750, 750])
    assert timeline.process_high_water.min() > 0 and callable(timeline.to_pandas)
    assert issubclass(MemtraceError, ValueError) and callable(DaskPlugin.collect)
    try:
        trace(depth=-1)
    except MemtraceError:
        print("all well")
"""


def test_the_python_names(lab):
    assert lab.python(lab.write(NAMES)).stdout == "all well\n"
    assert [path.suffix for path in lab.files("out/*")] == [
        ".memspace_usage",
        ".mem_events",
        ".memtrace",
    ]


@pytest.mark.parametrize("way", ["variables", "script", "module", "command"])
def test_the_settings(lab, way):
    lab.write(JOB)
    flags = [
        f"--{name.replace('_', '-')}" + ("" if name in SWITCHES else f"={value}")
        for name, value in SETTINGS.items()
    ]
    if way == "variables":
        variables = {f"MEMTRACE_{name.upper()}": value for name, value in SETTINGS.items()}
        result = lab.python("job.py", env={"MEMTRACE": "yes", **variables, **RANK_5})
    else:
        python = lab.python("-c", "import sys; print(sys.executable)").stdout.strip()
        ways = {"script": ["job.py"], "module": ["-m", "job"], "command": ["--", python, "job.py"]}
        result = lab.memtrace("run", *flags, *ways[way], env=RANK_5)
    assert result.stderr == ""
    process = lab.process("out", "--stacks", "--top", "3")
    (holder,) = process["spaces"]["Host"]["at_exit"]
    assert (process["rank"], by_line([holder]), len(holder["stack"])) == (5, {3: MIB}, 1)
    assert len(lab.files("out/*.mem_events")) == len(lab.files("out/*-Host.memspace_usage")) == 1


@pytest.mark.parametrize(
    ("package", "command", "output"),
    [
        ("matplotlib", "plot .", "usage.png"),
        ("matplotlib", "plot . -o a.svg", "a.svg"),
        ("matplotlib", "plot . --output a.pdf", "a.pdf"),
        ("numpy", "report .", "report.html"),
        ("numpy", "report . --output a.html", "a.html"),
        ("perfetto", "export . --to perfetto", "*.pftrace"),
        ("numpy", "export . --to dot -o a.dot", "a.dot"),
        ("numpy", "export . --to csv --output a.csv", "a.csv"),
    ],
)
def test_the_commands(lab, package, command, output):
    if not importlib.util.find_spec(package):
        pytest.skip(f"needs {package}")
    lab.trace(JOB)
    lab.python("-m", "memtrace", *command.split())
    assert lab.file(output).stat().st_size > 100


@pytest.mark.cupy
def test_bandwidth(lab):
    output = lab.memtrace("bandwidth", "--json", "--max-size", "1KiB").stdout
    assert f'"bytes": {KIB}' in output


def test_the_pytest_marker_and_flag(lab):
    tests = """
        import numpy as np, pytest
        @pytest.mark.memtrace_limit(Cuda="100 MiB", CudaUVM=0, CudaHostPinned=0, Host="1 KiB")
        @pytest.mark.parametrize("size", [1024, 1025])
        def test_it(size):
            np.empty(size, "u1")
    """
    lab.write(tests, "test_users.py")
    assert "1 failed, 1 passed" in lab.python("-m", "pytest", "--memtrace", status=1).stdout
