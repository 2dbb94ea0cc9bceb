"""The C writers print what Python's own formatting prints, for any numbers and labels."""

import tempfile
from decimal import ROUND_HALF_UP, Decimal
from itertools import accumulate
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from memtrace import _native
from memtrace._format.layout import Kind
from memtrace._read.events import Events
from memtrace._writing import drafted

# Around each power of ten, of sixteen and of two, where the number of digits changes or a tie is.
EDGES = [
    base**n + step for base, most in ((10, 18), (2, 58)) for n in range(most) for step in (-1, 0)
]
NUMBERS = st.one_of(st.sampled_from(EDGES), st.integers(0, 2**58))
ROWS = st.lists(st.tuples(st.booleans(), NUMBERS, NUMBERS, NUMBERS), min_size=1, max_size=12)
LABELS = st.sampled_from([b"job.py:1\n", b"\n", b"x" * 128, b"y" * 129, b"z" * 300_000])


def events_of(rows):
    frees, time, size, address = zip(*rows, strict=True)
    kinds = [Kind.FREE if is_free else Kind.ALLOCATE for is_free in frees]
    return Events.of(kinds, time=time, size=size, address=address, device=255)


def levels(rows):
    """For each row: its time, address and change, the level after it, and the highest so far."""
    changes = [-size if is_free else size for is_free, _, size, _ in rows]
    sizes = list(accumulate(changes))
    peaks = list(accumulate(sizes, max, initial=0))[1:]
    return zip([r[1] for r in rows], [r[3] for r in rows], changes, sizes, peaks, strict=True)


def seconds(nanoseconds):
    return (Decimal(nanoseconds) / 10**9).quantize(Decimal("1e-6"), ROUND_HALF_UP)


def written(write):
    with tempfile.TemporaryDirectory() as folder:
        with drafted(Path(folder, "rows")) as draft:
            write(draft)
        return Path(folder, "rows").read_text()


@settings(max_examples=200)
@given(ROWS)
def test_timelines(rows):
    with tempfile.TemporaryDirectory() as folder:
        timelines = _native.Timelines()
        timelines.add(0, b"Cuda", f"{folder}/rows".encode())
        timelines.write(events_of(rows))
        timelines.publish()
        found = Path(folder, "rows").read_text().splitlines()[2:]
    assert found == [
        f"{seconds(time):f} {Decimal(size) / 2**20:.1f} {Decimal(peak) / 2**20:.1f} 0.0"
        for time, _, _, size, peak in levels(rows)
    ]


@settings(max_examples=200)
@given(ROWS, LABELS)
def test_csv(rows, label):
    found = written(lambda draft: draft.write_csv(events_of(rows), [b",Cuda,"], [label], []))
    assert found == "".join(
        f"{Decimal(time) / 10**9:.9f},Cuda,255,{change},{size},{peak},0,{label.decode()}"
        for time, _, change, size, peak in levels(rows)
    )


@settings(max_examples=200)
@given(ROWS, LABELS)
def test_mem_events(rows, label):
    found = written(lambda draft: draft.write_events(events_of(rows), [b" Cuda "], [label], []))
    assert found == "".join(
        f"{seconds(time):f} {hex(address) if address else '(nil)':>16} {change:14} Cuda"
        f" {'DeAllocate' if row[0] else 'Allocate  '} {label.decode()}"
        for row, (time, address, change, _, _) in zip(rows, levels(rows), strict=True)
    )


def test_an_id_without_a_label_is_refused():
    events = Events.of([Kind.ALLOCATE], id=1)
    with pytest.raises(ValueError, match="number 1 has no label"):
        written(lambda draft: draft.write_csv(events, [b",Cuda,"], [b"\n"], []))
