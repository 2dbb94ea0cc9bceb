"""Turns the intervals of a coarse trace back into allocations and frees, for all analyses alike."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from memtrace._errors import MemtraceError
from memtrace._format.layout import LEDGER_KINDS, SPACE_BITS, Kind
from memtrace._read.events import Events, signed

_MOST_SLOTS_IN_AN_INTERVAL = 1 << 21


def expand_intervals(batches: Iterator[Events]) -> Iterator[Events]:
    held = Events.of([])  # the latest interval, which may go on in the next batch
    for batch in batches:
        events = Events.joined([held, batch]) if len(held) else batch
        counters = np.flatnonzero(events.kind == Kind.INTERVAL_PEAK)
        if not len(counters):
            yield events
            continue
        times = events.time[counters]
        cut = counters[(times == times[-1]).argmax()]
        held = events[cut:]
        if len(held) > _MOST_SLOTS_IN_AN_INTERVAL:
            raise MemtraceError(f"a coarse interval has over {_MOST_SLOTS_IN_AN_INTERVAL:,} slots")
        yield _expanded(events[:cut])
    if len(held):
        yield _expanded(held)


def _expanded(events: Events) -> Events:
    """Each interval becomes two sums: from its start to its peak, and from there to its end."""
    at = np.flatnonzero(
        (events.kind[:-1] == Kind.INTERVAL_PEAK) & (events.kind[1:] == Kind.INTERVAL_NET)
    )
    others = np.flatnonzero(
        (events.kind != Kind.INTERVAL_PEAK) & (events.kind != Kind.INTERVAL_NET)
    )
    at_peak, net = signed(events.address[at]), signed(events.address[at + 1])
    _, first, interval = np.unique(events.time[at], return_index=True, return_inverse=True)

    terms = events[np.tile(at, 2)]
    change = np.concatenate([at_peak, net - at_peak])
    position = np.tile(at[first][interval], 2)
    ledger = terms.size
    the_sum = (np.repeat([0, 1], len(at)) * len(LEDGER_KINDS) + ledger) << SPACE_BITS | terms.space
    terms.kind = np.array(LEDGER_KINDS, np.uint8)[ledger, (change < 0).astype(int)]
    terms.size = np.abs(change)
    terms.address[:] = 0

    # Within a sum the frees come first, so that no level on the way exceeds the true peak.
    order = np.lexsort((change > 0, the_sum, position))
    order = order[change[order] != 0]
    terms, position, the_sum = terms[order], position[order], the_sum[order]
    terms.partial[:-1] = (position[:-1] == position[1:]) & (the_sum[:-1] == the_sum[1:])
    merged = np.argsort(np.concatenate([others, position]), kind="stable")
    return Events.joined([events[others], terms])[merged]
