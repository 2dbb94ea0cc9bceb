"""Why the driver shows more than the arrays."""

from __future__ import annotations

from collections.abc import Iterator

from memtrace._analysis.card import Card
from memtrace._analysis.result import Result
from memtrace._report.layout import Section, Table
from memtrace._report.sections.holder_table import (
    Detail,
    end_of,
    holder_table,
)
from memtrace._units import MIB, format_size


def sections(result: Result, detail: Detail) -> Iterator[Section]:
    for card in result.cards:
        yield Section(f"Why nvidia-smi shows more (GPU {card.device})", list(_parts(result, card)))
    for name, foreign in result.foreign.items():
        moments = {"At peak": foreign.at_peak, f"Live {end_of(result)}": foreign.at_exit}
        title = f"{name}: what other libraries took from the driver"
        yield Section(title, [holder_table(moments, detail)])


def _parts(result: Result, card: Card) -> Iterator[str | Table]:
    ending = "At exit" if result.recording.complete else "Last sample"
    splits = "Cuda" in result.foreign
    rest = "context and the rest" if splits else "context and other libraries"
    columns = ["", ">live", ">+ rounding and cache", ">+ other libraries", f">+ {rest}"]
    table = Table([*columns, ">= nvidia-smi"], [])
    for moment, sample in (("Highest", card.highest), (ending, card.last)):
        remainder = sample.bytes - sample.reserved - sample.foreign
        terms = [sample.live, sample.reserved - sample.live, sample.foreign, remainder]
        cells = [format_size(term) for term in (*terms, sample.bytes)]
        table.rows.append([moment, *cells[:2], cells[2] if splits else "", *cells[3:]])
    yield table
    if card.highest.whole_device or card.last.whole_device:
        yield (
            "The figure is the whole device's, other processes included: the driver gives none"
            " for this process."
        )
    if (cuda := result.spaces.get("Cuda")) and cuda.pool and cuda.pool.older >= MIB:
        older = format_size(cuda.pool.older)
        yield f"Up to {older} of the cache may be blocks older than the trace."
