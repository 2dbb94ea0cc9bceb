"""Timelines thinned for display. Each stretch of time keeps its highest, lowest and last row."""

from __future__ import annotations

import numpy as np

from memtrace._analysis.rows import Rows, Timelines, joined
from memtrace._format.layout import LIVE
from memtrace._read.events import Integers
from memtrace._read.recording import Recording


def rows_to_keep(time: Integers, size: Integers, stretch: int) -> Integers:
    """Positions, in order. `stretch` is in nanoseconds; 0 keeps all."""
    if not stretch or not len(time):
        return np.arange(len(time))
    starts = np.flatnonzero(np.diff(time // stretch, prepend=-1))
    lengths = np.diff(starts, append=len(time))
    kept = [starts + lengths - 1]
    for extreme in (np.maximum, np.minimum):
        matches = np.flatnonzero(size == np.repeat(extreme.reduceat(size, starts), lengths))
        kept.append(matches[np.searchsorted(matches, starts)])
    return np.unique(np.concatenate(kept))


def stretch_for(recording: Recording, space: int, stretches: int) -> int:
    """0 where all rows are few enough to show."""
    return 0 if recording.allocations[space] <= stretches else recording.duration // stretches + 1


def curves_of(recording: Recording, stretches: int, ledger: int = LIVE) -> dict[int, Rows]:
    """By space."""
    timelines = Timelines(recording.spaces, ledger)
    batches: dict[int, list[Rows]] = {space: [] for space in recording.spaces}
    for events in recording.events():
        for space, rows in timelines.rows(events):
            stretch = stretch_for(recording, space, stretches)
            batches[space].append(rows.at(rows_to_keep(rows.time, rows.size, stretch)))
    return {space: joined(rows) for space, rows in batches.items()}


def stacked_curves(
    recording: Recording, space: int, lines: list[int], stretches: int
) -> tuple[Integers, Integers]:
    """Times, and at each the bytes of these lines, with all other lines in a last column."""
    column_of_line = np.full(len(recording.stacks.lines), len(lines))
    column_of_line[lines] = np.arange(len(lines))
    column_of = column_of_line[recording.stacks.line_of]
    stretch, timelines = stretch_for(recording, space, stretches), Timelines([space])
    times, levels = [np.zeros(1, np.int64)], [np.zeros((1, len(lines) + 1), np.int64)]
    for events in recording.events():
        for _, at, rows in timelines.all_rows(events):
            real = np.flatnonzero(~events.interim[at])
            kept = real[rows_to_keep(rows.time[real], rows.size[real], stretch)]
            steps = np.zeros((len(kept), len(lines) + 1), np.int64)
            step = np.repeat(np.arange(len(kept)), np.diff(kept, prepend=-1))
            cell = step * steps.shape[1] + column_of[events.id[at]]
            np.add.at(steps.reshape(-1), cell, events.change(at))
            times.append(rows.time[kept])
            levels.append(levels[-1][-1] + np.cumsum(steps, axis=0))
    return np.concatenate(times), np.concatenate(levels)
