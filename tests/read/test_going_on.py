"""A trace can be read again when it has grown, or when the program has moved."""

import sys

import numpy as np
import pytest
from lab import ON

import memtrace
from memtrace._format.layout import LIVE
from memtrace._format.spaces import HOST
from memtrace._read.trace_file import TraceFile

STEPS = """
    import sys, numpy as np
    held = []
    for line in sys.stdin:
        np.empty(int(line.split()[0]), "u1")
        held.append(np.empty(int(line.split()[1]), "u1"))
        print(flush=True)
"""


@pytest.mark.parametrize("max_size", ["1GiB", "1"], ids=["fine", "coarse"])
def test_each_read_gives_what_is_new(lab, max_size):
    env = {**ON, "MEMTRACE_MAX_SIZE": max_size}
    changes, reader = [], None

    def read_on():
        for events in reader.read():
            changes.extend(events.change(events.where(LIVE, HOST)).tolist())
        return sum(changes), max(np.cumsum(changes))

    with lab.start(sys.executable, lab.write(STEPS), env=env, stdin=-1) as job:
        for passing, kept, expected in [(500, 1, (1, 500)), (9, 2, (3, 500)), (700, 4, (7, 703))]:
            print(passing, kept, file=job.stdin, flush=True)
            job.stdout.readline()
            reader = reader or TraceFile(lab.file())
            assert read_on() == read_on() == expected
            assert reader.recording.running
        job.communicate()
    assert read_on() == (7, 703)
    assert reader.recording.complete
    assert reader.recording.process.command[-1:] == [str(lab.folder / "job.py")]
    assert len(reader.recording.process.command) == 2


@pytest.mark.parametrize("pattern", ["*.memtrace", "*.memspace_usage", "*.mem_events"])
def test_a_timeline_after_a_change_of_directory(lab, monkeypatch, pattern):
    lab.trace("import numpy as np\nnp.empty(1 << 20, 'u1')", "--events")
    monkeypatch.chdir(lab.folder)
    trace = memtrace.read(lab.file(pattern).name)
    monkeypatch.chdir("/")
    assert trace.timeline("Host").size.tolist() == [1 << 20, 0]
