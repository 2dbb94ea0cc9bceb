"""What there is to say of a peak besides changes: temporaries, and blocks idle at an early end."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

import numpy as np

from memtrace._analysis.savings.history import NEVER
from memtrace._analysis.savings.replay import Change
from memtrace._analysis.savings.scene import Description, Scene
from memtrace._read.events import NANOSECOND, Integers
from memtrace._units import MIB, format_seconds, format_size

_LEAST_TEMPORARIES = 8 * MIB
_MOST_LISTED = 4


def on_temporaries(scene: Scene, changes: Sequence[Change]) -> Iterator[str]:
    """Says so if one statement makes much of the peak that is left, and drops it again."""
    levels, replay = scene.replay.levels_with(changes), scene.replay
    top = int(levels.argmax())
    line = scene.line(scene.history.stacks[top])
    if not line.line:
        return
    site = scene.source.site(line)
    span = (site.statement.first, site.statement.last) if site else (line.line, line.line)
    within = scene.is_within(line, *span)
    begin = int(np.flatnonzero(~within[scene.history.stacks[:top]]).max(initial=-1)) + 1
    over = int(scene.first_outside(within, np.array([top]))[0])
    made = np.flatnonzero((replay.start >= begin) & (replay.start <= top) & (replay.end > top))
    seen = {block: _about(scene, block) for block in _largest(scene, made, 100)}
    causes = {block: about.cause for block, about in seen.items() if about}
    # What is dropped after the statement's last point may be its result, unless it is older.
    is_result = (replay.end[made] >= over) & (made == np.flatnonzero(replay.start < over)[-1])
    is_kept = np.isin(made, [block for block in causes if causes[block] in ("garbage", "view")])
    is_workspace = np.isin(made, [block for block in causes if causes[block] == "cache"])
    is_dropped = (scene.blocks["end"][made] <= over) & ~is_result & ~is_kept
    temporaries = made[is_dropped | is_workspace]
    size, peak = int(replay.size[temporaries].sum()), int(levels[top])
    if size < max(peak / 4, _LEAST_TEMPORARIES) or replay.size[made].sum() < peak * 0.4:
        return

    parts: dict[str, int] = {}
    sizeable = temporaries[replay.size[temporaries] >= replay.size[temporaries].max() // 16]
    for block in _largest(scene, sizeable, _MOST_LISTED):
        stack, about = scene.lines.stacks[scene.blocks["stack"][block]], seen.get(block)
        part = f"{format_size(int(replay.size[block]))} for {stack.line.expression or 'that line'}"
        details = [about.array if about else "", f"inside {stack.call}" if stack.call else ""]
        part += f" ({', '.join(filter(None, details))})" if any(details) else ""
        parts[part] = parts.get(part, 0) + 1
    listed = "; ".join(f"{count} x " * (count > 1) + part for part, count in parts.items())
    which = f"Of the {format_size(peak)} that remain" if changes else "Of that peak"
    yield (
        f"{which}, {format_size(size)} are the temporaries or workspace of {line.place}: {listed}."
        " Freeing arrays sooner does not help there: work in pieces or in place."
    )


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
        name = about.keepers[0].path if about and about.keepers else "An array"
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
