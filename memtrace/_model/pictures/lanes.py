"""The visits to regions, as bars in lanes."""

from __future__ import annotations

from memtrace._model.regions import visits_of
from memtrace._read.reader import Reader
from memtrace._struct import Struct

_MOST_LANES = 4
_MOST_NAMES = 3


class Stay(Struct):
    """One visit, or a run of visits that are too brief to tell apart."""

    names: list[str]
    start: int
    end: int
    count: int = 1

    @property
    def name(self) -> str:
        return ", ".join(self.names[:_MOST_NAMES]) + ", ..." * (len(self.names) > _MOST_NAMES)


def lanes_of(reader: Reader, brief: int) -> list[list[Stay]]:
    """Outermost first. A visit or a pause is brief if it lasts under so many nanoseconds."""
    lanes: list[list[Stay]] = [[] for _ in range(_MOST_LANES)]
    was_brief = [False] * _MOST_LANES
    for name, start, end, depth in visits_of(reader):
        if depth >= _MOST_LANES:
            continue
        lane, is_brief = lanes[depth], end - start < brief
        if is_brief and was_brief[depth] and start - lane[-1].end < brief:
            lane[-1].end, lane[-1].count = end, lane[-1].count + 1
            if name not in lane[-1].names and len(lane[-1].names) <= _MOST_NAMES:
                lane[-1].names.append(name)
        else:
            lane.append(Stay([name], start, end))
        was_brief[depth] = is_brief
    return [lane for lane in lanes if lane]
