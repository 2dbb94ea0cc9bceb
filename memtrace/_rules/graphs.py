"""Autograd graphs that are kept, or built and never used. savings/graphs.py prices them."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from memtrace._model.blocks import NEVER, Blocks
from memtrace._model.keepers import Description, Keeper
from memtrace._model.model import Model
from memtrace._model.training import ACTIVATIONS, Moment, Training
from memtrace._model.usage import SpaceUsage
from memtrace._read.events import Integers, Mask
from memtrace._read.frames import Frame
from memtrace._rules.finding import Finding
from memtrace._units import MIB, format_size

CODE = "autograd_graph"

_MIN_SHARE = 0.05  # of what was live
_MIN_KEPT = 3  # passes; a loop that rebinds its loss has the graphs of 2


@dataclass(frozen=True)
class Graphs:
    """The graphs that no backward pass uses, as they were at the last failure or at the peak."""

    blocks: Blocks  # that they had saved
    sites: Integers  # the calls that built them
    site: int  # the one that built most
    line: Frame  # of that call
    count: int  # of its passes
    keeper: Keeper | None
    has_views: bool  # the program also keeps small views of the blocks
    is_ever_used: bool  # a backward pass may use other graphs of these calls
    is_certain: bool  # or else the trace ends before a backward pass could have used them
    at_failure: bool

    @property
    def are_kept(self) -> bool:
        """Whether they pile up."""
        return self.count >= _MIN_KEPT

    @property
    def need_no_grad(self) -> bool:
        """Whether that is the remedy, and not detach()."""
        return not self.is_ever_used and (self.has_views or not (self.are_kept and self.site))


def findings(model: Model) -> Iterator[Finding]:
    """At most one for each space."""
    for space in model.spaces.values():
        if graphs := unused_graphs(model, space):
            yield finding_for(model, space, graphs)


def unused_graphs(model: Model, space: SpaceUsage) -> Graphs | None:
    """None if they are too small to matter."""
    if not (training := space.training) or space.is_negligible:
        return None
    at_failure = _at_failure(model, training)
    for moment in filter(None, (at_failure, training.at_peak)):
        if graphs := _graphs_at(model, space, training, moment, moment is at_failure):
            return graphs
    return None


def explained_stacks(model: Model, space: SpaceUsage) -> set[int]:
    """Those whose growth is no other leak: of unused graphs, and of the step that failed."""
    graphs = unused_graphs(model, space)
    stacks = set(graphs.blocks["stack"].tolist() if graphs else ())
    if space.training and (moment := _at_failure(model, space.training)):
        passes, blocks = space.training.passes, moment.blocks
        is_new = (
            passes.repeated(passes.call_at(blocks["allocated"]), 1) > model.failures.latest[-1].time
        )
        is_of_step = is_new & (moment.kind == ACTIVATIONS)
        stacks.update(
            np.setdiff1d(blocks["stack"][is_of_step], blocks["stack"][~is_of_step]).tolist()
        )
    return stacks


def _at_failure(model: Model, training: Training) -> Moment | None:
    """None in a coarse trace, which does not tell since when its blocks were live."""
    latest, is_coarse = model.failures.latest, model.recording.coarse_from is not None
    return training.at_failures.get(latest[-1].time) if latest and not is_coarse else None


def causes_of(blocks: Blocks, space: SpaceUsage) -> list[Description | None]:
    """What the latest heap scan that saw each block said of it."""
    return [space.described.get(n, (None,))[0] for n in blocks["description"].tolist()]


def _graphs_at(
    model: Model, space: SpaceUsage, training: Training, moment: Moment, at_failure: bool
) -> Graphs | None:
    passes = training.passes
    blocks = moment.blocks.compress(passes.is_for_one_pass(moment.blocks))
    saved, calls = blocks["last_saved"], passes.call_at(blocks["last_saved"])
    sites, described = passes.sites[calls], causes_of(blocks, space)
    is_used = np.isin(sites, list(training.used_sites))
    meets_backward = passes.next_backward(saved) < blocks["freed"]
    only_in_graph = np.array([bool(about and about.cause == CODE) for about in described], bool)
    is_left: Mask = ~passes.is_in_backward(saved) & ~passes.is_in_backward(blocks["freed"])
    # A graph that outlives a backward pass may have been used with retain_graph, or be a side
    # branch. It is a fault only if a scan saw such graphs pile up.
    is_unused = is_left & ~meets_backward & ~is_used
    piles_up = is_left & only_in_graph & (passes.repeated(calls, _MIN_KEPT - 1) < blocks["freed"])
    piles_up &= meets_backward
    least = max(MIB, _MIN_SHARE * moment.blocks["size"].sum())
    is_piling = blocks["size"][piles_up & ~is_unused].sum() >= least
    which = is_unused | is_left & only_in_graph & meets_backward & is_piling
    if blocks["size"][which].sum() < least:
        return None

    size, stacks = blocks["size"][which], blocks["stack"][which]
    site = int(np.bincount(sites[which], size).argmax())
    count, stack = len(np.unique(calls[which & (sites == site)])), site
    if not site:  # no module was called, so the passes are counted by the rarest stack
        stack = int(np.bincount(stacks, size).argmax())
        repeats = np.unique(stacks, return_counts=True)[1]
        count = int(min(repeats[repeats > 1], default=1))
    process, failed = model.recording.process, [f.time for f in model.failures.latest]
    is_cut_short = not model.recording.complete or process.raised or process.scope is not None
    is_cut_short = is_cut_short or model.recording.coarse_from is not None
    is_interrupted = bool(failed) and bool((blocks["freed"][which] > failed[-1]).any())
    is_interrupted |= bool(is_cut_short and (blocks["freed"][which] == NEVER).any())
    is_certain = not is_interrupted or (site in training.dropped_sites and count < _MIN_KEPT)
    is_evaluating = not passes.is_training[calls[which]].any()
    if count < _MIN_KEPT and (is_piling or not (is_certain or is_evaluating)):
        return None

    keepers: Counter[Keeper] = Counter()
    viewed = 0
    for about, block_size in zip(causes_of(blocks[which], space), size.tolist(), strict=True):
        if about and about.cause == CODE:
            keepers.update(dict.fromkeys((k for k in about.keepers if k.path != "?"), block_size))
        viewed += block_size * bool(about and about.cause == "view")
    return Graphs(
        blocks[which],
        np.unique(sites[which]),
        site,
        _own_line(model, training, stack),
        count,
        next((k for k, kept in keepers.most_common(1) if 2 * kept > size.sum() - viewed), None),
        bool(viewed >= least),
        bool(is_piling),
        is_certain,
        at_failure,
    )


def _own_line(model: Model, training: Training, stack: int) -> Frame:
    """The caller's line, where a helper also builds graphs that are used."""
    stacks = model.lines.stacks
    shared = {frame for site in training.used_sites for frame in stacks[site].own_frames}
    return next((f for f in stacks[stack].own_frames if f not in shared), stacks[stack].line)


def finding_for(model: Model, space: SpaceUsage, graphs: Graphs, remark: str = "") -> Finding:
    """The cause and the remedy, without a price."""
    size, place = int(graphs.blocks["size"].sum()), graphs.line.place
    text = f"{place} builds autograd graphs that no backward pass uses ({format_size(size)})"
    if graphs.are_kept:
        what = f"the autograd graphs of {graphs.count:,} passes of {place} ({format_size(size)})"
        text = (
            f"{_name_of(graphs.keeper, model, space)} keeps {what}"
            if graphs.keeper
            else f"Something keeps {what}"
        )
    if graphs.need_no_grad:
        text += ": run it under torch.no_grad()"
        text += ", and keep a .clone() of each view" * graphs.has_views
    else:
        text += ": add or store a .detach() or .item() instead"
    text += remark
    if graphs.are_kept and not graphs.keeper and not space.has_peak_scans:
        text += ". memtrace run --explain names the variable"
    condition = None if graphs.is_certain else "no backward pass was yet to use these graphs"
    # One pass's graph remains after detach(), and the newest is not to be freed anyway.
    frees = size - size // graphs.count * (not graphs.need_no_grad)
    return Finding(
        CODE,
        space.name,
        graphs.line,
        size,
        text + ".",
        condition,
        frees=frees * graphs.at_failure,
        covers=(CODE,),
    )


def _name_of(keeper: Keeper | None, model: Model, space: SpaceUsage) -> str:
    """With the line that made its own tensor, if that line names it."""
    assert keeper
    name = f"{keeper.path} in {keeper.function}" if keeper.function else keeper.path
    for about, _ in space.described.values():
        line = model.lines.stacks[about.stack].line
        is_own = about.cause == "variable" and keeper in about.keepers
        if is_own and re.match(rf"{re.escape(keeper.path.partition('[')[0])}\b", line.source):
            return f"{name} ({line.place})"
    return name
