"""Transforms whose length has a large prime factor, for which cuFFT takes a large work area."""

from __future__ import annotations

from collections.abc import Iterator
from itertools import count

from memtrace._model.replay import Change
from memtrace._rules.finding import Finding
from memtrace._rules.savings.context import Context, Proposal
from memtrace._units import format_size

_LARGEST_DIRECT = 127  # beyond this factor, cuFFT pads the data for Bluestein's algorithm
_LARGEST_GOOD = 7
_LONGEST_IN_ONE_KERNEL = 8400  # up to here, a good length took no work area on an H200


def proposals(context: Context) -> Iterator[Proposal]:
    """One for each line that makes such plans. A good length may take as much as its data."""
    replay, pairs = context.replay, context.pairs
    stacks = context.blocks["stack"]
    which = context.is_fft_plan & (replay.size >= context.min_gain)
    for group in context.groups(which, context.lines.line_of[stacks]):
        area = context.largest(group, 1)[0]
        data = context.largest(pairs.other[pairs.block == area], 1)
        shape = context.arrays[data[0]].shape if data else None
        lengths = [length for length in shape or () if _rest(length, _LARGEST_DIRECT) > 1]
        # A work area no larger than the data is not due to its length: the axis may be the batch.
        if not lengths or replay.size[area] < 1.5 * replay.size[data[0]]:
            continue
        good = next(n for n in count(lengths[-1]) if _rest(n, _LARGEST_GOOD) == 1)
        line, blocks = context.line(stacks[area]), group[replay.size[group] == replay.size[area]]
        scale = replay.size[data[0]] * good / lengths[-1] / replay.size[area]
        is_1d = "Plan1d" in context.frames(stacks[area])[0].source
        if is_1d and good <= _LONGEST_IN_ONE_KERNEL and "rfft" not in line.expression:
            scale = 0
        condition = f"the data can have a length of {good:,} from the start"
        text = (
            f"the FFT at {line.place} takes a work area of {format_size(int(replay.size[area]))},"
            f" because its length of {lengths[-1]:,} has a large prime factor: use the next good"
            f" length, if {condition}"
        )
        change = Change(blocks, replay.start[blocks], replay.end[blocks], scale=float(scale))
        yield Proposal(change, Finding("fft_size", context.space.name, line, 0, text, condition))


def _rest(number: int, largest: int) -> int:
    """What is left of the number without its prime factors up to `largest`."""
    for factor in range(2, largest + 1):
        while number and number % factor == 0:
            number //= factor
    return number
