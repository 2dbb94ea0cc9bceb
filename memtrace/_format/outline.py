"""The outline of a source file, which explain traces carry in their `outline` notes."""

from __future__ import annotations

import ast
import hashlib
from collections.abc import Iterator, Sequence
from typing import NamedTuple

SUSPENDS = "yield"  # among the reads of a statement that yields or awaits
UNNAMED = "?"  # among the callees: an import, or a call of something that is no chain
SETS_ITEM = ".__setitem__"  # among the callees, after the `x` of `x[i] = ...` or `del x[i]`
DICT_DISPLAY = "{}"  # the name of a statement that assigns or returns one, or a dict comprehension
IMPORTS_CUPY = "cupy as "  # starts the name of such an import, and the alias follows


def digest_of(source: bytes) -> str:
    """Tells whether a file is still the one that was outlined."""
    return hashlib.sha256(source).hexdigest()[:16]


def is_name_like(key: str) -> bool:
    """Whether a string key may stand in a trace. Any other could be a value of the program's."""
    return key.isidentifier() and len(key) <= 32


def chain_text(node: ast.AST) -> str | None:
    """Such as raw, self.work or stages['raw']. It starts with a dot after any other expression."""
    if isinstance(node, ast.Name):
        return node.id
    if isinstance(node, ast.Attribute):
        return f"{chain_text(node.value) or ''}.{node.attr}"
    if isinstance(node, ast.Subscript) and isinstance(node.slice, ast.Constant):
        key, owner = node.slice.value, chain_text(node.value)
        if owner and isinstance(key, str) and is_name_like(key):
            return f"{owner}[{key!r}]"
    return None


class Statement(NamedTuple):
    """A statement without its values. A chain is a name with attributes and name-like keys."""

    kind: str  # docs/reference/trace.md lists them
    first: int  # its lines
    last: int
    reads: Sequence[str] = ()  # chains; those of a compound statement are its header's
    binds: Sequence[str] = ()
    pins: Sequence[str] = ()  # those that a lambda can read later, or whose address may be taken
    blocks: Sequence[Sequence[Statement]] = ()  # body, else, finally, and each handler or case
    name: str = ""  # of a function or class, or the chain that an assignment calls
    calls: Sequence[str] = ()  # the names of the functions that it calls at most once
    callees: Sequence[str] | None = None  # the chains that it calls; older outlines lack them

    def walk(self, into_definitions: bool = True) -> Iterator[Statement]:
        """This statement and all inside it."""
        yield self
        if into_definitions or self.kind not in ("def", "class"):
            for block in self.blocks:
                for statement in block:
                    yield from statement.walk(into_definitions)
