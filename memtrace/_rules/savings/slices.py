"""A peak that is mostly one statement's temporaries, which would shrink with a smaller piece."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Sequence

import numpy as np

from memtrace._model.keepers import TIMES, array_of
from memtrace._model.replay import Change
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
    size = context.space.temporary.get(line, 0)
    others = np.flatnonzero(line_at != line_at[top])
    begin, end = others[others < top].max(initial=-1), others[others > top].min(initial=len(levels))
    made = np.flatnonzero((replay.start > begin) & (replay.start <= top) & (replay.end > top))
    # A single block is the statement's result, and no working memory.
    is_working_memory = len(made) > 1 and replay.size[made].sum() >= 0.4 * peak
    if levels[top] < peak or size < max(peak / 4, _MIN_BYTES) or not is_working_memory:
        return

    freed = made[(replay.end[made] <= end) & context.is_freed[made]]
    freed = freed[replay.size[freed] >= size // 16]
    listed = Counter(_describe(context, block) for block in context.largest(freed, _MAX_LISTED))
    parts = "; ".join(f"{count} {TIMES} " * (count > 1) + part for part, count in listed.items())
    which = "that remains" if changes else f"of {context.space.name}"
    condition = "its pieces are independent"
    text = (
        f"Temporaries: {format_size(size)} of the {format_size(peak)} peak {which} is working"
        f" memory of {line.place}{parts and ': '}{parts}. Work in place, or in pieces if they are"
        " independent."
    )
    yield Finding("slices", context.space.name, line, size, text, condition, in_plan=bool(changes))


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
