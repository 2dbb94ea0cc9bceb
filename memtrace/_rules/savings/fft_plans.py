"""FFT plans whose work areas stay in CuPy's cache after the last transform that uses them."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from memtrace._format.outline import IMPORTS_CUPY
from memtrace._model.blocks import NEVER
from memtrace._model.replay import Change
from memtrace._model.source import Site
from memtrace._read.events import Integers
from memtrace._rules.finding import Edit, Finding
from memtrace._rules.savings.conditions import stream_condition
from memtrace._rules.savings.context import Context, Proposal

_CACHE = "cupy.fft.config.get_plan_cache()"


def proposals(context: Context) -> Iterator[Proposal]:
    """Each thread has its own cache, so a function on the stack of the last use must clear it."""
    blocks = context.blocks
    cached = (d for d in context.descriptions.values() if any(k.path == _CACHE for k in d.keepers))
    is_plan = np.isin(blocks["stack"], [about.stack for about in cached])
    which = is_plan & context.finished_with & (context.history.after_use < context.replay.end)
    use_stacks = np.where(blocks["use_stack"] < 0, blocks["stack"], blocks["use_stack"])
    places: dict[int, tuple[Site, list[Integers]]] = {}
    for group in context.groups(which, use_stacks):
        sites = filter(None, map(context.source.site, context.frames(use_stacks[group[0]])))
        for site in reversed(list(sites)):
            # Clearing in each pass of a loop would make the plans anew each time.
            depth = next((at for at, s in enumerate(site.enclosing) if s.kind == "loop"), None)
            site.path = site.path if depth is None else site.path[: depth + 1]
            places.setdefault(id(site.statement), (site, []))[1].append(group)
    for site, groups in places.values():
        yield _proposal(context, site, np.concatenate(groups), blocks[is_plan])


def _proposal(context: Context, site: Site, group: Integers, plans: np.ndarray) -> Proposal:
    statement, frame = site.statement, site.frame
    within = context.is_within(frame, statement.first, statement.last)
    end = context.first_outside(within, context.history.after_use[group])
    code = f"{_name_of_cupy(context, site)}{_CACHE.removeprefix('cupy')}.clear()"
    place = "that line" if statement.first == statement.last else f"line {statement.last}"
    text = f"The FFT plan cache is last needed at {frame.place}: call {code} after {place}"
    conditions = [stream_condition(context, plans["number"])]
    edits: tuple[Edit, ...] = (
        Edit("insert_after", frame.file, statement.first, statement.last, code),
    )
    if statement.kind in ("return", "jumps"):
        conditions.append("that runs before the function returns")
        edits = ()
    if plans["device"].any():
        conditions.append(f"GPU {context.blocks['device'][group[0]]} is the current one there")
    if (plans["escaped"] != NEVER).any():
        conditions.append("no CUDA graph uses a cached plan")
    condition = " and ".join(filter(None, conditions)) or None
    text += f", if {condition}" * bool(condition)
    line, covers = (
        context.line(context.blocks["stack"][group[0]]),
        ("fft_plan_cache", "growing", "cache"),
    )
    finding = Finding(
        "fft_plan_cache",
        context.space.name,
        line,
        0,
        text,
        condition,
        edits,
        used_at=frame,
        covers=covers,
    )
    return Proposal(Change(group, context.replay.start[group], end), finding)


def _name_of_cupy(context: Context, site: Site) -> str:
    """As the top level of the file has imported it, if no other statement takes that name."""
    for statement in context.source.modules[site.function.file].body:
        alias = statement.name.removeprefix(IMPORTS_CUPY)
        is_before = statement.last < site.statement.first
        if alias != statement.name and is_before and alias not in context.source.bindings:
            return alias
    return '__import__("cupy")'
