"""Makes outlines of the user's source files: each statement, and the names it reads and binds.

Advice such as `del raw` must be valid where it is inserted, but a trace is often read on a machine
that lacks the source. So the trace carries an outline, which holds none of the program's values.
docs/reference/trace.md describes it.
A "chain" is a name with its attributes and keys, such as `self.work`.
"""

from __future__ import annotations

import ast
import json
import linecache
import os
import re
import warnings
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import suppress

from memtrace._format.outline import (
    DICT_DISPLAY,
    SETS_ITEM,
    SUSPENDS,
    UNNAMED,
    Statement,
    chain_text,
)
from memtrace._record import _core

_MAX_SOURCE_BYTES = 500_000
_MAX_OUTLINE_BYTES = 1_000_000
_LIBRARY_FOLDERS = ("/site-packages/", "/dist-packages/", os.path.dirname(os.__file__) + "/")
_TAKES_ADDRESS = re.compile(r"\.(ptr|data_ptr|device_\w*pointer|__cuda_array_interface__)\b")
_CHAIN_FIELDS = ("reads", "binds", "pins")
_CONSUMES_GENERATOR = ("sum", "min", "max", "any", "all", "list", "tuple")
_KINDS: dict[type, str] = {
    **dict.fromkeys((ast.Assign, ast.AnnAssign), "assign"),
    **dict.fromkeys((ast.Return, ast.Raise), "return"),
    **dict.fromkeys((ast.Global, ast.Nonlocal), "global"),
    **dict.fromkeys((ast.For, ast.AsyncFor, ast.While), "loop"),
    **dict.fromkeys((ast.If, ast.Match), "if"),
    **dict.fromkeys((ast.With, ast.AsyncWith), "with"),
    **dict.fromkeys((ast.Try, ast.TryStar), "try"),
    **dict.fromkeys((ast.FunctionDef, ast.AsyncFunctionDef), "def"),
    ast.AugAssign: "update",
    ast.ClassDef: "class",
    ast.Delete: "del",
    ast.Break: "break",
    ast.Continue: "continue",
}


def outlines_of(files: list[str], started: float) -> Iterator[str]:
    """Yields the name and outline, as JSON, of each user file unchanged since `started`."""
    for file in sorted(files):
        if any(folder in file for folder in _LIBRARY_FOLDERS):
            continue
        with suppress(OSError, SyntaxError, ValueError, RecursionError):
            outline = json.dumps(
                [file, outline_of(_read_source(file, started))], separators=(",", ":")
            )
            if len(outline) <= _MAX_OUTLINE_BYTES:
                yield outline


def outline_of(source: str | bytes) -> list[Statement]:
    """Parses source code, and returns its top-level statements."""
    with warnings.catch_warnings(action="ignore"):
        return _block(ast.parse(source).body)


def _read_source(file: str, started: float) -> str | bytes:
    """Returns a file's source, or nothing if it is too large or has changed during the run."""
    if not os.path.isfile(file):  # it may be a notebook's cell
        return "".join(linecache.getlines(file)) if file in linecache.cache else ""
    status = os.stat(file)
    if status.st_size > _MAX_SOURCE_BYTES or status.st_mtime > started:
        return ""
    return _core.read_source(os.fsencode(file))


def _block(nodes: Iterable[ast.stmt]) -> list[Statement]:
    """Outlines a body. Statements on one line are merged, since no line fits between them."""
    block: list[Statement] = []
    for statement in map(_statement, nodes):
        shares_line = block and block[-1].last == statement.first
        block.append(_merged([block.pop(), statement]) if shares_line else statement)
    return block


def _merged(statements: list[Statement]) -> Statement:
    """Merges statements, and all those nested in them, into one without a body."""
    parts = [part for statement in statements for part in statement.walk()]
    jumps = any(part.kind in ("return", "break", "continue") for part in parts)
    reads, binds, pins = (sorted({c for p in parts for c in getattr(p, f)}) for f in _CHAIN_FIELDS)
    first, last = statements[0].first, statements[-1].last
    callees = {callee for part in parts for callee in part.callees or ()}
    callees.update(UNNAMED for part in parts if part.kind == "with")
    kind = "jumps" if jumps else "line"
    return Statement(kind, first, last, reads, binds, pins, callees=sorted(callees))


def _statement(node: ast.stmt) -> Statement:
    """Outlines one statement, with the bodies nested in it."""
    kind, names = _KINDS.get(type(node), "other"), _ChainCollector()
    names.visit_fields(node)
    clauses = getattr(node, "handlers", getattr(node, "cases", []))
    bodies = [getattr(node, field, []) for field in ("body", "orelse", "finalbody")]
    bodies += [clause.body for clause in clauses]
    blocks = [_block(body) for body in bodies] if any(bodies) else []
    name = ""
    if isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef | ast.ClassDef):
        parameters, names.binds, name = sorted(names.binds), {node.name}, node.name
        if isinstance(node, ast.ClassDef):
            names.pins |= _frozen_fields(node)
        blocks = [[Statement("parameters", 0, 0, [], parameters), *blocks[0]]]
    elif isinstance(node, ast.AnnAssign) and node.value is None:
        names.binds = set()
    elif isinstance(node, ast.Assign | ast.AnnAssign | ast.Return):
        if isinstance(node.value, ast.Call):
            name = chain_text(node.value.func) or ""
        elif isinstance(node.value, ast.Dict | ast.DictComp):
            name = DICT_DISPLAY

    inner = [part for block in blocks for statement in block for part in statement.walk()]
    # An array whose address is taken may be used through that address at any later time.
    looped = [*names.reads, *(read for part in inner if kind == "loop" for read in part.reads)]
    if any(map(_TAKES_ADDRESS.search, looped)):
        names.pins |= names.reads
    reads, binds, pins = (sorted(getattr(names, field)) for field in _CHAIN_FIELDS)
    once = [call for call, count in Counter(names.calls).items() if count == 1 and kind != "loop"]
    lines = node.lineno, node.end_lineno or 0
    statement = Statement(
        kind, *lines, reads, binds, pins, blocks, name, once, sorted(names.callees)
    )
    starts_on_header = bodies[0] and bodies[0][0].lineno == node.lineno
    return _merged([statement]) if starts_on_header and not name else statement


def _frozen_fields(node: ast.ClassDef) -> set[str]:
    """The fields of a frozen dataclass or a named tuple, which advice must not delete."""
    header = " ".join(map(ast.unparse, [*node.decorator_list, *node.bases]))
    fields = (chain_text(part.target) for part in node.body if isinstance(part, ast.AnnAssign))
    return {f".{field}" for field in fields} if re.search("frozen|NamedTuple", header) else set()


class _ChainCollector(ast.NodeVisitor):
    """Collects the chains of one statement, without those of the statements nested in it."""

    def __init__(self) -> None:
        self.reads: set[str] = set()
        self.binds: set[str] = set()
        self.pins: set[str] = set()
        self.calls: list[str] = []
        self.callees: set[str] = set()

    def visit_fields(self, node: ast.AST) -> None:
        """Records a node's own effects, and visits its children except nested statements."""
        if isinstance(node, ast.Global | ast.Nonlocal):
            self.binds.update(node.names)
        elif isinstance(node, ast.Import):
            self.callees.add(UNNAMED)
        elif isinstance(node, ast.ImportFrom):
            self.callees.add(UNNAMED)
            self.reads.update(f".{alias.name}" for alias in node.names)
        elif isinstance(node, ast.Yield | ast.YieldFrom | ast.Await):
            self.reads.add(SUSPENDS)
        elif isinstance(node, ast.Call):
            self.calls.append((chain_text(node.func) or "").rpartition(".")[2])
            self.callees.add(chain_text(node.func) or UNNAMED)
        for child in ast.iter_child_nodes(node):
            if isinstance(node, ast.AugAssign) and child is node.target:
                self.visit_chain(child, self.reads)
                self.visit_chain(child)
            elif isinstance(child, ast.GeneratorExp) and isinstance(node, ast.Call):
                is_consumed = chain_text(node.func) in _CONSUMES_GENERATOR
                self.visit_nested_scope(child, is_deferred=not is_consumed)
            elif not isinstance(child, ast.stmt):
                self.visit(child)

    def visit_chain(self, node: ast.AST, into: set[str] | None = None) -> None:
        """Records a name, attribute or subscript as read or bound, or in `into` if given."""
        chain = chain_text(node)
        if chain is None:
            if isinstance(node, ast.Subscript) and not isinstance(node.ctx, ast.Load):
                owner = node.value
                while isinstance(owner, ast.Subscript) and not chain_text(owner):
                    owner = owner.value
                self.callees.add((chain_text(owner) or "") + SETS_ITEM)
            self.visit_fields(node)
            return
        is_read = isinstance(getattr(node, "ctx", None), ast.Load)
        (into if into is not None else self.reads if is_read else self.binds).add(chain)
        while isinstance(node, ast.Attribute | ast.Subscript) and chain_text(node):
            node = node.value
        if not isinstance(node, ast.Name):
            self.visit(node)

    def visit_nested_scope(self, node: ast.AST, is_deferred: bool = False) -> None:
        """Visits a comprehension or lambda. A deferred one may read its names at any later time."""
        inner = _ChainCollector()
        inner.visit_fields(node)
        self.reads |= inner.reads
        self.callees |= inner.callees
        self.calls += 2 * inner.calls  # so that none of them counts as called once
        self.pins |= inner.pins | (inner.reads if is_deferred else set())

    def visit_deferred(self, node: ast.AST) -> None:
        """Visits a lambda or a generator expression."""
        self.visit_nested_scope(node, is_deferred=True)

    def visit_arg(self, node: ast.arg) -> None:
        """Records a parameter as bound."""
        self.binds.add(node.arg)

    generic_visit = visit_fields
    visit_Name = visit_Attribute = visit_Subscript = visit_chain
    visit_ListComp = visit_SetComp = visit_DictComp = visit_nested_scope
    visit_Lambda = visit_GeneratorExp = visit_deferred
