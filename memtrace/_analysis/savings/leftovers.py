"""Blocks that only a reference cycle or small views keep. The looks at the heap show these.

A look shows that a block is left over, not since when. So the youngest block that was ever seen in
that state sets the age from which all blocks of its stack are taken to be so.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator

import numpy as np

from memtrace._analysis.savings.replay import Change
from memtrace._analysis.savings.scene import Description, Proposal, Scene
from memtrace._format.layout import HOST
from memtrace._read.events import Integers
from memtrace._read.frames import Frame
from memtrace._units import format_size

CAUSES = ("garbage", "view")

_ROUNDING = 512  # of CuPy's and PyTorch's blocks


def proposals(scene: Scene) -> Iterator[Proposal]:
    found: dict[tuple[Frame, str], dict[int, Description]] = defaultdict(dict)
    for about in scene.described(scene.sightings):
        if about.cause in CAUSES and _is_the_users(scene, about):
            found[scene.line(about.stack), about.cause].setdefault(about.stack, about)
    for (line, cause), by_stack in found.items():
        lives = [_shortened(scene, stack, cause) for stack in by_stack]
        blocks, end = (np.concatenate(column) for column in zip(*lives, strict=True))
        change = Change(blocks, scene.replay.start[blocks], end)
        about = next(iter(by_stack.values()))
        path = about.keepers[0].path
        if not len(blocks):
            continue
        if cause == "view":
            rounding = 1 if scene.history.space == HOST else _ROUNDING
            change.copy_size = -(-about.view_bytes // rounding) * rounding
            size = format_size(int(scene.replay.size[blocks].max()))
            text = (
                f"{path} keeps {size} from {line.place} for a view of"
                f" {format_size(about.view_bytes)}: keep a .copy() of the view instead"
            )
            if len(blocks) > 1:
                text = text.replace(" for a view of", " for each view of")
        else:
            text = (
                f"the arrays of {line.place} are garbage that waits for the collector:"
                f" break the cycle {path}"
            )
        yield Proposal(change, cause, line, None, text)


def _is_the_users(scene: Scene, about: Description) -> bool:
    """Views in a library's own variables are not the user's to copy."""
    if not about.keepers or about.stack >= len(scene.lines.stacks):
        return False
    return about.cause == "garbage" or not Frame(about.keepers[0].file).package


def _shortened(scene: Scene, stack: int, cause: str) -> tuple[Integers, Integers]:
    """The blocks of a stack, and the point from which each is left over.

    An age is a number of younger blocks of the stack, and of points since the youngest of those.
    """
    blocks = np.flatnonzero(scene.blocks["stack"] == stack)
    start, end = scene.replay.start[blocks], scene.replay.end[blocks]
    seen = scene.sightings_from(stack)
    causes = {number: scene.descriptions[number].cause for number in set(seen["description"])}
    is_left = np.isin(seen["description"], [number for number in causes if causes[number] == cause])
    index = np.searchsorted(blocks, seen["block"])
    for at in np.flatnonzero(seen["block"] < 0):  # a sum: take it for the oldest
        live = np.flatnonzero((start <= seen["point"][at]) & (seen["point"][at] < end))
        index[at] = live[: seen["count"][at]].max(initial=-1) if is_left[at] else -1
    is_known = (index >= 0) & (index < len(blocks))
    index, points, is_left = index[is_known], seen["point"][is_known], is_left[is_known]
    if not is_left.any():
        return blocks[:0], end[:0]

    newest = np.searchsorted(start, points[is_left], "right") - 1
    ages = newest - index[is_left], points[is_left] - start[newest]
    younger, offset = (int(age[np.lexsort(ages[::-1])[0]]) for age in ages)
    births = np.append(start, np.full(younger + 2, len(scene.replay.levels)))
    left_from = np.minimum(births[younger:-2] + offset, births[younger + 1 : -1])
    np.minimum.at(left_from, index[is_left], points[is_left])
    if cause == "garbage":
        left_from = np.maximum(left_from, scene.history.after_use[blocks])
    left_from = np.maximum(left_from, start + 1)
    # A block that was seen otherwise at that age, such as the best so far, is no leftover.
    is_other = ~is_left & (points >= left_from[index])
    left_from[index[is_other]] = end[index[is_other]]
    np.minimum.at(left_from, index[is_left], np.maximum(points, start[index] + 1)[is_left])
    gains = left_from < end
    return blocks[gains], left_from[gains]
