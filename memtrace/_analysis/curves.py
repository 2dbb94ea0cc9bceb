"""Timelines thinned for display. Each bucket of time keeps its highest, lowest and last row."""

from __future__ import annotations

import numpy as np

from memtrace._analysis.analysis import Analysis
from memtrace._analysis.timelines import Rows, Timelines, joined
from memtrace._format.layout import LIVE
from memtrace._read.events import Integers


def rows_to_keep(time: Integers, size: Integers, bucket: int) -> Integers:
    """Positions, in order. A bucket is so many nanoseconds; 0 keeps all."""
    if not bucket or not len(time):
        return np.arange(len(time))
    starts = np.flatnonzero(np.diff(time // bucket, prepend=-1))
    lengths = np.diff(starts, append=len(time))
    kept = [starts + lengths - 1]
    for extreme in (np.maximum, np.minimum):
        matches = np.flatnonzero(size == np.repeat(extreme.reduceat(size, starts), lengths))
        kept.append(matches[np.searchsorted(matches, starts)])
    return np.unique(np.concatenate(kept))


def bucket_for(analysis: Analysis, space: int, buckets: int) -> int:
    """0 where all rows are few enough to show."""
    few = analysis.accounts.of(LIVE, space).changes <= 2 * buckets
    return 0 if few else analysis.recording.duration // buckets + 1


def curves_of(analysis: Analysis, buckets: int, ledger: int = LIVE) -> dict[int, Rows]:
    """By space."""
    timelines = Timelines(analysis.accounts.spaces(), ledger)
    batches: dict[int, list[Rows]] = {space: [] for space in analysis.accounts.spaces()}
    for events in analysis.reader.reread():
        for space, rows in timelines.rows(events):
            bucket = bucket_for(analysis, space, buckets)
            batches[space].append(rows.at(rows_to_keep(rows.time, rows.size, bucket)))
    return {space: joined(rows) for space, rows in batches.items()}


def stacked_curves(
    analysis: Analysis, space: int, lines: list[int], buckets: int
) -> tuple[Integers, Integers]:
    """Times, and at each the bytes of these lines, with all other lines in a last column."""
    column_of_line = np.full(len(analysis.lines.frames), len(lines))
    column_of_line[lines] = np.arange(len(lines))
    column_of = column_of_line[analysis.lines.line_of]
    bucket, timelines = bucket_for(analysis, space, buckets), Timelines([space])
    times, levels = [np.zeros(1, np.int64)], [np.zeros((1, len(lines) + 1), np.int64)]
    for events in analysis.reader.reread():
        for _, at, rows in timelines.all_rows(events):
            real = np.flatnonzero(~events.partial[at])
            kept = real[rows_to_keep(rows.time[real], rows.size[real], bucket)]
            steps = np.zeros((len(kept), len(lines) + 1), np.int64)
            step = np.repeat(np.arange(len(kept)), np.diff(kept, prepend=-1))
            cell = step * steps.shape[1] + column_of[events.id[at]]
            np.add.at(steps.reshape(-1), cell, events.change(at))
            times.append(rows.time[kept])
            levels.append(levels[-1][-1] + np.cumsum(steps, axis=0))
    return np.concatenate(times), np.concatenate(levels)
