"""Double precision in single-precision work, followed back to the expression that brought it in.

The stacks that make double-precision arrays are the nodes of a graph, whose edges lead to their
double-precision operands. A stack that makes one from no such operand is a source.
"""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field

import numpy as np

from memtrace._model.keepers import Description, array_of
from memtrace._model.lines import Lines
from memtrace._model.operations import Array
from memtrace._model.replay import Change
from memtrace._model.usage import SpaceUsage
from memtrace._read.frames import Frame
from memtrace._rules.finding import Finding
from memtrace._rules.savings.context import Context, Proposal
from memtrace._units import MIB, format_size, listed, shortened

_DOUBLE = ("float64", "complex128")
_SINGLE = ("float32", "complex64", "float16", "bfloat16")
_ON_PURPOSE = re.compile(
    r"float64|complex128|double|['\"][fc](8|16)\b|(dtype=|astype\()(float|complex)\b"
)
_TAKES_DTYPE = re.compile(r"_like\(|\.dtype\b")
_CONDITION = "single precision is accurate enough"
_MAX_SOURCES = 3


@dataclass
class _Graph:
    """By stack."""

    lines: Lines
    sources: dict[int, Array] = field(default_factory=dict)  # with an array that each made
    operands: dict[int, set[int]] = field(default_factory=lambda: defaultdict(set))
    meet_single: set[int] = field(default_factory=set)  # whose arrays are used with a large one

    def causes(self, large: set[int]) -> Iterator[tuple[list[int], list[int]]]:
        """The sources of each of these stacks, with all stacks that have no other sources."""
        origins: dict[int, set[int]] = defaultdict(set)
        users = defaultdict(list)
        for stack, operands in self.operands.items():
            for operand in operands:
                users[operand].append(stack)
        first_of: dict[tuple[Frame, str], int] = {}  # one edit mends an expression for all callers
        for source in sorted(self.sources):
            line, pending = self.line(source), [source]
            origin = first_of.setdefault((line, line.expression), source)
            while pending:
                if origin not in origins[stack := pending.pop()]:
                    origins[stack].add(origin)
                    pending += users[stack]
        for cause in sorted({tuple(sorted(origins[stack])) for stack in large & origins.keys()}):
            stacks = [stack for stack, own in origins.items() if own <= set(cause)]
            lines = [self.line(source) for source in cause]
            is_meant = any(_ON_PURPOSE.search(line.expression or line.source) for line in lines)
            if len(cause) <= _MAX_SOURCES and not is_meant and self.meet_single & set(stacks):
                yield list(cause), stacks

    def line(self, stack: int) -> Frame:
        """The innermost line of a stack that is not an array library's."""
        whole = self.lines.stacks[stack]
        return (whole.within_package() or whole).line

    def finding(self, space: str, sources: list[int], size: int) -> Finding:
        """`size` is what the doubles from these sources hold at the peak."""
        lines = [self.line(source) for source in sources]
        named = [
            f"`{shortened(line.expression or line.source)}` at {line.place}"
            f" ({'a 0-d ' + str(array.dtype) if array.shape == () else array_of(*array)})"
            for line, array in zip(lines, (self.sources[source] for source in sources), strict=True)
        ]
        packages = sorted({line.package for line in lines} - {""})
        text = (
            f"{listed(named)} bring{'s' * (len(named) == 1)} double precision into"
            f" single-precision work, and {format_size(size)} follows from it: make"
            f" {'them' if named[1:] else 'it'} single, if {_CONDITION}"
            + f" (for the maintainers of {listed(packages)} to change)"
            * bool(packages)
        )
        return Finding("precision", space, lines[0], size // 2, text, _CONDITION)


def proposals(context: Context) -> Iterator[Proposal]:
    """One for each set of sources that large arrays come from."""
    replay, stacks = context.replay, context.blocks["stack"]
    is_double, is_large = context.arrays.of_dtype(*_DOUBLE), replay.size >= context.min_gain
    if not (is_double & is_large).any():
        return
    is_cast = np.zeros(len(stacks), bool)
    if context.followed.any():
        graph, is_cast = _from_kernels(context, is_double)
    else:
        graph = _from_names(context.space, context.lines)
    for sources, mended in graph.causes(set(stacks[is_double & is_large].tolist())):
        blocks = np.flatnonzero(is_double & np.isin(stacks, mended))
        lives = blocks, replay.start[blocks], replay.end[blocks]
        size = replay.most_freed_by(Change(*lives, scale=0))
        change = Change(*lives, scale=np.where(is_cast[blocks], 0, 0.5))
        yield Proposal(change, graph.finding(context.space.name, sources, size))


def unpriced(space: SpaceUsage, lines: Lines) -> Iterator[Finding]:
    """Without --explain: at most one, for what the scan at exit or at a failure saw."""
    kept = [k for k in space.kept_last if k.dtype in _DOUBLE]
    large = {stack for k in kept if k.bytes >= max(space.peak // 20, MIB) for stack in k.stacks}
    graph = _from_names(space, lines) if large else _Graph(lines)
    found = [
        graph.finding(space.name, sources, sum(k.bytes for k in kept if k.stacks & set(stacks)))
        for sources, stacks in graph.causes(large)
    ]
    for finding in sorted(found, key=lambda finding: -finding.bytes)[:1]:
        text = f"{finding.text}."
        yield Finding(finding.code, space.name, finding.line, finding.bytes, text, _CONDITION)


def _from_kernels(context: Context, is_double: np.ndarray) -> tuple[_Graph, np.ndarray]:
    """The graph, and which blocks are a library's casts of a single-precision operand."""
    blocks, (block, other, time, call) = context.blocks, context.pairs
    graph, stacks, size = _Graph(context.lines), blocks["stack"], context.replay.size
    is_single = context.arrays.of_dtype(*_SINGLE)
    is_first = time == blocks["first_use"][block]
    is_pair = is_double[block] & is_double[other] & (blocks["first_use"][other] < time)
    has_operand = np.zeros(len(blocks), bool)
    has_operand[block[is_pair & is_first]] = True

    # A block that is filled first takes its dtype from one that it meets later, if the same library
    # call made it, or if its expression asks for another array's dtype.
    lines = [stack.line for stack in context.lines.stacks]
    numbers: dict[tuple[Frame, str], int] = {}
    expression = np.array([numbers.setdefault((f, f.expression), len(numbers)) for f in lines])
    takes_dtype = np.array([bool(_TAKES_DTYPE.search(line.expression)) for line in lines])
    is_inner = expression[call] == expression[stacks[block]]
    follows = (
        is_pair & ~has_operand[block] & (other < block) & (is_inner | takes_dtype[stacks[block]])
    )
    has_operand[block[follows]] = True

    edges = is_pair & is_first | follows
    for key in np.unique(
        stacks[block[edges]].astype(np.int64) << 32 | stacks[other[edges]]
    ).tolist():
        graph.operands[key >> 32].add(key & 0xFFFFFFFF)
    sources = np.flatnonzero(is_double & ~has_operand)
    for source in sources[np.unique(stacks[sources], return_index=True)[1]].tolist():
        graph.sources[int(stacks[source])] = context.arrays[source]
    meets = is_double[block] & is_single[other] & (size[other] >= context.min_gain // 4)
    graph.meet_single = set(np.unique(stacks[block[meets]]).tolist())
    is_cast = np.zeros(len(blocks), bool)
    is_cast[np.intersect1d(block[meets & is_first], block[follows & is_inner])] = True
    return graph, is_cast


def _from_names(space: SpaceUsage, lines: Lines) -> _Graph:
    """Where no kernel was seen, an expression's operands are the arrays and parts that it names."""
    graph = _Graph(lines)
    seen = [pair for pair in space.described.values() if 0 < pair[0].stack < len(lines.stacks)]
    by_name: dict[str, list[tuple[Description, int]]] = defaultdict(list)
    by_line: dict[Frame, list[tuple[Description, int]]] = defaultdict(list)
    for about, size in seen:
        by_line[graph.line(about.stack)].append((about, size))
        for name in {re.findall(r"\w+", f"_ {keeper.path}")[-1] for keeper in about.keepers}:
            by_name[name].append((about, size))
    for stack, (made, size) in {a.stack: (a, n) for a, n in seen if a.dtype in _DOUBLE}.items():
        line = graph.line(stack)
        text = line.expression or line.source
        operands = [pair for name in re.findall(r"\w+", text) for pair in by_name.get(name, ())]
        operands += [p for p in by_line[line] if graph.line(p[0].stack).expression in text]
        # Stacks are numbered in the order in which they first allocated.
        operands = [(about, other) for about, other in operands if about.stack < stack]
        graph.operands[stack] = {about.stack for about, _ in operands if about.dtype in _DOUBLE}
        if not graph.operands[stack]:
            graph.sources[stack] = Array(made.shape, made.dtype)
        if any(about.dtype in _SINGLE and 8 * other >= size for about, other in operands):
            graph.meet_single.add(stack)
    return graph
