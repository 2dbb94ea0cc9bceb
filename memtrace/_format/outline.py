"""The outline of a source file, which explain traces carry in their `outline` notes."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import NamedTuple

SUSPENDS = "yield"  # among the reads of a statement that yields or awaits


class Statement(NamedTuple):
    """A statement without its values. A chain is a name with attributes and short keys after it."""

    kind: str  # docs/trace.md lists them
    first: int  # its lines
    last: int
    reads: Sequence[str] = ()  # chains; those of a compound statement are its header's
    binds: Sequence[str] = ()
    pins: Sequence[str] = ()  # those that a lambda can read later, or whose address may be taken
    blocks: Sequence[Sequence[Statement]] = ()  # body, else, finally, and each handler or case
    name: str = ""  # of a function or class, or the chain that an assignment calls
    calls: Sequence[str] = ()  # the names of the functions that it calls at most once

    def walk(self, into_definitions: bool = True) -> Iterator[Statement]:
        """This statement and all inside it."""
        yield self
        if into_definitions or self.kind not in ("def", "class"):
            for block in self.blocks:
                for statement in block:
                    yield from statement.walk(into_definitions)
