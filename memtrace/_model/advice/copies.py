"""Advice on copies that are needless or slow."""

from __future__ import annotations

from collections.abc import Iterator

from memtrace._format.layout import Gauge
from memtrace._model.advice.pools import NOTABLE
from memtrace._model.copies import Copies
from memtrace._model.model import Advice, Model
from memtrace._units import MIB, counted, format_size

_LARGE_COPY = 4 * MIB
_TINY_COPY = 256
_MANY_TINY_COPIES = 100
_REPEATED = 3
_MODEL_UPLOADS = ("torch.Module.cuda", "torch.Module.to")  # made once, so pinning gains nothing
_LIBRARIES = {"Cuda": "cupy", "CudaUVM": "cupy", "TorchCuda": "torch", "NumbaCuda": "numba"}


def round_trips(result: Model) -> Iterator[Advice]:
    for trip in result.round_trips:
        if trip.count >= _REPEATED:
            yield Advice(
                "round_trip",
                f"Likely round trip: {trip.count:,} times, {trip.down.place} downloads"
                f" {format_size(trip.size)} and {trip.up.place} uploads the same amount. Keep the"
                " array on the device between the two.",
            )


def pageable_copies(result: Model) -> Iterator[Advice]:
    for copies in result.copies:
        if copies.call in _MODEL_UPLOADS:
            continue
        if copies.memory == "pageable" and copies.bytes >= max(NOTABLE, copies.count * _LARGE_COPY):
            yield Advice(
                "pageable_copy",
                f"Pageable copies: {copies.line.place} moves {format_size(copies.bytes)} through"
                " pageable memory, which is several times slower than pinned."
                f" {_pinning(_library_of(copies, result), copies.direction == 'DtoH')}",
            )


def _library_of(copies: Copies, result: Model) -> str | None:
    """The one that the line called, or else the only one that has memory on the device."""
    if copies.call:
        return copies.call.partition(".")[0]
    used = {library for space, library in _LIBRARIES.items() if space in result.spaces}
    used.update("jax" for card in result.cards if Gauge.JAX_ARENA in card.last.gauges)
    return used.pop() if len(used) == 1 else None


def _pinning(library: str | None, downloads: bool) -> str:
    if library in ("cupy", "cupyx"):
        use = "get(out=buffer)" if downloads else "set(buffer)"
        return f"Make one buffer with cupyx.empty_pinned() and use {use}."
    if library == "torch":
        use = "buffer.copy_(tensor)" if downloads else "tensor.copy_(buffer)"
        return f"Make one buffer with torch.empty(..., pin_memory=True) and use {use}."
    if library in ("numba", "numba_cuda"):
        use = "copy_to_host(buffer)" if downloads else "copy_to_device(buffer)"
        return f"Make one buffer with numba.cuda.pinned_array() and use {use}."
    return "Make one pinned buffer on the host, and use it for each of these copies."


def tiny_reads(result: Model) -> Iterator[Advice]:
    for copies in result.copies:
        is_tiny = copies.direction == "DtoH" and copies.bytes <= copies.count * _TINY_COPY
        if is_tiny and copies.count >= _MANY_TINY_COPIES:
            yield Advice(
                "tiny_reads",
                f"Tiny reads: {copies.line.place} makes {counted(copies.count, 'read')} of about"
                f" {copies.bytes // copies.count} bytes, and each waits for the device. Gather the"
                " values on the device and read them once, or read less often.",
            )
