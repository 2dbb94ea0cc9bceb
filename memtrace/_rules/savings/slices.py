"""A peak that is mostly one statement's temporaries, which would shrink with a smaller piece."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Sequence

import numpy as np

from memtrace._model.keepers import TIMES, array_of
from memtrace._model.replay import Change
from memtrace._read.frames import Frame
from memtrace._rules.finding import Finding
from memtrace._rules.savings.context import Context
from memtrace._units import MIB, format_size

_MIN_BYTES = 8 * MIB
_MAX_LISTED = 4


def findings(context: Context, changes: Sequence[Change]) -> Iterator[Finding]:
    """If the recorded peak's temporaries are still a large part of the peak after the changes."""
    replay, levels = context.replay, context.replay.levels_with(changes)
    top, peak = int(replay.levels.argmax()), int(levels.max())
    line_at = context.lines.line_of[context.history.stacks]
    line = context.lines.frames[line_at[top]]
    if levels[top] < peak or line not in context.space.temporary:
        return
    others = np.flatnonzero(line_at != line_at[top])
    begin, end = others[others < top].max(initial=-1), others[others > top].min(initial=len(levels))
    made = np.flatnonzero((replay.start > begin) & (replay.start <= top) & (replay.end > top))
    # A single block is the statement's result, and no working memory.
    is_working_memory = len(made) > 1 and replay.size[made].sum() >= 0.4 * peak
    # The line's temporaries, less any old value that this run of it replaces, and named arrays.
    freed = made[(replay.end[made] <= end) & context.is_freed[made]]
    freed = np.array([b for b in context.largest(freed, 50) if not _has_name(context, b)], int)
    stacks, counts = np.unique(context.blocks["stack"][freed], return_counts=True)
    freed = freed[np.isin(context.blocks["stack"][freed], stacks[counts == 1])]  # not a loop's
    size = min(context.space.temporary[line], int(replay.size[freed].sum()))
    if size < max(peak / 4, _MIN_BYTES) or not is_working_memory:
        return

    largest = context.largest(freed[replay.size[freed] >= size // 16], _MAX_LISTED)
    largest = largest[: np.searchsorted(np.cumsum(replay.size[largest]), 1.01 * size)]
    listed = Counter(_describe(context, block) for block in largest)
    parts = "; ".join(f"{count} {TIMES} " * (count > 1) + part for part, count in listed.items())
    which = "that remains" if changes else f"of {context.space.name}"
    condition = "its pieces are independent"
    text = (
        f"Temporaries: {format_size(size)} of the {format_size(peak)} peak {which} is working"
        f" memory of {line.place}{parts and ': '}{parts}. Work in place, or in pieces if they are"
        " independent."
    )
    yield Finding("slices", context.space.name, line, size, text, condition, in_plan=bool(changes))


def _has_name(context: Context, block: int) -> bool:
    """Whether a heap scan found it in one of the user's own variables."""
    about = context.about(block)
    return bool(about and about.cause == "variable" and not Frame(about.file).package)


def _describe(context: Context, block: int) -> str:
    stack, about = context.lines.stacks[context.blocks["stack"][block]], context.about(block)
    text = (
        f"{format_size(int(context.replay.size[block]))} for {stack.line.expression or 'that line'}"
    )
    details = [
        array_of(about.shape, about.dtype) if about else "",
        stack.call and f"inside {stack.call}",
    ]
    return f"{text} ({', '.join(filter(None, details))})" if any(details) else text
