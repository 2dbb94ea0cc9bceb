"""Each block of a space: its life, its uses, and the looks at the heap that saw it."""

from __future__ import annotations

from collections import defaultdict

import numpy as np

from memtrace._format.layout import LIVE, Kind, Scan
from memtrace._format.spaces import CUDA_UVM, GPU_SPACES
from memtrace._model.savings.replay import Replay
from memtrace._read.events import Events, Integers, Mask

MOST_BLOCKS = 1_000_000
NEVER = np.iinfo(np.int32).max  # as the end of a block: it was live when the trace ended
EARLY_USES = 2  # the trace has each block's first two
ON_SIDE_STREAM, ON_OTHER_DEVICE = 1, 2  # bits in the size of a LAST_USE event

_OF_A_BLOCK = np.isin(
    np.arange(256),
    (Kind.ALLOCATE, Kind.FREE, Kind.KEPT, Kind.FIRST_USE, Kind.LAST_USE, Kind.ESCAPE),
)
_ON_A_GPU = np.isin(np.arange(256), (*GPU_SPACES, CUDA_UVM))
BLOCK = np.dtype(
    [
        ("size", np.int64),
        ("stack", np.int32),
        ("start", np.int32),  # points, as the replay has them
        ("end", np.int32),
        ("early_stacks", np.int32, EARLY_USES),  # -1 where there was no such use
        ("use_stack", np.int32),  # of the last use; -1 without one
        ("use_time", np.int64),
        ("is_use_unknown", bool),  # it was used after the last use that the trace has
        ("device", np.uint8),
        ("other_queues", np.uint8),  # that have used it: ON_SIDE_STREAM and ON_OTHER_DEVICE
        ("escaped", bool),
    ]
)
# `block` is -1 for a sum of `count` small ones. The look came between `previous` and `point`, or
# within that point if they are the same.
_SEEN = ("block", "count", "description", "previous", "point", "reason")
SIGHTING = np.dtype([(name, np.int32) for name in _SEEN])


class History:
    """Is fed a trace's batches, and then closed.

    Its points are the allocations, and each early use of a block that others were made after, since
    that is where the block would be made if it came later.
    """

    def __init__(self, space: int) -> None:
        self.space = space
        self.blocks = np.zeros(0, BLOCK)
        self._columns: defaultdict[str, list[Integers]] = defaultdict(list)
        self._live = self._addresses = np.zeros(0, np.int64)  # as of the last batch
        self.placements: set[tuple[int, int, int]] = set()  # stack, space and device, of any GPU
        self._made = self._points = self._level = self._looks = 0

    def add(self, events: Events) -> None:
        is_here = events.space == self.space
        is_escape = events.kind == Kind.ESCAPE
        allocates = (events.kind == Kind.ALLOCATE) & is_here
        newest = self._made - 1 + np.cumsum(allocates)
        self._make_room(int(newest.max(initial=-1)) + 1)
        block = np.full(len(events), -1)
        at = np.flatnonzero(_OF_A_BLOCK[events.kind] & is_here)
        block[at] = self._blocks_of(events[at], newest[at])

        def of_blocks(kind: int) -> Integers:
            return np.flatnonzero((events.kind == kind) & (block >= 0))

        uses = of_blocks(Kind.FIRST_USE)
        early = uses[(events.size[uses] >= 1) & (events.size[uses] <= EARLY_USES)]
        is_point = allocates.copy()
        is_point[early] = block[early] < newest[early]
        next_point = self._points + np.cumsum(is_point)
        changes = np.zeros(len(events), np.int64)
        moves = events.where(LIVE, self.space)
        changes[moves] = events.change(moves)
        levels = self._level + np.cumsum(changes)

        blocks, made, freed = self.blocks, of_blocks(Kind.ALLOCATE), of_blocks(Kind.FREE)
        blocks["size"][block[made]] = events.size[made]
        blocks["stack"][block[made]] = events.id[made]
        blocks["device"][block[made]] = events.device[made]
        blocks["start"][block[made]] = next_point[made] - 1
        blocks["end"][block[freed]] = next_point[freed]
        blocks["early_stacks"][block[early], events.size[early] - 1] = events.id[early]
        blocks["escaped"][block[of_blocks(Kind.ESCAPE)]] = True
        last = of_blocks(Kind.LAST_USE)
        blocks["use_stack"][block[last]] = events.id[last]
        blocks["use_time"][block[last]] = events.time[last]
        blocks["other_queues"][block[last]] = events.size[last]
        either = np.unique(np.append(uses, last))
        blocks["is_use_unknown"][block[either]] = events.kind[either] == Kind.FIRST_USE

        placed = events[(events.kind == Kind.ALLOCATE) & _ON_A_GPU[events.space]]
        keys = placed.id.astype(np.int64) << 16 | placed.space.astype(np.int64) << 8 | placed.device
        self.placements.update((k >> 16, k >> 8 & 255, k & 255) for k in np.unique(keys).tolist())

        is_look, is_sum = events.kind == Kind.SCAN, (events.kind == Kind.KEPT_SUM) & is_here
        seen = np.unique(np.append(of_blocks(Kind.KEPT), np.flatnonzero(is_sum)))
        self._keep(is_point, levels=levels, times=events.time, stacks=events.id)
        self._keep(is_escape & (events.address == 0), blind_points=next_point)
        self._keep(events.kind == Kind.FAILURE, failure_points=next_point)
        self._keep(events.kind == Kind.FAILURE, failure_times=events.time)
        self._keep(is_look, look_points=next_point, look_reasons=events.id)
        self._keep(seen, block=block, description=events.id)
        self._keep(seen, count=np.where(is_sum, events.address, 1))
        self._keep(seen, look=self._looks + np.cumsum(is_look))
        if len(events):
            self._made, self._points, self._level = newest[-1] + 1, next_point[-1], levels[-1]
            self._looks += int(is_look.sum())

    @property
    def is_too_long(self) -> bool:
        return self._made > MOST_BLOCKS

    def close(self) -> None:
        column = {name: np.concatenate(parts) for name, parts in self._columns.items()}
        self._columns.clear()
        self.blocks = blocks = self.blocks[: self._made]
        self.times, self.stacks = column["times"], column["stacks"]
        self.failure_points, self.failure_times = column["failure_points"], column["failure_times"]
        ends = np.minimum(blocks["end"], self._points)
        self.replay = Replay(column["levels"], blocks["size"], blocks["start"].copy(), ends)
        blocks["escaped"] |= any_between(column["blind_points"], blocks["start"] + 1, blocks["end"])
        # The first point after each block's last use, or after its allocation if it has none.
        after_use = np.searchsorted(self.times, blocks["use_time"], "right")
        self.after_use = np.maximum(after_use, blocks["start"] + 1)

        is_whole = column["look"] < self._looks  # a kill can cut the last look short
        self.sightings = np.zeros(np.count_nonzero(is_whole), SIGHTING)
        for name in ("block", "count", "description"):
            self.sightings[name] = column[name][is_whole]
        # The first look at a peak is made inside the allocation. Any other comes after that point.
        points = column["look_points"]
        points = points - ((column["look_reasons"] == Scan.PEAK) & (np.diff(points, prepend=0) > 0))
        look = column["look"][is_whole]
        self.sightings["previous"] = column["look_points"][look] - 1
        self.sightings["point"] = points[look]
        self.sightings["reason"] = column["look_reasons"][look]

    def _make_room(self, count: int) -> None:
        if count > len(self.blocks):
            more = np.zeros(max(count, min(2 * count, MOST_BLOCKS)) - len(self.blocks), BLOCK)
            more["end"], more["early_stacks"], more["use_stack"] = NEVER, -1, -1
            self.blocks = np.concatenate([self.blocks, more])

    def _keep(self, which: Integers | Mask, **columns: Integers) -> None:
        for name, values in columns.items():
            self._columns[name].append(values[which])

    def _blocks_of(self, events: Events, newest: Integers) -> Integers:
        """For each event, the block that was last allocated at its address, or -1."""
        addresses = np.concatenate([self._addresses, events.address])
        made = np.concatenate([self._live, np.where(events.kind == Kind.ALLOCATE, newest, -1)])
        order = np.argsort(addresses, kind="stable")
        addresses, made = addresses[order], made[order]
        maker = np.maximum.accumulate(np.where(made >= 0, np.arange(len(made)), 0))
        blocks = np.empty(len(made), np.int64)
        blocks[order] = np.where(addresses[maker] == addresses, made[maker], -1)
        blocks = blocks[len(self._live) :]
        is_live = (made >= 0) & ~np.isin(made, blocks[events.kind == Kind.FREE])
        self._live, self._addresses = made[is_live], addresses[is_live]
        return blocks


def any_between(points: Integers, first: Integers, last: Integers) -> Mask:
    """For each pair, whether one of the sorted points lies from the first to the last."""
    return np.searchsorted(points, last, "right") > np.searchsorted(points, first)
