"""Arrays that lay idle when a run ended early. It cannot show whether they would have been used."""

from __future__ import annotations

from collections.abc import Iterator

from memtrace._model.blocks import NEVER
from memtrace._read.events import NANOSECOND
from memtrace._rules.finding import Finding
from memtrace._rules.savings.context import Context
from memtrace._units import format_seconds, format_size

_MAX_LINES = 4


def findings(context: Context, duration: int) -> Iterator[Finding]:
    """At the failure that ended the run, or else at its last event. One for each line."""
    blocks, history, replay = context.blocks, context.history, context.replay
    failed = context.process.died_of_memory and len(history.failure_points)
    point = int(history.failure_points[-1]) if failed else len(history.times)
    time = int(history.failure_times[-1]) if failed else duration
    is_live = (replay.start < point) & (replay.end >= point if failed else ~context.is_freed)
    is_known = (blocks["use_stack"] > 0) & ~blocks["is_use_unknown"] & (blocks["escaped"] == NEVER)
    is_idle = is_live & is_known & (blocks["last_use"] <= time) & (history.after_use < point)
    groups = context.groups(is_idle, context.lines.line_of[blocks["stack"]])
    for group in sorted(groups, key=lambda group: -replay.size[group].sum())[:_MAX_LINES]:
        size, latest = int(replay.size[group].sum()), group[blocks["last_use"][group].argmax()]
        if size < 2 * context.min_gain:
            break
        about, line = context.about(latest), context.line(blocks["stack"][latest])
        name = about.path if about and about.path else "Memory"
        seconds = format_seconds((time - int(blocks["last_use"][latest])) * NANOSECOND)
        used_at, condition = context.line(blocks["use_stack"][latest]), "it is not needed later"
        text = (
            f"{name} ({line.place}, {format_size(size)}) had been idle for {seconds} when the run"
            f" ended, since {used_at.place}. If {condition}, drop it there."
        )
        yield Finding("idle", context.space.name, line, size, text, condition, used_at=used_at)
