"""Advice on copies that are needless or slow."""

from __future__ import annotations

from collections.abc import Iterator

from memtrace._analysis.advice.pools import NOTABLE
from memtrace._analysis.result import Advice, Result
from memtrace._units import MIB, counted, format_size

_LARGE_COPY = 4 * MIB
_TINY_COPY = 256
_MANY_TINY_COPIES = 100
_REPEATED = 3


def round_trips(result: Result) -> Iterator[Advice]:
    for trip in result.round_trips:
        if trip.count >= _REPEATED:
            yield Advice(
                "round_trip",
                f"Likely round trip: {trip.count:,} times, {trip.down.place} downloads"
                f" {format_size(trip.size)} and {trip.up.place} uploads the same amount. Keep the"
                " array on the device between the two.",
            )


def pageable_copies(result: Result) -> Iterator[Advice]:
    for copies in result.copies:
        if copies.memory == "pageable" and copies.bytes >= max(NOTABLE, copies.count * _LARGE_COPY):
            remedy = "get(out=buffer)" if copies.direction == "DtoH" else "set(buffer)"
            yield Advice(
                "pageable_copy",
                f"Pageable copies: {copies.line.place} moves {format_size(copies.bytes)} through"
                " pageable memory, which is several times slower than pinned. Make one buffer with"
                f" cupyx.empty_pinned() and use {remedy}.",
            )


def tiny_reads(result: Result) -> Iterator[Advice]:
    for copies in result.copies:
        is_tiny = copies.direction == "DtoH" and copies.bytes <= copies.count * _TINY_COPY
        if is_tiny and copies.count >= _MANY_TINY_COPIES:
            yield Advice(
                "tiny_reads",
                f"Tiny reads: {copies.line.place} makes {counted(copies.count, 'read')} of about"
                f" {copies.bytes // copies.count} bytes, and each waits for the device. Gather the"
                " values on the device and read them once, or read less often.",
            )
