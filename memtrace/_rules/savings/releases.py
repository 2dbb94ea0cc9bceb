"""Finds where the user's code can let go of a block after its last use, and by which names."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

from memtrace._format.outline import SUSPENDS, Statement
from memtrace._model.keepers import Keeper
from memtrace._model.liveness import Variable
from memtrace._model.source import MODULE, Chain, Function, Site, Source, chain_of
from memtrace._read.frames import Frame
from memtrace._rules.savings.containers import releasable_part


@dataclass
class Release:
    """After the statement `after`, the function of `site` lets go of the variables."""

    site: Site  # of the last use
    variables: list[Variable]
    after: Statement
    first: int  # the lines from this one to the end of `after` run between the use and the release
    callers: list[tuple[Variable, Site]] = field(default_factory=list)  # that hold the block too

    @property
    def runs_once(self) -> bool:
        """Whether it is at the top level of a module, and in no loop."""
        return self.site.function.name == MODULE and all(s.kind != "loop" for s in self._around)

    @property
    def _around(self) -> list[Statement]:
        return [s for s in self.site.enclosing if s is not self.after and self.after.last <= s.last]

    def may_find_unbound(self, variable: Variable) -> bool:
        """Whether another call, or another pass, could get there without assigning its name."""
        site, last, around = self.site, self.after.last, self._around
        name = variable.chain[0]
        if self.runs_once or not (name in site.function.locals or site.function.name == MODULE):
            return False
        variable = Variable(variable.source, (name,), None)
        blocks = [block for block, _ in site.path[: len(around) + 1]]
        passed = [s for block in blocks for s in block if s.last <= last]
        passed += [part for s in passed if s.kind == "with" and s.blocks for part in s.blocks[0]]
        return not any(
            map(variable.is_bound_by, [*around, *(s for s in passed if s.kind != "loop")])
        )


class Releases:
    """The ways to release a block, given its keepers and the stacks that last used and made it."""

    def __init__(
        self, source: Source, used: tuple[Frame, ...], made: tuple[Frame, ...], keepers: set[Keeper]
    ) -> None:
        self._source, self._used, self._made = source, used, made
        self._keepers = sorted(keepers, key=lambda k: ("*" not in k.path, len(k.path), k))
        self._sites = [source.site(frame) for frame in used]

    def __iter__(self) -> Iterator[Release]:
        """The outermost first: it is the simpler, and an inner one frees the block sooner."""
        for depth, site in reversed(list(enumerate(self._sites))):
            if site and (release := self._in_frame(depth, site)):
                yield release

    def _in_frame(self, depth: int, site: Site) -> Release | None:
        own: dict[str, Variable] = {}
        callers, aliases = [], []
        for keeper in self._keepers:
            chain = releasable_part(self._source, keeper.path)
            home = self._depth_of(keeper)
            if not chain or not chain[0].isidentifier():
                return None
            if len(chain) == 1 and keeper.function and home != depth:
                if home is None and not self._is_parameter(keeper, chain[0]):
                    return None
                if home is None or home < depth:  # that function has returned by then
                    continue
                if not (caller := self._passed_by(home, keeper, depth)):
                    return None
                callers.append(caller)
            elif variable := self._variable(depth, site, keeper, chain):
                own.setdefault(chain[-1] if chain[-1][0] == "." else variable.text, variable)
                if chain != variable.chain:
                    aliases.append(Variable(self._source, chain, None))
            elif len(chain) == 1 and home and (caller := self._passed_by(home, keeper, depth)):
                callers.append(caller)
            else:
                return None

        statement, is_birth = site.statement, site.frame in self._made
        variables = [
            variable
            for variable in own.values()
            if not variable.is_bound_by(statement)
            or statement.kind == "loop"
            or (is_birth and not variable.is_read_by(statement))
        ]
        # A use by some other name shows that the keepers are not all known.
        is_named = any(
            variable.is_read_by(around) or (around is statement and variable.is_bound_by(around))
            for variable in variables
            for around in site.enclosing
        )
        if not is_named or any(self._must_stay(variable, depth) for variable in variables):
            return None
        if any(a.is_pinned or is_needed_by_callers(a, self._sites[depth:]) for a in aliases):
            return None
        return _first_place(site, variables, callers)

    def _depth_of(self, keeper: Keeper) -> int | None:
        place = (keeper.file, keeper.function or MODULE)
        depths = (at for at, f in enumerate(self._used) if (f.file, f.function) == place)
        return next(depths, None)

    def _is_parameter(self, keeper: Keeper, name: str) -> bool:
        place = (keeper.file, keeper.function.rpartition(".")[2])
        return any(
            (f.file, f.name) == place and name in f.parameters for f in self._source.functions
        )

    def _variable(self, depth: int, site: Site, keeper: Keeper, chain: Chain) -> Variable | None:
        """The keeper as this frame can name it."""
        function, statement = site.function, site.statement
        chains = [chain_of(text) for text in (*statement.reads, *statement.binds)]
        is_global_here = not keeper.function and keeper.file == function.file
        if self._depth_of(keeper) == depth:
            is_local = len(chain) == 1 and chain[0] in function.locals
            return Variable(self._source, chain, function if is_local else None)
        is_mentioned = any(other[: len(chain)] == chain for other in chains)
        if is_global_here and is_mentioned and chain[0] not in function.locals:
            return Variable(self._source, chain, None)
        for other in chains if len(chain) > 1 else ():  # solver.work is self.work in a method
            if chain[-1] in other[1:] and other[0].isidentifier():
                return Variable(self._source, other[: other.index(chain[-1], 1) + 1], None)
        return None

    def _passed_by(self, depth: int, keeper: Keeper, callee: int) -> tuple[Variable, Site] | None:
        """A caller's variable, if the caller passes it on and has no more need of it."""
        # It can hand over an array or a list, but not an item of what it goes on holding.
        if all(_within(k) != _within(keeper) for k in self._keepers if self._depth_of(k) == callee):
            return None
        site, chain = self._sites[depth], chain_of(keeper.path)[:1]
        if not site or site.statement.blocks or chain[0] not in site.statement.reads:
            return None
        is_local = chain[0] in site.function.locals
        variable = Variable(self._source, chain, site.function if is_local else None)
        is_rebound = variable.is_bound_by(site.statement)
        is_needed = not is_rebound and variable.is_live_after(site.function, site.statement, True)
        return None if is_needed or self._must_stay(variable, depth) else (variable, site)

    def _must_stay(self, variable: Variable, depth: int) -> bool:
        callers = [] if variable.local_to else list(filter(None, self._sites[depth + 1 :]))
        return (
            variable.is_pinned
            or is_needed_by_callers(variable, self._sites[depth:])
            or any(variable.is_named_by(site.statement) for site in callers)
        )


def _within(keeper: Keeper) -> Chain:
    """The steps from its name to the block."""
    return chain_of(keeper.path)[1:]


def _first_place(
    site: Site, variables: list[Variable], callers: list[tuple[Variable, Site]]
) -> Release | None:
    """The first statement from the use on after which all are bound, and none is read again."""
    first = site.statement.first
    for statement in site.onwards():
        first = min(first, statement.first)
        if any(SUSPENDS in part.reads for part in statement.walk(False)):
            return None  # others would run first, and make their peak
        is_around = any(statement is around for around in site.enclosing)
        rebinds = any(v.is_bound_by(part) for v in variables for part in statement.walk(False))
        if statement.kind in ("return", "break", "continue", "jumps") or (
            rebinds and not is_around
        ):
            if is_around or statement.kind == "return" or rebinds:
                return None
            continue
        if all(
            not variable.is_live_after(site.function, statement, deletes=True)
            and _is_bound_before(variable, site.function, statement)
            for variable in variables
        ):
            release = Release(site, variables, statement, first, callers)
            # An unbound name can be set to None, but not an attribute or item of it.
            if not any(v.chain[1:] and release.may_find_unbound(v) for v in variables):
                return release
    return None


def _is_bound_before(variable: Variable, function: Function, statement: Statement) -> bool:
    if len(variable.chain) > 1 or not (variable.local_to or function.name == MODULE):
        return True
    earlier = (part for part in function.statements() if part.first <= statement.last)
    return any(map(variable.is_bound_by, earlier))


def is_needed_by_callers(variable: Variable, stack: Sequence[Site | None]) -> bool:
    """`stack` begins with the site that releases. None stands for a frame without an outline."""
    if variable.local_to or not stack[0] or stack[0].function.name == MODULE:
        return False
    return variable.is_needed_after(stack[1:]) or _by_any_call(variable, stack[0].function, set())


def _by_any_call(variable: Variable, function: Function, seen: set[Function]) -> bool:
    if function in seen or function.name == MODULE:
        return False
    seen.add(function)
    name = function.called_as
    mentions = variable.source.mentions.get(name, [])
    # What is passed as a value, or never named, is called by others as often as they like.
    is_counted = mentions and all(name in statement.calls for _, statement in mentions)
    return (name in variable.readers and not is_counted) or any(
        variable.is_needed_from(caller, statement) or _by_any_call(variable, caller, seen)
        for caller, statement in mentions
    )
