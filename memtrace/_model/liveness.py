"""Whether the source can still read a variable after a statement, on any path.

This is a compiler's liveness analysis. The trace shows which kernels used a block in one run, but
`del raw` must also leave `raw.shape`, the next pass of a loop and an untaken branch working.
"""

from __future__ import annotations

from collections.abc import Sequence
from functools import cached_property
from typing import NamedTuple

from memtrace._format.outline import Statement
from memtrace._model.source import Chain, Function, Site, Source, chain_of

_REBINDING = ("assign", "with", "def", "class")
_READ_ANY_NAME = {"locals", "globals", "vars", "eval", "exec"}


class _Exits(NamedTuple):
    """Whether the variable is live where each kind of jump lands."""

    error: bool = False  # the handlers and `finally` clauses around
    on_break: bool = False
    on_continue: bool = False


class Variable:
    """A name, an attribute or an item. `local_to` is the function of a local name."""

    def __init__(self, source: Source, chain: Chain, local_to: Function | None) -> None:
        self.source, self.chain, self.local_to = source, chain, local_to
        self.text = "".join(chain)
        self._readers: set[str] | None = None

    def is_read_by(self, statement: Statement) -> bool:
        """By the statement itself, or by a function of the user's that it names."""
        bound = [chain_of(chain) for chain in statement.binds]
        # Assigning to a part of something reads it, and so may statements that share a line.
        parts = bound if statement.kind in ("line", "jumps") else [c[:-1] for c in bound]
        parts = [part for part in parts if len(part) >= len(self.chain) or self.chain[-1] in part]
        return any(map(self._is_reached_by, [*map(chain_of, statement.reads), *parts]))

    def is_bound_by(self, statement: Statement) -> bool:
        """Whether it, or something that it is part of, is given another value or deleted."""
        return statement.kind not in ("update", "global") and any(
            chain == self.chain[: len(chain)]
            or (chain[-1] == self.chain[-1] and chain[-1][0] == ".")
            for chain in map(chain_of, statement.binds)
        )

    def is_deleted_in(self, function: Function) -> bool:
        """Whether any `del` in the function removes it."""
        return any(s.kind == "del" and self.is_bound_by(s) for s in function.statements())

    def is_live_after(self, function: Function, statement: Statement, deletes: bool) -> bool:
        """With `deletes`, also whether the statement can come again with the variable unbound."""
        walk = _Walk(self, statement, deletes)
        walk.live_before(function.body, False, _Exits())
        return walk.is_live_after_mark

    def lasts_between(self, function: Function, first: Statement, second: Statement) -> bool:
        """Whether some path leads from the end of one statement to the end of the other, without
        giving it a new value. It must not be live after the first."""
        walk = _Walk(self, first, read_after=second)
        walk.live_before(function.body, False, _Exits())
        return walk.is_live_after_mark

    def is_needed_after(self, sites: Sequence[Site | None]) -> bool:
        """Whether it is live after any of these running statements, or in the body of one."""
        return any(self.is_needed_from(s.function, s.statement) for s in filter(None, sites))

    def is_needed_from(self, function: Function, statement: Statement) -> bool:
        """Whether it is read within this running statement, or can be after it."""
        body = list(statement.walk())[1:]
        return self.is_live_after(function, statement, False) or any(map(self.is_read_by, body))

    def is_named_by(self, statement: Statement) -> bool:
        """Whether the statement reads it itself, and not only through a function."""
        return self._with_readers(self.chain, set()).is_read_by(statement)

    @cached_property
    def is_pinned(self) -> bool:
        """Whether it can be read at times that the source does not show."""
        function = self.local_to
        if function:
            nested = (s for s in function.statements() if s.kind in ("def", "class"))
            inner = (Function("", s.name, s.blocks[0]) for s in nested if s.blocks)
            if any(self.text in f.words - f.locals for f in inner):
                return True
        elif any(_is_called_unnamed(name) for name in self.readers):
            return True
        for around in [function] if function else self.source.modules.values():
            for statement in around.statements(into_definitions=True):
                if any(self._is_reached_by(chain_of(pin)) for pin in statement.pins):
                    return True
                if len(self.chain) == 1 and _READ_ANY_NAME.intersection(statement.reads):
                    return True
        return False

    @property
    def readers(self) -> set[str]:
        """The names of the functions and classes whose call can read its present value."""
        if self._readers is None:
            self._readers = set()
            while not self.local_to and (new := self._new_readers(self._readers)):
                self._readers |= new
        return self._readers

    def _new_readers(self, known: set[str]) -> set[str]:
        words = known | {step.lstrip(".") for step in self.chain[-2:]}
        new = set()
        for function in self.source.functions:
            name = function.called_as
            is_shadowed = len(self.chain) == 1 and self.text in function.locals
            if name in known or not words & function.words or (is_shadowed and not known):
                continue
            # A function with a local of that name can reach the global only through others.
            seen_as = self._with_readers(("?",), known) if is_shadowed else self
            if _Walk(seen_as).live_before(function.body, False, _Exits()):
                new.add(name)
        return new

    def _with_readers(self, chain: Chain, readers: set[str]) -> Variable:
        variable = Variable(self.source, chain, self.local_to)
        variable._readers = readers
        return variable

    def _is_reached_by(self, read: Chain) -> bool:
        chain = self.chain
        if read == chain[: len(read)] or any(step.lstrip(".") in self.readers for step in read):
            return True
        if len(chain) == 1:  # another module reaches a global as an attribute
            return read[0] == chain[0] or (not self.local_to and f".{chain[0]}" in read)
        if chain[-1] in read:  # its owner may have other names
            return True
        container = chain[-2].lstrip(".")
        return chain[-1][0] != "." and any(
            step.lstrip(".") == container and after[0] != "["
            for step, after in zip(read, (*read[1:], "."), strict=True)
        )


def _is_called_unnamed(function: str) -> bool:
    return function.startswith("__") or function in ("forward", "backward")


class _Walk:
    """One backward pass over a function, which notes the liveness after the marked statement."""

    def __init__(
        self,
        variable: Variable,
        mark: Statement | None = None,
        mark_reads: bool = False,
        read_after: Statement | None = None,
    ) -> None:
        self._variable, self._mark, self._mark_reads = variable, mark, mark_reads
        self._read_after = read_after
        self.is_live_after_mark = False

    def live_before(self, block: Sequence[Statement], live: bool, exits: _Exits) -> bool:
        for statement in reversed(block):
            live |= exits.error or statement is self._read_after
            if statement is self._mark:
                self.is_live_after_mark |= live
                live |= self._mark_reads
            live = self._step(statement, live, exits) or self._variable.is_read_by(statement)
        return live

    def _step(self, statement: Statement, live: bool, exits: _Exits) -> bool:
        kind = statement.kind
        body, otherwise, final, *clauses = [*statement.blocks, (), (), ()]
        if kind in ("return", "break", "continue"):
            return exits.error or getattr(exits, f"on_{kind}", False)
        if kind == "jumps":
            return live or any(exits)
        if kind == "if":
            return self._branches([body, otherwise, *filter(None, clauses)], live, exits)
        if kind == "loop":
            return self._loop(statement, live, exits)
        if kind == "try":
            live = self.live_before(final, live, exits)
            exits = exits._replace(error=exits.error or self.live_before(final, False, exits))
            caught = self._branches([*filter(None, clauses)], live, exits)
            live = self.live_before(otherwise, live, exits)
            return self.live_before(body, live, exits._replace(error=exits.error or caught))
        if kind == "with":
            live = self.live_before(body, live, exits)
        return live and not (kind in _REBINDING and self._variable.is_bound_by(statement))

    def _branches(self, blocks: list[Sequence[Statement]], live: bool, exits: _Exits) -> bool:
        """Walks them all, since any may hold the mark."""
        return sum(self.live_before(block, live, exits) for block in blocks) > 0

    def _loop(self, loop: Statement, live_after: bool, exits: _Exits) -> bool:
        body, otherwise, *_ = [*loop.blocks, (), ()]

        def live_in_body(at_head: bool) -> bool:
            live = self.live_before(body, at_head, _Exits(exits.error, live_after, at_head))
            return live and not self._variable.is_bound_by(loop)

        at_head = self.live_before(otherwise, live_after, exits) or self._variable.is_read_by(loop)
        at_head = at_head or live_in_body(False)
        if at_head:
            live_in_body(True)
        return at_head
