"""Blocks that are made before they are needed, or are never needed."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from itertools import takewhile

import numpy as np

from memtrace._format.outline import SETS_ITEM, SUSPENDS, Statement
from memtrace._model.liveness import Variable
from memtrace._model.replay import Change
from memtrace._model.source import MODULE, Chain, Site, Source, chain_of
from memtrace._read.events import Integers
from memtrace._rules.finding import Edit, Finding
from memtrace._rules.savings.context import Context, Proposal
from memtrace._rules.savings.harmless import Harmless

# Calls that do nothing but make an array. One that holds no data yet can also be made later.
_BLANK = ("empty", "zeros", "device_array", "ndarray")
_FILLED = ("ones", "full", "eye", "identity", "arange", "linspace", "asarray", "array", "to_device")
_PURE = {"len", "int", "float", "abs", "round", "range"}
_OF_ARRAYS = (".shape", ".size", ".dtype", ".device")
_MUTATORS = {".append", ".extend", ".insert", ".pop", ".remove", ".clear", ".update", ".reverse"}


def proposals(context: Context) -> Iterator[Proposal]:
    """Each is about an assignment, and so about all blocks that it makes, whoever called."""
    stacks = context.blocks["stack"]
    sites: dict[int, Site] = {}
    statement_of = np.zeros(len(context.lines.stacks), np.int64)
    for stack in np.unique(stacks).tolist():
        if site := _assignment(context, stack):
            statement_of[stack] = id(site.statement)
            sites[id(site.statement)] = site
    harmless = Harmless(context)
    for group in context.groups(statement_of[stacks] != 0, statement_of[stacks]):
        site = sites[statement_of[stacks[group[0]]]]
        if context.followed[group].all() and (
            proposal := _proposal(context, harmless, site, group)
        ):
            yield proposal


def _maker(statement: Statement) -> str:
    called = statement.name.rpartition(".")[2].removeprefix("new_").removesuffix("_like")
    return called if "." in statement.name and called in _BLANK + _FILLED else ""


def _is_blank(context: Context, stack: int) -> bool:
    innermost = next(filter(None, map(context.source.site, context.frames(stack))))
    return _maker(innermost.statement) in _BLANK


def _assignment(context: Context, stack: int) -> Site | None:
    """Such as `x = cp.zeros(n)`, also through helpers that do nothing but return such a call."""
    sites = filter(None, map(context.source.site, context.frames(stack)))
    site = next(sites, None)
    if not site or not _maker(site.statement):
        return None
    while site and site.statement.kind == "return" and _only_makes(site.statement):
        helper, site = site.function, next(sites, None)
        only_returns = sum(bool(s.reads or s.binds) for s in helper.body[1:]) == 1
        if not (only_returns and site and site.statement.name.endswith(helper.name)):
            return None
    is_plain = site and site.statement.kind == "assign" and len(site.statement.binds) == 1
    if not (site and is_plain and _only_makes(site.statement)):
        return None
    is_imported = any(frame.file.startswith("<frozen importlib") for frame in context.frames(stack))
    return None if is_imported and site.function.name == MODULE else site


def _only_makes(statement: Statement) -> bool:
    """Whether its arguments call nothing that the program would miss, such as a random draw."""
    others = set(statement.callees or ()) - {statement.name} - _PURE
    return not others and SUSPENDS not in statement.reads


def _proposal(context: Context, harmless: Harmless, site: Site, group: Integers) -> Proposal | None:
    statement, function = site.statement, site.function
    chain = chain_of(statement.binds[0])
    is_local = len(chain) == 1 and chain[0] in function.locals
    variable = Variable(context.source, chain, function if is_local else None)
    if variable.is_pinned:
        return None
    within = context.is_within(site.frame, statement.first, statement.last)
    start = context.replay.start
    group = group[context.first_outside(within, start[group]) < context.replay.end[group]]
    if not len(group):
        return None
    blocks = context.blocks[group]
    subject = f"{variable.text} ({site.frame.place})"
    line = context.line(blocks["stack"][0])
    where, space = (site.frame.file, statement.first, statement.last), context.space.name
    # Without the assignment, an earlier value of the variable would stay.
    reach = next((around for around in site.enclosing if around.kind == "loop"), statement).last
    others = (s for s in function.statements() if s is not statement and s.first <= reach)
    replaces = any(s.kind != "del" and variable.text in s.binds for s in others)

    is_only_filled = within[blocks["use_stack"]] | (blocks["use_stack"] < 0)
    if is_only_filled.all() and context.finished_with[group].all():
        outer = [
            context.source.site(frame)
            for stack in np.unique(blocks["stack"]).tolist()
            for frame in context.frames(stack)[context.frames(stack).index(site.frame) + 1 :]
        ]
        if variable.is_needed_after([site] if is_local else [site, *outer]):
            return None
        if len(chain) > 1 and any(
            a.is_needed_after(outer) for a in _aliases(context, blocks["stack"])
        ):
            return None
        is_bound_again = any(
            s is not statement and variable.is_bound_by(s) for s in function.statements()
        )
        needs_binding = is_bound_again or variable.is_deleted_in(function)
        text = f"{subject} is never used" + ": assign None there instead" * needs_binding
        change = Change(group, start[group], start[group])
        edit = Edit("replace", *where, f"{variable.text} = None" if needs_binding else "pass")
        return Proposal(change, Finding("unused", space, line, 0, text, edits=(edit,)))

    def leaves_alone(other: Statement) -> bool:
        return not any(variable.is_read_by(s) or variable.is_bound_by(s) for s in other.walk(False))

    passed = list(takewhile(leaves_alone, site.following))
    uses = [stack for stack in blocks["early_stacks"].flat if stack > 0 and not within[stack]]
    overlap = start[group[1:]] < context.replay.end[group[:-1]]  # the last pass's block would stay
    if replaces or not (uses and _is_blank(context, blocks["stack"][0])):
        return None
    # After an error in between, a handler would find the name unbound.
    catches = (s.kind == "try" or context.source.may_swallow_errors(s) for s in site.enclosing)
    if any(catches):
        return None
    # On another stream or device, the filling of zeros() could overtake the first use.
    if len(passed) == len(site.following) or overlap.any() or blocks["other_queues"].any():
        return None
    passed = list(takewhile(lambda other: harmless.can_pass(site, group, other), passed))
    if not passed:
        return None
    target = site.following[len(passed)]
    skipped = context.is_within(site.frame, statement.first, passed[-1].last)
    if len(chain) > 1 or skipped[uses].any() or not _can_pass(context.source, statement, passed):
        return None
    used = [f for f in context.frames(uses[0]) if f.function == site.frame.function]
    change = Change(group, context.first_outside(skipped, start[group]), context.replay.end[group])
    place = f"{site.frame.place.rpartition(':')[0]}:{target.first}"
    text = f"{subject} is not needed before {place}: move it down to just above that line"
    needs = [(site.frame.file, chain_of(read)[0], passed[-1].last) for read in statement.reads]
    edit, used_at = Edit("move", *where, before=target.first), (used or [context.line(uses[0])])[0]
    finding = Finding("early", space, line, 0, text, edits=(edit,), used_at=used_at)
    return Proposal(change, finding, needs=needs)


def _aliases(context: Context, stacks: Integers) -> list[Variable]:
    """The paths by which scans found these stacks' blocks, such as model.spare for self.spare."""
    described = (about for about in context.descriptions.values() if about.stack in stacks)
    paths = {k.path for about in described for k in about.keepers if chain_of(k.path)[1:]}
    return [Variable(context.source, chain_of(path), None) for path in paths]


def _can_pass(source: Source, moved: Statement, passed: Sequence[Statement]) -> bool:
    """Whether the assignment is sure to run below these statements, and makes the same array."""
    inputs = {chain_of(read)[0] for read in moved.reads}
    if any(inputs & function.declared for function in source.functions):
        return False
    # Any call that is given `settings`, or is one of its methods, may change `settings.rows`.
    values = {read for read in moved.reads if chain_of(read)[-1] not in _OF_ARRAYS} - {moved.name}
    owners = {chain_of(read)[0] for read in values if chain_of(read)[1:]}
    owners.discard(chain_of(moved.name)[0])
    # Setting an item changes a list that is used as a shape, but not the shape of an array.
    containers = set() if moved.name.endswith("_like") else {chain_of(read)[0] for read in values}
    for statement in passed:
        jumps = ("return", "jumps", *(() if statement.kind == "loop" else ("break", "continue")))
        for part in statement.walk(False):
            changed = [*part.binds, *(r for r in part.reads if chain_of(r)[-1] in _MUTATORS)]
            changed += [r for r in part.reads if r not in values and chain_of(r)[0] in owners]
            if part.kind in jumps or inputs & {chain_of(chain)[0] for chain in changed}:
                return False
            if containers & {chain[0] for chain in _changed_in_place(part)}:
                return False
    return not _is_changed_by_calls(source, moved, containers, passed)


def _changed_in_place(statement: Statement) -> list[Chain]:
    """The chains by which a statement changes an object, rather than assign a variable."""
    methods = map(chain_of, [*statement.reads, *(statement.callees or ())])
    changed = [chain for chain in methods if chain[-1] in {*_MUTATORS, SETS_ITEM}]
    return changed + [chain for chain in map(chain_of, statement.binds) if chain[1:]]


def _is_changed_by_calls(
    source: Source, moved: Statement, containers: set[str], passed: Sequence[Statement]
) -> bool:
    """Whether a function that the passed statements run may change what the assignment reads."""
    steps = {step for read in moved.reads if read != moved.name for step in chain_of(read)[1:]}
    reads = {read for statement in passed for part in statement.walk(False) for read in part.reads}
    is_handed_over = bool(containers & reads)
    return any(
        chain[0] in containers
        or not steps.isdisjoint(chain[1:])
        or (is_handed_over and chain[0] in function.locals)
        for function in source.functions_run_by(passed)
        for statement in function.statements()
        for chain in _changed_in_place(statement)
    )
