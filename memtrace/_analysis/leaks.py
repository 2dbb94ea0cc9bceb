"""Picks the kept blocks that their owner probably did not mean to keep."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass

from memtrace._analysis.failures import Failure
from memtrace._analysis.keepers import Kept
from memtrace._analysis.spaces import Space
from memtrace._units import MIB

_LEAST_SHARE = 50  # a fiftieth of the peak


@dataclass(frozen=True)
class Leak:
    """A kept group that is worth acting on, at the moment when it was largest."""

    kept: Kept
    grows_to: int  # what its line grew to; 0 if that does not grow


def _is_suspect(kept: Kept) -> bool:
    """Whether the cause alone says that the program may have no use for these bytes."""
    if kept.cause in ("closure", "cache"):  # one array in either is how they are meant to be used
        return kept.count > 1 and "plan_cache" not in (kept.path or "")
    return kept.cause in ("view", "garbage", "exception")


def leaks_of(spaces: Iterable[Space], died: bool) -> list[Leak]:
    """Largest first. What the exception that ended a program keeps is no leak."""
    leaks: dict[object, Leak] = {}
    for space in spaces:
        groups = sorted([*space.kept_at_peak, *space.kept_at_exit], key=lambda kept: -kept.bytes)
        for kept in groups:
            if space.is_negligible or kept.bytes < max(MIB, space.peak // _LEAST_SHARE):
                break
            at_exit = kept in space.kept_at_exit  # the look at exit may also be the peak's
            if died and at_exit and kept.cause == "exception":
                continue
            grown = space.growing.get(kept.line, 0)
            grows = 0 < grown <= 4 * kept.bytes and kept.cause not in ("temporary", "unknown")
            left_in_cell = at_exit and kept.cause == "closure"
            if grows or left_in_cell or _is_suspect(kept):
                leaks.setdefault((kept.line, kept.space, kept.cause), Leak(kept, grown * grows))
    return sorted(leaks.values(), key=lambda leak: -leak.kept.bytes)


def freeable_at(failure: Failure, spaces: dict[str, Space]) -> list[Kept]:
    """The keepers at a failure that are worth acting on. Under a limit, only its space helps."""
    return [
        kept
        for kept in failure.kept
        if kept.bytes >= max(failure.live // _LEAST_SHARE, 1)
        and (kept.space == failure.space or not failure.pool_limit)
        and (_is_suspect(kept) or kept.cause == "cache" or kept.line in spaces[kept.space].growing)
        and kept.cause not in ("temporary", "unknown")
    ]
