"""What there is to say of a peak besides changes: temporaries, and blocks idle at an early end."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

import numpy as np

from memtrace._model.keepers import TIMES, Description, array_of
from memtrace._model.savings.history import NEVER
from memtrace._model.savings.replay import Change
from memtrace._model.savings.scene import Scene
from memtrace._read.events import NANOSECOND, Integers
from memtrace._units import MIB, format_seconds, format_size

_LEAST_TEMPORARIES = 8 * MIB
_MOST_LISTED = 4


def on_temporaries(scene: Scene, changes: Sequence[Change]) -> Iterator[str]:
    """Says so if one statement makes much of the peak that is left, and drops it again."""
    levels, replay = scene.replay.levels_with(changes), scene.replay
    top = int(levels.argmax())
    line, peak = scene.line(scene.history.stacks[top]), int(levels[top])
    made, temporaries = _made_by_statement(scene, top)
    size = int(replay.size[temporaries].sum())
    if size < max(peak / 4, _LEAST_TEMPORARIES) or replay.size[made].sum() < peak * 0.4:
        return

    parts: dict[str, int] = {}
    sizeable = temporaries[replay.size[temporaries] >= replay.size[temporaries].max() // 16]
    for block in _largest(scene, sizeable, _MOST_LISTED):
        stack, about = scene.lines.stacks[scene.blocks["stack"][block]], _about(scene, block)
        part = f"{format_size(int(replay.size[block]))} for {stack.line.expression or 'that line'}"
        details = [
            array_of(about.shape, about.dtype) if about else "",
            f"inside {stack.call}" if stack.call else "",
        ]
        part += f" ({', '.join(filter(None, details))})" if any(details) else ""
        parts[part] = parts.get(part, 0) + 1
    listed = "; ".join(f"{count} {TIMES} " * (count > 1) + part for part, count in parts.items())
    which = f"Of the {format_size(peak)} that remain" if changes else "Of that peak"
    yield (
        f"{which}, {format_size(size)} are the temporaries or workspace of {line.place}: {listed}."
        " Freeing arrays sooner does not help there: work in pieces or in place."
    )


def _made_by_statement(scene: Scene, top: int) -> tuple[Integers, Integers]:
    """The blocks live at a point that the running statement made, and the temporaries of those."""
    replay, stacks = scene.replay, scene.history.stacks
    line = scene.line(stacks[top])
    if not line.line:
        return np.zeros(0, np.int64), np.zeros(0, np.int64)
    site = scene.source.site(line)
    span = (site.statement.first, site.statement.last) if site else (line.line, line.line)
    within = scene.is_within(line, *span)
    begin = int(np.flatnonzero(~within[stacks[:top]]).max(initial=-1)) + 1
    over = int(scene.first_outside(within, np.array([top]))[0])
    made = np.flatnonzero((replay.start >= begin) & (replay.start <= top) & (replay.end > top))

    def is_temporary(block: int) -> bool:
        stack = scene.blocks["stack"][block]
        described = scene.described(scene.sightings_from(stack))
        if kept := [about for about in described if about.cause != "temporary"]:
            return all("plan_cache" in (about.path or "") for about in kept)  # an FFT's work area
        # Several blocks of one stack come from the passes of a loop, not from one operation.
        is_repeated = np.count_nonzero(scene.blocks["stack"][made] == stack) > 1
        # What is dropped after the statement's last point may be its result, unless it is older.
        is_result = replay.end[block] >= over and block == np.flatnonzero(replay.start < over)[-1]
        is_dropped = scene.blocks["end"][block] <= over and not is_result
        return bool(is_dropped and not is_repeated and len(made) > 1)

    return made, np.array(list(filter(is_temporary, _largest(scene, made, 50))), np.int64)


def on_idle_blocks(scene: Scene, duration: int) -> Iterator[str]:
    """For a run that ended early, which cannot show what the program would still have used."""
    blocks, history = scene.blocks, scene.history
    failed = scene.process.died_of_memory and len(history.failure_points)
    point = int(history.failure_points[-1]) if failed else len(history.times)
    time = int(history.failure_times[-1]) if failed else duration
    is_live = (blocks["start"] < point) & (blocks["end"] >= (point if failed else NEVER))
    is_known = (blocks["use_stack"] > 0) & ~blocks["is_use_unknown"] & ~blocks["escaped"]
    is_idle = (blocks["use_time"] <= time) & (history.after_use < point)
    idle = np.flatnonzero(is_live & is_known & is_idle & (blocks["size"] >= 2 * scene.least))
    for block in _largest(scene, idle, _MOST_LISTED):
        about, line = _about(scene, block), scene.line(blocks["stack"][block])
        name = about.path if about and about.path else "An array"
        seconds = format_seconds((time - int(blocks["use_time"][block])) * NANOSECOND)
        yield (
            f"{name} ({line.place}, {format_size(int(blocks['size'][block]))}) had been idle for"
            f" {seconds} when the run ended, since {scene.line(blocks['use_stack'][block]).place}."
        )


def _largest(scene: Scene, blocks: Integers, count: int) -> list[int]:
    order = np.argsort(-scene.replay.size[blocks], kind="stable")
    return [int(block) for block in blocks[order[:count]]]


def _about(scene: Scene, block: int) -> Description | None:
    """The last description of the block, or else of one like it."""
    seen = scene.sightings[scene.sightings["block"] == block]
    if not len(seen):
        seen = scene.sightings_from(scene.blocks["stack"][block])
        seen = seen[(seen["block"] >= 0)]
        seen = seen[scene.replay.size[seen["block"]] == scene.replay.size[block]]
    return scene.descriptions[seen["description"][-1]] if len(seen) else None
