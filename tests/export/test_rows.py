"""The row printer prints what Python's own formatting prints, for any numbers and labels."""

import tempfile
from decimal import ROUND_HALF_UP, Decimal
from itertools import accumulate
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from memtrace._export.text_files import write_csv, write_events, write_timelines
from memtrace._format.layout import Kind
from memtrace._read.events import Events
from memtrace._read.frames import Frame
from memtrace._read.process import Process
from memtrace._read.reader import Reader, Recording
from memtrace._writing import atomic_file

# Around each power of ten, of sixteen and of two, where the number of digits changes or a tie is.
EDGES = [
    base**n + step for base, most in ((10, 18), (2, 58)) for n in range(most) for step in (-1, 0)
]
NUMBERS = st.one_of(st.sampled_from(EDGES), st.integers(0, 2**58))
ROWS = st.lists(st.tuples(st.booleans(), NUMBERS, NUMBERS, NUMBERS), min_size=1, max_size=12)
LABELS = st.sampled_from(["job.py:1", "", "x" * 128, "y" * 513, "z" * 300_000])


class OneBatch(Reader):
    def read(self):
        yield self.events

    reread = read


def events_of(rows):
    frees, time, size, address = zip(*rows, strict=True)
    kinds = [Kind.FREE if is_free else Kind.ALLOCATE for is_free in frees]
    return Events.of(kinds, time=time, size=size, address=address, device=255, id=1)


def levels(rows):
    """For each row: its time, address and change, the level after it, and the highest so far."""
    changes = [-size if is_free else size for is_free, _, size, _ in rows]
    sizes = list(accumulate(changes))
    peaks = list(accumulate(sizes, max, initial=0))[1:]
    return zip([r[1] for r in rows], [r[3] for r in rows], changes, sizes, peaks, strict=True)


def seconds(nanoseconds):
    return (Decimal(nanoseconds) / 10**9).quantize(Decimal("1e-6"), ROUND_HALF_UP)


def exported(rows, to, label="job.py"):
    """The rows of the file that `export` writes for these events, which all have one label."""
    reader = OneBatch(Recording([], "node-1", Process()))
    reader.stacks, reader.events = [(Frame(label),)], events_of(rows)
    with tempfile.TemporaryDirectory() as folder:
        if to is write_timelines:
            with write_timelines(reader, Path(folder)):
                pass
        else:
            with atomic_file(Path(folder, "rows")) as file:
                to(reader, file)
        (path,) = Path(folder).iterdir()
        return path.read_text().splitlines(keepends=True)[1 if to is write_csv else 2 :]


@settings(max_examples=200)
@given(ROWS)
def test_timelines(rows):
    assert exported(rows, write_timelines) == [
        f"{seconds(time):f} {Decimal(size) / 2**20:.1f} {Decimal(peak) / 2**20:.1f} 0.0\n"
        for time, _, _, size, peak in levels(rows)
    ]


@settings(max_examples=200)
@given(ROWS, LABELS)
def test_csv(rows, label):
    assert exported(rows, write_csv, label) == [
        f"{Decimal(time) / 10**9:.9f},Cuda,255,{change},{size},{peak},0,{label},\n"
        for time, _, change, size, peak in levels(rows)
    ]


@settings(max_examples=200)
@given(ROWS, LABELS)
def test_mem_events(rows, label):
    assert exported(rows, write_events, label) == [
        f"{seconds(time):f} {hex(address) if address else '(nil)':>16} {change:14} {'Cuda':>16}"
        f" {'DeAllocate' if row[0] else 'Allocate  '} {label}\n"
        for row, (time, address, change, _, _) in zip(rows, levels(rows), strict=True)
    ]


@pytest.mark.parametrize(
    ("columns", "message"),
    [
        ([(np.arange(2), [b"first"])], "number 1 has no label"),
        ([(np.arange(2), "d"), (np.arange(1), "d")], "differ in length"),
        ([], "1 to 8 columns"),
    ],
)
def test_columns_that_do_not_fit_are_refused(tmp_path, columns, message):
    with pytest.raises(ValueError, match=message), atomic_file(tmp_path / "rows") as file:
        file.write_rows(columns, b" ")
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("max_size", ["1GiB", "64KiB"], ids=["fine", "coarse"])
def test_export_writes_the_same_timelines_as_the_end_of_a_job(lab, max_size):
    program = """
        import random, numpy as np
        random.seed(1)
        held = [None] * 50
        for step in range(40_000):
            held[random.randrange(50)] = np.ones(random.randrange(1, 50 + step * 2), "u1")
    """
    lab.trace(program, "--max-size", max_size)
    lab.memtrace("export", lab.file(), "--to", "memspace_usage", "-o", "again/")
    assert lab.file("again/*").read_bytes() == lab.file("*.memspace_usage").read_bytes()
