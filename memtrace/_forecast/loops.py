"""Gives a run's loops as many passes as they have at another size.

A pile is a stack whose live blocks change in number, such as the results that a loop collects. Its
blocks are copied, or left out, until it holds the right bytes. The rest of each pass is copied with
them, since the pool's fragmentation comes from the order of results and temporaries.
"""

from __future__ import annotations

from collections import Counter, defaultdict, deque
from collections.abc import Hashable
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from memtrace._forecast.formulas import Floats
from memtrace._forecast.runs import Sample
from memtrace._read.events import Integers, Mask

_MOST_IN_PILES = 50_000  # copies; beyond this, each stands for several
_MOST_TEMPORARIES = 200_000  # copies; beyond this, none are made
_ROUNDING = 1e-6


class Unrolled(NamedTuple):
    """Blocks that were made from a sample's. Their moments only have an order."""

    source: Integers  # the number of each one's original
    size: Floats
    born: Integers
    died: Integers
    trims: Integers  # the moments of the calls that release the cache


class Loops:
    """The passes of the loops that build and free a sample's piles."""

    def __init__(self, sample: Sample, in_pile: Mask, in_loop: Mask) -> None:
        self._sample, self._in_pile = sample, in_pile
        self._passes = _passes(sample, in_pile, in_loop)
        alike = defaultdict(list)
        for block in np.flatnonzero(in_pile).tolist():
            alike[sample.keys[block], sample.size[block]].append(block)
        self._alike = [np.array(blocks) for blocks in alike.values()]

        # A block is a temporary of its pass, or else it may replace one from an earlier pass.
        first, last = self._passes[sample.born], self._passes[sample.died]
        self._replaces = np.where((first == last) & ~in_pile, np.arange(len(first)), -1)
        carried = np.flatnonzero((first != last) & in_loop & ~in_pile).tolist()
        freed: dict[Hashable, deque[int]] = defaultdict(deque)
        for block in carried:
            freed[last[block], sample.keys[block]].append(block)
        for block in carried:
            if earlier := freed.get((first[block], sample.keys[block])):
                self._replaces[block] = earlier.popleft()

    def unrolled(self, size: Floats, total: Floats) -> Unrolled:
        """`size` is each block's new size, and `total` the bytes that a pile's block stands for."""
        sample, passes, replaces = self._sample, self._passes, self._replaces
        counts, size, last_size = self._counts(size, total)
        added = np.zeros(len(passes) + 1, np.int64)  # to each pass
        np.maximum.at(added, passes[sample.born], counts - 1)
        others = np.where(replaces >= 0, added[passes[sample.born]], 0)
        others *= others.sum() <= _MOST_TEMPORARIES
        counts += others

        # Copies of a pass go before it. `early` says by how many passes.
        source = np.repeat(np.arange(len(counts)), counts)
        early = np.cumsum(counts)[source] - np.arange(len(source)) - 1
        is_carried = (replaces >= 0) & (replaces != np.arange(len(counts)))
        dies_early = np.zeros(len(counts), np.int64)
        dies_early[replaces[is_carried]] = others[is_carried]
        is_handed_on = is_carried[source] & (early > 0)
        died = sample.died[np.where(is_handed_on, replaces[source], source)]
        died_early = np.where(early > 0, early - is_handed_on, dies_early[source])

        at = np.concatenate([sample.born[source], died, sample.trims])
        earlier = np.concatenate([early, died_early, sample.trims * 0])
        moments = np.empty(len(at), np.int64)
        moments[np.lexsort((at, -earlier, passes[at]))] = np.arange(len(at))
        sizes = np.where(early > 0, size[source], last_size[source])
        return Unrolled(source, sizes, *np.split(moments, [len(source), 2 * len(source)]))

    def _counts(self, size: Floats, total: Floats) -> tuple[Integers, Floats, Floats]:
        """How often each block occurs, with its size, and with that of its last occurrence."""
        size, counts = np.maximum(size, 1), np.ones(len(size), np.int64)
        wanted = (total / size)[self._in_pile].sum() - self._in_pile.sum()
        size = np.where(self._in_pile, size * max(np.ceil(wanted / _MOST_IN_PILES), 1), size)
        last_size = size.copy()
        for blocks in self._alike:
            so_far = np.cumsum(total[blocks] / size[blocks])
            whole = np.ceil(so_far - _ROUNDING * so_far[-1]).astype(np.int64).clip(1)
            if len(blocks) > 1:
                whole[0] = 1  # the first pass is not like the others
            counts[blocks] = np.diff(whole, prepend=0)
            last_size[blocks[whole.argmax()]] *= so_far[-1] - whole[-1] + 1
        return counts, size, last_size


def _passes(sample: Sample, in_pile: Mask, in_loop: Mask) -> Integers:
    """Numbers the requests, and the end, by pass. One that is in no loop is a pass of its own."""
    end = len(sample.requests)
    at = np.append(sample.born[in_pile], sample.died[in_pile])
    keys = [sample.keys[block] for block in np.flatnonzero(in_pile).tolist()]
    kinds = [(key, allocates) for allocates in (True, False) for key in keys]
    steps = [(int(at[i]), kinds[i]) for i in np.argsort(at).tolist() if at[i] < end]
    often = Counter(kind for _, kind in steps)
    in_a_row = Counter(pairwise(kind for _, kind in steps))

    repeats = np.zeros(end + 1, bool)
    repeats[sample.born[in_loop]] = repeats[sample.died[in_loop]] = True
    last_single = np.maximum.accumulate(np.where(repeats, -1, np.arange(end + 1)))
    starts = np.ones(end + 1, bool)
    seen = {steps[0][1]} if steps else set()
    for (before, previous), (position, kind) in pairwise(steps):
        is_usual = 2 * in_a_row[previous, kind] >= max(often[kind], 3)
        if is_usual and kind not in seen and last_single[position] < before:
            starts[before + 1 : position + 1] = False
            seen.add(kind)
            continue
        seen = {kind}
        if is_usual:  # the pass began after the last step of the one before
            starts[max(before, last_single[position]) + 2 : position + 1] = False
    return np.cumsum(starts)
