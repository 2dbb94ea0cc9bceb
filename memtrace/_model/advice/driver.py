"""Advice on what the card holds outside the libraries' pools, and on managed memory."""

from __future__ import annotations

from collections.abc import Iterator

from memtrace._model.model import Advice, Model
from memtrace._units import MIB, format_size

_NOTABLE_PART = 256 * MIB
_NOTABLE_REPETITION = 16 * MIB


def _largest(result: Model, part: str) -> Iterator[tuple[int, dict[str, int], int]]:
    """Bytes, parts and index of the card where this part is largest, if it is notable there.

    The GPUs of one process mostly share a cause, and its remedy is said once.
    """
    found = [
        (sample.parts.get(part, 0), sample.parts, index)
        for index, card in enumerate(result.cards)
        for sample in (card.highest, card.last)
    ]
    if found and (largest := max(found, key=lambda item: item[0]))[0] >= _NOTABLE_PART:
        yield largest


def pages(result: Model) -> Iterator[Advice]:
    for size, parts, index in _largest(result, "pages"):
        line = result.cards[index].worst_fit
        if 10 * size >= sum(parts.values()):
            yield Advice(
                "driver_pages",
                f"Driver's pages: {format_size(size)} is lost because the driver hands out whole"
                " pages of 2 MiB, which many blocks fill only in part"
                + (f", above all those of {line.place}" if line else "")
                + ". Allocate them as one array and use its slices, or choose a size at or just"
                " under a multiple of 2 MiB.",
                size,
            )


def kernel_stacks(result: Model) -> Iterator[Advice]:
    for size, _, _ in _largest(result, "kernel_stacks"):
        yield Advice(
            "kernel_stacks",
            f"Kernels' stacks: the driver took {format_size(size)}, outside any pool or limit, to"
            " give each thread that the GPU can run a larger stack. A kernel with large local"
            " arrays or recursion asks for that (see its local memory size), and so does raising"
            " cudaLimitStackSize. Make the arrays smaller or pass a buffer instead, or set that"
            " limit back to 1024 after the launch.",
            size,
        )


def jax_arena(result: Model) -> Iterator[Advice]:
    for size, parts, index in _largest(result, "jax_cache"):
        arena = size + parts.get("jax_live", 0)
        in_use = result.cards[index].highest.parts.get("jax_live", 0)
        if 4 * in_use < arena:
            yield Advice(
                "jax_arena",
                f"JAX's arena: JAX holds {format_size(arena)}, which no other library can use, and"
                f" was seen to use {format_size(in_use)} of it. Unless"
                " XLA_PYTHON_CLIENT_PREALLOCATE=false is set, it takes a fixed share of the card at"
                " its start; XLA_PYTHON_CLIENT_MEM_FRACTION sets that share.",
                size,
            )


def ping_pong(result: Model) -> Iterator[Advice]:
    for moved in result.migrations:
        if moved.repeated >= max(_NOTABLE_REPETITION, min(2 * moved.returning, _NOTABLE_PART)):
            yield Advice(
                "managed_ping_pong",
                f"Back and forth: {format_size(moved.returning)} of managed memory from"
                f" {moved.line.place} keeps migrating, {format_size(moved.to_device)} to the device"
                f" and {format_size(moved.to_host)} to the host in all. Its pages follow whichever"
                " side touches them. Keep the loop's work on one side, or move them in bulk with"
                " cudaMemPrefetchAsync. If the card is too small for all managed memory, work in"
                " tiles.",
            )
