"""Programs written against release b70391e, with each name, flag and variable that it added."""

import json

import pytest
from lab import MIB, ON, TESTS, by_line

JOB = """
    import sys
    import numpy as np
    import library
    held = library.make(int(sys.argv[1]) << 20)
"""
LIBRARY = "import numpy as np\ndef make(size):\n    return np.empty(size, 'u1')"


def record(lab, folder, mib):
    lab.write(LIBRARY, "site-packages/library.py")
    path = {"PYTHONPATH": str(lab.folder / "site-packages")}
    lab.memtrace("run", "--dir", folder, lab.write(JOB), mib, env=path)


def test_the_python_names(lab):
    source = """
        import numpy as np
        import memtrace
        from memtrace import holders, kept, region, trace
        assert kept("Host") == []
        with trace(dir="out", spaces=["Host", "TorchCuda", "NumbaCuda"], explain=True, quiet=True):
            with region("solve") as solve:
                result = np.empty((3, 100), "f4")
            (group,) = kept(space="Host")
            assert (solve.peak("Gpu"), solve.retained("Gpu"), holders("Gpu"), kept("Gpu")) == (0, 0, [], [])
        print(*(group[key] for key in ("path", "cause", "shape", "dtype", "bytes", "count", "line")))
        print(memtrace.__version__)
    """
    group, version = lab.python(lab.write(source)).stdout.splitlines()
    assert group == "result variable [3, 100] float32 1200 1 7"
    assert lab.memtrace("--version").stdout.split()[-1] == version


@pytest.mark.parametrize("way", ["variable", "flag"])
def test_explain(lab, way):
    lab.write("import numpy as np\nheld = np.empty(1 << 20, 'u1')")
    if way == "flag":
        lab.memtrace("run", "--explain", "--spaces=all", "--ranks=all", "job.py")
    else:
        lab.python("job.py", env={**ON, "MEMTRACE_EXPLAIN": "1"})
    (group,) = lab.process()["spaces"]["Host"]["kept_at_exit"]
    assert (group["path"], group["bytes"]) == ("held", MIB)


def test_compare(lab):
    record(lab, "before", 10)
    record(lab, "after", 11)
    host = json.loads(lab.memtrace("compare", "before", "after", "--json").stdout)["spaces"]["Host"]
    (holder,) = host["holders"]
    assert (host["before_bytes"], host["after_bytes"]) == (10 * MIB, 11 * MIB)
    assert (holder["line"], holder["before_bytes"], holder["after_bytes"]) == (
        4,
        10 * MIB,
        11 * MIB,
    )
    lab.write(json.dumps(lab.summary("before")), "baseline.json")
    for growth, status in (("5%", 1), ("10%", 0), ("100KiB", 1), ("1MiB", 0)):
        lab.memtrace("compare", "baseline.json", "after", "--max-growth", growth, status=status)


def test_a_saved_summary_is_a_baseline(lab):
    saved = TESTS / "release/format2/explained"
    output = lab.memtrace("compare", f"{saved}.json", f"{saved}.memtrace", "--json").stdout
    assert json.loads(output)["spaces"]["Cuda"]["before_bytes"] == 164 * MIB


def test_own_and_skip(lab):
    record(lab, ".", 2)

    def lines(*flags):
        return by_line(lab.process(".", *flags)["spaces"]["Host"]["at_peak"])

    assert lines() == lines("--own", "library", "--skip", "make") == {4: 2 * MIB}
    assert lines("--own", "library") == {3: 2 * MIB}
    for command in (["report", "."], ["compare", ".", "."], ["watch", "."]):
        lab.memtrace(*command, "--own", "library", "--skip", "make")


def test_watch(lab):
    record(lab, ".", 2)
    assert "2.0 MiB" in lab.memtrace("watch", ".").stdout


def test_the_pytest_markers(lab):
    tests = """
        import numpy as np, pytest
        left = []
        @pytest.mark.memtrace_limit(Gpu=0, TorchCuda=0, NumbaCuda=0)
        @pytest.mark.memtrace_retained(Gpu="1 MiB", Host="1 KiB")
        @pytest.mark.parametrize("size", [1024, 1025])
        def test_it(size):
            left.append(np.empty(size, "u1"))
    """
    lab.write(tests, "test_users.py")
    assert "1 failed, 1 passed" in lab.python("-m", "pytest", status=1).stdout
