"""Measures what this machine's links carry: host to GPU and back, and from GPU to GPU."""

from __future__ import annotations

import itertools
import statistics
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import psutil

from memtrace._errors import MemtraceError
from memtrace._report.layout import Section, Table
from memtrace._units import KIB, format_size

_SMALLEST = KIB
_REPEATS = 5

Copy = Callable[[int, int], None]  # takes the size and the stream


class Measurement(NamedTuple):
    """The time that one kind and size of copy takes."""

    direction: str
    memory: str
    device: int
    target_device: int
    peer_access: bool | None
    bytes: int
    seconds: float
    bytes_per_second: float


def measure(largest: int) -> list[Measurement]:
    """Times copies over each link of this machine, up to the given size."""
    if largest < _SMALLEST:
        raise MemtraceError("--max-size must be 1KiB or more")
    cuda = _cuda()
    try:
        devices = range(cuda.runtime.getDeviceCount())
        if not devices:
            raise MemtraceError("bandwidth needs a GPU, and CUDA finds none")
    except cuda.runtime.CUDARuntimeError as error:
        raise MemtraceError(f"bandwidth needs a GPU, and CUDA finds none: {error}") from None
    try:
        links = _Links(cuda, _sizes(cuda, devices, largest))
        measurements = [m for device in devices for m in links.with_host(device)]
        for source, target in itertools.product(devices, repeat=2):
            measurements += links.between(source, target)
        return measurements
    except (cuda.runtime.CUDARuntimeError, MemoryError) as error:
        raise MemtraceError(f"the measurement failed: {error}") from None


def sections_of(measurements: list[Measurement]) -> list[Section]:
    """The measurements as tables."""
    sections = []
    for device in sorted({m.device for m in measurements}):
        columns: dict[str, list[str]] = {}
        for m in measurements:
            if m.device == device:
                columns.setdefault(_title(m), []).append(f"{m.bytes_per_second / 1e9:.2f}")
        sizes = map(format_size, sorted({m.bytes for m in measurements}))
        rows = [list(row) for row in zip(sizes, *columns.values(), strict=True)]
        table = Table([">Size", *(f">{title}" for title in columns)], rows)
        sections.append(Section(f"GPU {device}, in GB/s (median of {_REPEATS})", [table]))
    return sections


def _title(m: Measurement) -> str:
    if m.memory != "device":
        return f"{m.direction} {m.memory}"
    return f"to GPU {m.target_device}" + (", peer access" if m.peer_access else "")


def _cuda() -> Any:
    try:
        import cupy
    except ImportError:
        raise MemtraceError(
            "bandwidth needs a GPU and CuPy. Install CuPy with: pip install cupy-cuda13x"
            " (for CUDA 12: cupy-cuda12x)"
        ) from None
    return cupy.cuda


def _sizes(cuda: Any, devices: range, largest: int) -> list[int]:
    """Powers of two, up to a size that leaves most of the free memory free."""
    free = [psutil.virtual_memory().available]
    for device in devices:
        with cuda.Device(device):
            free.append(cuda.runtime.memGetInfo()[0])
    largest = max(min(largest, min(free) // 4), _SMALLEST)
    return [1 << power for power in range(_SMALLEST.bit_length() - 1, largest.bit_length())]


class _Links:
    def __init__(self, cuda: Any, sizes: list[int]) -> None:
        self._cuda, self._runtime, self._sizes = cuda, cuda.runtime, sizes

    def with_host(self, device: int) -> Iterator[Measurement]:
        runtime, on_device = self._runtime, self._buffer(device)
        pageable, pinned = np.ones(self._sizes[-1], "u1"), self._cuda.PinnedMemory(self._sizes[-1])
        for direction in ("HtoD", "DtoH"):
            for memory, address in (("pageable", pageable.ctypes.data), ("pinned", pinned.ptr)):
                ends, kind = (on_device.ptr, address), runtime.memcpyHostToDevice
                if direction == "DtoH":
                    ends, kind = ends[::-1], runtime.memcpyDeviceToHost
                copy = partial(self._copy_with_host, ends, kind)
                for figures in self._time(device, copy):
                    yield Measurement(direction, memory, device, device, None, *figures)

    def between(self, source: int, target: int) -> Iterator[Measurement]:
        origin, destination = self._buffer(source), self._buffer(target)
        copy = partial(self._runtime.memcpyPeerAsync, destination.ptr, target, origin.ptr, source)
        direction = "DtoD" if source == target else "PtoP"
        for figures in self._time(source, copy):
            yield Measurement(direction, "device", source, target, False, *figures)
        if source != target and self._runtime.deviceCanAccessPeer(source, target):
            with self._peer_access(source, target):
                for figures in self._time(source, copy):
                    yield Measurement(direction, "device", source, target, True, *figures)

    def _copy_with_host(self, ends: tuple[int, int], kind: int, size: int, stream: int) -> None:
        self._runtime.memcpyAsync(*ends, size, kind, stream)

    def _buffer(self, device: int) -> Any:
        with self._cuda.Device(device):
            return self._cuda.Memory(self._sizes[-1])

    @contextmanager
    def _peer_access(self, *pair: int) -> Iterator[None]:
        ways = [way for way in (pair, pair[::-1]) if self._runtime.deviceCanAccessPeer(*way)]
        for device, peer in ways:
            with self._cuda.Device(device):
                self._runtime.deviceEnablePeerAccess(peer)
        yield
        for device, peer in ways:
            with self._cuda.Device(device):
                self._runtime.deviceDisablePeerAccess(peer)

    def _time(self, device: int, copy: Copy) -> list[tuple[int, float, float]]:
        figures = []
        with self._cuda.Device(device):
            stream, start, end = self._cuda.Stream(), self._cuda.Event(), self._cuda.Event()
            for size in self._sizes:
                times = []
                for _ in range(1 + _REPEATS):  # the first is the warm-up
                    start.record(stream)
                    copy(size, stream.ptr)
                    end.record(stream)
                    end.synchronize()
                    times.append(self._cuda.get_elapsed_time(start, end) / 1e3)
                seconds = max(statistics.median(times[1:]), 1e-9)
                figures.append((size, seconds, size / seconds))
        return figures
