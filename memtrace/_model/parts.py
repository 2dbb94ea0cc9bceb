"""Splits the driver's figure at one moment into named parts that add up to it."""

from __future__ import annotations

from dataclasses import field
from functools import cached_property

from memtrace._format.layout import Gauge
from memtrace._format.spaces import CUDA, NUMBA_CUDA, TORCH_CUDA
from memtrace._struct import Struct
from memtrace._units import MIB

_LIBRARIES = {CUDA: "cupy", TORCH_CUDA: "torch", NUMBA_CUDA: "numba"}
# Each handle of cuBLAS takes up to 64 MiB as a matter of course. Foreign allocations that come to
# more than a few of those need an owner, and count as unexplained until a line is known.
_SMALL_FOREIGN = 256 * MIB


class DriverSample(Struct, frozen=True):
    """What nvidia-smi would have shown at one moment, and the levels then."""

    bytes: int
    whole_device: bool
    live: dict[int, int]  # by space
    reserved: dict[int, int]
    foreign: int  # what is recorded line by line
    gauges: dict[int, int] = field(default_factory=dict)

    @property
    def knows_context(self) -> bool:
        """False for format 1, whose remainder therefore includes the context."""
        return Gauge.CONTEXT in self.gauges

    @property
    def unlisted(self) -> int:
        """Foreign allocations that were found in the address space, but not recorded."""
        known = self._gauge(Gauge.JAX_ARENA) + self.foreign
        return max(self._gauge(Gauge.UNPOOLED) - known, 0)

    @cached_property
    def parts(self) -> dict[str, int]:
        """Those that are not zero, and `other`, which is negative if they exceed the figure."""
        parts = {}
        for space, library in _LIBRARIES.items():
            parts[f"{library}_live"] = self.live[space]
            parts[f"{library}_cache"] = self.reserved[space] - self.live[space]
        parts["jax_live"] = in_use = self._gauge(Gauge.JAX_IN_USE)
        parts["jax_cache"] = max(self._gauge(Gauge.JAX_ARENA) - in_use, 0)
        parts["foreign"], parts["small_foreign"] = self.foreign, 0
        parts["pages"] = self._gauge(Gauge.PAGES)
        parts["kernel_stacks"] = self._gauge(Gauge.KERNEL_STACKS)
        parts["context"] = self._gauge(Gauge.CONTEXT)

        def excess() -> int:
            return max(sum(parts.values()) - self.bytes, 0)

        # Foreign allocations may lie in the pools' pages, and other processes may have ended.
        parts["pages"] -= min(excess(), parts["pages"], self.foreign)
        parts["context"] -= min(excess(), parts["context"]) if self.whole_device else 0
        if self.unlisted <= _SMALL_FOREIGN:
            parts["small_foreign"] = self.unlisted
            parts["small_foreign"] -= min(excess(), self.unlisted)
        named = {name: size for name, size in parts.items() if size}
        return {**named, "other": self.bytes - sum(named.values())}

    def _gauge(self, gauge: int) -> int:
        return self.gauges.get(gauge, 0)
