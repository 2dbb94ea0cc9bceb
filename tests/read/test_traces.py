"""Reading traces: whole, old, new, cut and damaged."""

import functools
import os
import tempfile
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from lab import Lab, by_line
from traces import KINDS, TraceWriter, sealed

import memtrace
from memtrace._export.export import export
from memtrace._jobs.jobs import survey
from memtrace._report.job_summary import summary_of_all
from memtrace._report.layout import as_text
from memtrace._report.sections.holders import Detail
from memtrace._report.summary_json import summary_json

PROGRAM = """
    import memtrace, numpy as np
    with memtrace.region("all"):
        held = [np.empty(size, "u1") for size in range(1, 60)]
        try:
            np.empty(1 << 60, "u1")
        except MemoryError:
            del held[:30]
"""


@functools.cache
def sound_trace(max_size="1GiB"):
    with tempfile.TemporaryDirectory() as folder:
        lab = Lab(Path(folder))
        lab.trace(PROGRAM, "--max-size", max_size)
        return lab.file().read_bytes(), lab.sizes("Host")


def read_in_every_way(data):
    """The trace and its Host sizes, or None after a clear error."""
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "node-1.memtrace")
        path.write_bytes(data)
        try:
            trace = memtrace.read(path)
        except memtrace.MemtraceError as error:
            assert str(path) in str(error)
            return None
        summary_json([path], stacks=True)
        as_text(summary_of_all(survey([path]), Detail()))
        for kind in ("memspace_usage", "mem_events", "csv", "dot"):
            list(export([path], kind, None))
        return trace, trace.timeline("Host").size.tolist() if "Host" in trace.spaces else []


def test_timelines_are_arrays_in_seconds_and_bytes(lab):
    lab.trace(
        "import time, numpy as np\nblock = np.empty(10, 'u1')\ntime.sleep(0.05)\nblock = np.empty(5, 'u1')"
    )
    trace = memtrace.read(lab.file())
    timeline = trace.timeline("host")
    assert (trace.spaces, trace.complete, trace.rank, trace.warnings) == (["Host"], True, None, [])
    assert timeline.size.tolist() == [10, 15, 5]
    assert timeline.high_water.tolist() == [10, 15, 15]
    assert timeline.time[1] - timeline.time[0] >= 0.05
    assert np.allclose(
        memtrace.read(lab.file("*usage")).timeline("Host").time, timeline.time, atol=6e-7
    )
    with pytest.raises(memtrace.MemtraceError, match="no space 'Cuda'; it has Host"):
        trace.timeline("Cuda")


def test_to_pandas(lab):
    pytest.importorskip("pandas")
    lab.trace("import numpy as np\nnp.empty(10, 'u1')")
    frame = memtrace.read(lab.file()).timeline("Host").to_pandas()
    assert list(frame) == ["time", "size", "high_water", "process_high_water"]
    assert frame["size"].tolist() == [10, 0]


def test_reading_imports_neither_cupy_nor_the_recorder(lab):
    lab.trace("import numpy as np\nnp.empty(10, 'u1')")
    program = "import sys, memtrace; memtrace.read('.').timeline('Host'); print(*sys.modules)"
    assert not {"cupy", "pandas", "rich", "memtrace._record"} & set(
        lab.python("-c", program).stdout.split()
    )


def kinds_in(data):
    return [first_byte & 63 for first_byte in data[24::24]]


def check_reading_up_to(data, stop):
    """Exactly the slots before byte `stop` count. Returns the warning, if they name the process."""
    whole, sizes = sound_trace()
    kinds = kinds_in(whole[: stop // 24 * 24])
    result = read_in_every_way(data)
    if KINDS["note"] not in kinds:
        assert result is None
        return None
    trace, found = result
    assert found == sizes[: kinds.count(KINDS["allocate"]) + kinds.count(KINDS["free"])]
    assert not trace.complete
    return trace.warnings[0]


@settings(max_examples=150)
@given(st.data())
def test_a_cut_trace_gives_its_start(data):
    whole, _ = sound_trace()
    at = data.draw(st.integers(0, len(whole) - 1))
    if warning := check_reading_up_to(whole[:at], at):
        assert "cut short" in warning


@settings(max_examples=300)
@given(st.data())
def test_a_changed_byte_is_never_misread(data):
    damaged = bytearray(sound_trace()[0])
    at = data.draw(st.integers(24, len(damaged) - 1))
    damaged[at] ^= data.draw(st.integers(1, 255))
    if warning := check_reading_up_to(damaged, at):
        assert f"damaged at byte {at // 24 * 24:,}" in warning


@pytest.mark.parametrize("max_size", ["1GiB", "2KiB"])
@settings(max_examples=300)
@given(st.data())
def test_damage_that_passes_the_check_gives_no_traceback(max_size, data):
    whole, _ = sound_trace(max_size)
    damaged = bytearray(whole)
    for _ in range(data.draw(st.integers(1, 4))):
        slot = 24 * data.draw(st.integers(1, len(damaged) // 24 - 1))
        damaged[slot + data.draw(st.sampled_from([0, 0, *range(23)]))] = data.draw(
            st.integers(0, 255)
        )
        damaged[slot : slot + 24] = sealed(bytes(damaged[slot : slot + 23]))
    result = read_in_every_way(damaged)
    if result is None:  # only the note that names the process is indispensable
        opening = 24 * (kinds_in(whole).index(KINDS["note"]) + 2)
        assert damaged[:opening] != whole[:opening]
    else:
        assert len(result[1]) <= len(damaged) // 24


def test_unknown_kinds_are_skipped(lab):
    with TraceWriter(lab.folder, colour="blue") as trace:
        trace.add("allocate", size=10, line=1)
        trace.payload("from the future", b"x" * 50, id=99)
        trace.add("allocate", size=5, line=2)
    assert lab.sizes("Cuda") == [10, 15]
    assert lab.process()["warnings"] == []


def test_a_definition_may_straddle_batches(lab):
    with TraceWriter(lab.folder) as trace:
        for line in range(1, 6001):
            trace.add("allocate", size=line, line=line)
    assert by_line(lab.process()["spaces"]["Cuda"]["at_peak"]) == {n: n for n in range(1, 6001)}


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"", "it is empty"),
        (b"plain words\n", "not a memtrace trace"),
        (b"MEMTRACE\1", "cut short"),
        (b"MEMTRACE\3" + bytes(15), "format version 3, newer than this memtrace"),
        (b"MEMTRACE\1" + bytes(15) + b"\xff" * 100, "nothing readable"),
    ],
)
def test_a_file_that_is_no_trace(lab, content, cause):
    (lab.folder / "x.memtrace").write_bytes(content)
    result = lab.memtrace("summary", "x.memtrace", status=2)
    assert result.stderr.startswith("memtrace: x.memtrace: ")
    assert cause in result.stderr


def test_paths_that_are_no_files(lab):
    os.mkfifo(lab.folder / "pipe")
    for path, cause in [("none", "No such file"), (".", "has no .memtrace"), ("pipe", "neither")]:
        assert cause in lab.memtrace("summary", path, status=2).stderr
