"""Writes the line that lets go of some variables, so that it runs as it is printed."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from memtrace._format.outline import Statement
from memtrace._model.liveness import Variable
from memtrace._model.source import ENTRY, MODULE, Chain, Function
from memtrace._rules.finding import Edit
from memtrace._rules.savings.containers import is_plain_dict
from memtrace._rules.savings.releases import Release


@dataclass
class Removal:
    """After a statement of a function, a variable is deleted, or else set to None."""

    variable: Variable
    function: Function
    after: Statement
    is_del: bool

    def breaks(self, other: Removal) -> bool:
        """Whether the other, which is part of another change, could fail once this one has run."""
        mine, theirs = self.variable.chain, other.variable.chain
        is_repeated = mine == theirs and self.is_del and other.is_del
        if not (is_repeated or _passes_through(theirs, mine)):
            return False
        if self.function is not other.function:
            is_local = self.variable.local_to or mine[-1] in other.function.locals
            return not is_local
        return self.variable.lasts_between(self.function, self.after, other.after)


def is_within(chain: Chain, container: Chain) -> bool:
    """Whether the chain is the container, or a part of it."""
    return chain[: len(container)] == container


def _passes_through(chain: Chain, other: Chain) -> bool:
    """Whether the chain goes on from the other, perhaps under another name of the other's owner."""
    return other[-1] in chain[:-1]


def removals_for(variables: Sequence[Variable], release: Release) -> list[Removal]:
    """One for each variable that is no part of another, in an order in which all of them work."""
    chains = {variable.chain: variable for variable in variables}
    outermost = [c for c in chains if not any(o != c and is_within(c, o) for o in chains)]
    outermost.sort(key=lambda chain: -sum(_passes_through(chain, other) for other in outermost))
    function = release.site.function
    return [
        Removal(chains[c], function, release.after, _can_delete(chains[c], outermost, release))
        for c in outermost
    ]


def _can_delete(variable: Variable, together: list[Chain], release: Release) -> bool:
    """An attribute may still be tested, and a name deleted further down. Two items with one key
    may be the same item, under two names of its dict."""
    chain = variable.chain
    if variable.is_deleted_in(release.site.function) or release.may_find_unbound(variable):
        return False
    if release.precedes_another:
        return False
    if len(chain) == 1:
        return True
    is_shared = any(chain[-1] in other for other in together if other != chain)
    is_there = release.runs_once or not release.after.blocks  # a branch may have been skipped
    is_plain_item = chain[-1][0] == "[" and is_plain_dict(variable.source, chain[-2])
    return is_plain_item and is_there and not is_shared


def code_for(removals: Sequence[Removal]) -> str:
    """The instruction in words, with the `global` statement that it needs."""
    declaration, statement = _declaration(removals), _statement(removals)
    start = f"put {declaration} at the top of {removals[0].function.name}, and " * bool(declaration)
    return start + "set " * (not statement.startswith("del ")) + statement


def edits_for(removals: Sequence[Removal]) -> list[Edit]:
    """The same instruction as data."""
    function, after = removals[0].function, removals[0].after
    edits = [Edit("insert_after", function.file, after.first, after.last, _statement(removals))]
    if after.kind == ENTRY:
        edits = [edits[0]._replace(action="insert_before", last=after.first)]
    if declaration := _declaration(removals):
        top = next(s for s in function.body[1:] if s.reads or s.binds or s.blocks)  # no docstring
        edits.insert(0, Edit("insert_before", function.file, top.first, top.last, declaration))
    return edits


def _statement(removals: Sequence[Removal]) -> str:
    """Such as `del a, b; self.c = None`."""
    deleted = [removal.variable.text for removal in removals if removal.is_del]
    emptied = [removal.variable.text for removal in removals if not removal.is_del]
    statements = [f"del {', '.join(deleted)}"] * bool(deleted)
    statements += [f"{' = '.join(emptied)} = None"] * bool(emptied)
    return "; ".join(statements)


def _declaration(removals: Sequence[Removal]) -> str:
    function = removals[0].function
    undeclared = [
        v.text
        for v in (removal.variable for removal in removals)
        if len(v.chain) == 1
        and not (v.local_to or function.name == MODULE or v.text in function.declared)
    ]
    return f"global {', '.join(undeclared)}" if undeclared else ""
