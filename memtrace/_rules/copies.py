"""Speed: copies and migrations that are needless or slow, where the user's code can change them."""

from __future__ import annotations

import re
from collections.abc import Iterator

from memtrace._format.layout import Gauge
from memtrace._format.spaces import TABLE
from memtrace._model.copies import Copies
from memtrace._model.model import Model
from memtrace._read.events import NANOSECOND
from memtrace._rules.finding import Finding
from memtrace._units import MIB, counted, format_seconds, format_size

_MIN_REPEATS = 3  # making a pinned buffer costs about as much as it saves in one copy
_LARGE_COPY = 4 * MIB
_TINY_COPY = 256
_MIN_TINY_COPIES = 100
# Estimates, for time that the trace does not have:
_SECONDS_PER_WAIT = 15e-6
_BYTES_PER_SECOND = 10e9
_MIGRATED_PER_SECOND = 4e9

# The library functions whose purpose is to copy. In any other, such as torch.save or a model's
# to(), the copy is not the caller's to change. Neither is one that only serves to print an array.
_COPIES = re.compile(
    r"\.(as\w*array|array|asnumpy|copyto|to_device|copy_to_\w+|device_(put|get)|__[gs]etitem__)$"
)
_PRINTS = re.compile(r"(print|repr|str|format)\(|f['\"]|\{")


def findings(model: Model) -> Iterator[Finding]:
    """Each has an estimate of the time at stake, by which the ranking drops the small ones."""
    own = [copies for copies in model.copies if _is_the_users(copies)]
    yield from _round_trips(model, own)
    for copies in own:
        average = copies.bytes // max(copies.count, 1)
        if copies.memory == "pageable" and copies.count >= _MIN_REPEATS and average >= _LARGE_COPY:
            yield _pageable(model, copies)
        if (
            copies.direction == "DtoH"
            and copies.count >= _MIN_TINY_COPIES
            and average <= _TINY_COPY
        ):
            text = (
                f"Tiny reads: {copies.line.place} makes {counted(copies.count, 'read')} of about"
                f" {average} bytes, and each waits for the device. Gather the values on the device"
                " and read them once, or read less often."
            )
            seconds = copies.count * _SECONDS_PER_WAIT
            yield Finding("tiny_reads", None, copies.line, 0, text, seconds=seconds)
    yield from _ping_pong(model)


def _is_the_users(copies: Copies) -> bool:
    if copies.line.package or _PRINTS.match(copies.line.expression):
        return False
    return not copies.call or bool(_COPIES.search(copies.call))


def _round_trips(model: Model, own: list[Copies]) -> Iterator[Finding]:
    rates = {(c.line, c.direction): c.rate or _BYTES_PER_SECOND for c in own}
    for trip in model.round_trips:
        legs = [(trip.down, "DtoH"), (trip.up, "HtoD")]
        if trip.count >= _MIN_REPEATS and all(leg in rates for leg in legs):
            text = (
                f"Likely round trip: {trip.count:,} times, {trip.down.place} downloads"
                f" {format_size(trip.size)} and {trip.up.place} uploads the same amount. Keep the"
                " array on the device between the two."
            )
            seconds = trip.count * sum(_SECONDS_PER_WAIT + trip.size / rates[leg] for leg in legs)
            condition = "the work between the two copies can run on the device"
            yield Finding("round_trip", None, trip.down, 0, text, condition, seconds=seconds)


def _pageable(model: Model, copies: Copies) -> Finding:
    remedy = "Make one pinned buffer on the host, and use it for each of these copies."
    package = copies.call.partition(".")[0]
    spaces = [s for s in TABLE if (package in s.packages if package else s.name in model.spaces)]
    calls = {space.pinned for space in spaces if space.pinned}
    uses_jax = not package and any(Gauge.JAX_ARENA in card.last.gauges for card in model.cards)
    if len(calls) == 1 and not uses_jax:
        make, upload, download = calls.pop()
        use = download if copies.direction == "DtoH" else upload
        remedy = f"Make one buffer with {make} and use {use}."
    took = f" in {format_seconds(copies.nanoseconds * NANOSECOND)}" if copies.rate else ""
    condition = "each copy has finished before the buffer is used again"
    text = (
        f"Pageable copies: {copies.line.place} moves {format_size(copies.bytes)}{took} through"
        f" pageable memory, which is several times slower than pinned. {remedy}"
        f" Make sure that {condition}."
    )
    seconds = copies.bytes / (copies.rate or _BYTES_PER_SECOND)
    return Finding("pageable_copy", None, copies.line, 0, text, condition, seconds=seconds)


def _ping_pong(model: Model) -> Iterator[Finding]:
    for moved in model.migrations:
        if moved.repeated >= max(16 * MIB, min(2 * moved.returning, 256 * MIB)):
            text = (
                f"Back and forth: {format_size(moved.returning)} of managed memory from"
                f" {moved.line.place} keeps migrating, {format_size(moved.to_device)} to the device"
                f" and {format_size(moved.to_host)} to the host in all. Its pages follow whichever"
                " side touches them. Keep the loop's work on one side, or move them in bulk with"
                " cudaMemPrefetchAsync. If the card is too small for all managed memory, work in"
                " tiles."
            )
            seconds = 2 * moved.repeated / _MIGRATED_PER_SECOND
            yield Finding("managed_ping_pong", "CudaUVM", moved.line, 0, text, seconds=seconds)
