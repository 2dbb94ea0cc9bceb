"""Picks the kept blocks that their owner probably did not mean to keep."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass

from memtrace._model.failures import Failure
from memtrace._model.keepers import Kept
from memtrace._model.usage import SpaceUsage
from memtrace._units import MIB

_LEAST_SHARE = 50  # a fiftieth of the peak
_LEAST_CACHED = 3
_ARROW = " \N{RIGHTWARDS ARROW} "


@dataclass(frozen=True)
class Leak:
    """A kept group that is worth acting on, at the moment when it was largest."""

    kept: Kept
    grows_to: int  # what its line grew to; 0 if that does not grow


def _is_suspect(kept: Kept) -> bool:
    """Whether the cause alone says that the program may have no use for these bytes."""
    if kept.cause == "cache":  # an array or two in one is how it is meant to be used
        return kept.count >= _LEAST_CACHED and "plan_cache" not in (kept.path or "")
    if kept.cause == "closure":
        return kept.count > 1
    return kept.cause in ("view", "garbage", "exception")


def _is_callback(kept: Kept) -> bool:
    """Whether a closure was stored away, unlike one that has a name or that a package uses."""
    holder = (kept.path or "").partition(_ARROW)[0]
    is_stored = holder.endswith("]") or ("." in holder and "._" not in holder)
    return kept.cause == "closure" and is_stored


def _comes_of_ending(kept: Kept, space: SpaceUsage, died: bool) -> bool:
    """For a group at exit. When a function returns, its arrays are left to views and to cycles."""
    if kept.cause == "exception":
        path = kept.path or ""  # a scope's exception is still being handled, and shows no arrow
        return died and (path.startswith("sys.last_") or _ARROW not in path)
    at_peak = [k for k in space.kept_at_peak if (k.line, k.shape) == (kept.line, kept.shape)]
    named = sum(other.bytes for other in at_peak if other.cause == "variable")
    was_named = 2 * named >= kept.bytes and all(other.cause != kept.cause for other in at_peak)
    return was_named or (kept.cause == "garbage" and not kept.several_cycles)


def leaks_of(spaces: Iterable[SpaceUsage], died: bool) -> list[Leak]:
    """Largest first. `died` says that an exception ended the program."""
    leaks: dict[object, Leak] = {}
    for space in spaces:
        groups = sorted([*space.kept_at_peak, *space.kept_at_exit], key=lambda kept: -kept.bytes)
        for kept in groups:
            if space.is_negligible or kept.bytes < max(MIB, space.peak // _LEAST_SHARE):
                break
            at_exit = kept in space.kept_at_exit  # the look at exit may also be the peak's
            if at_exit and _comes_of_ending(kept, space, died):
                continue
            grown = space.growing.get(kept.line, 0)
            grows = 0 < grown <= 4 * kept.bytes and kept.cause not in ("temporary", "unknown")
            if grows or (at_exit and _is_callback(kept)) or _is_suspect(kept):
                leaks.setdefault((kept.line, kept.space, kept.cause), Leak(kept, grown * grows))
    return sorted(leaks.values(), key=lambda leak: -leak.kept.bytes)


def freeable_at(failure: Failure, spaces: dict[str, SpaceUsage]) -> list[Kept]:
    """The keepers at a failure that are worth acting on. Under a limit, only its space helps."""
    return [
        kept
        for kept in failure.kept
        if kept.bytes >= max(failure.live // _LEAST_SHARE, 1)
        and (kept.space == failure.space or not failure.pool_limit)
        and (_is_suspect(kept) or kept.cause == "cache" or kept.line in spaces[kept.space].growing)
        and kept.cause not in ("temporary", "unknown")
    ]
