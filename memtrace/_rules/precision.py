"""Double precision: the line where large float64 arrays first appear among float32 ones."""

from __future__ import annotations

import re
from collections.abc import Iterator

from memtrace._model.keepers import Description, array_of
from memtrace._model.lines import Lines
from memtrace._model.model import Model
from memtrace._model.usage import SpaceUsage
from memtrace._rules.finding import Finding
from memtrace._units import MIB, format_size

_DOUBLE = ("float64", "complex128")
_SINGLE = ("float32", "complex64", "float16", "bfloat16")
_ON_PURPOSE = re.compile(r"float64|complex128|double|\b[fc](8|16)\b|dtype=(float|complex)\b")


def findings(model: Model) -> Iterator[Finding]:
    """At most one for each space, from the dtypes that the heap scans saw."""
    return filter(None, (_first_double(space, model.lines) for space in model.spaces.values()))


def _first_double(space: SpaceUsage, lines: Lines) -> Finding | None:
    # Stacks are numbered in the order in which they first allocated.
    seen = sorted(space.described.values(), key=lambda pair: pair[0].stack)
    min_size = max(space.peak // 20, MIB)
    doubles = [(about, size) for about, size in seen if about.dtype in _DOUBLE and size >= min_size]
    if not doubles:
        return None
    double, size = doubles[0]
    line = lines.stacks[double.stack].line

    def is_operand(about: Description) -> bool:
        names = re.findall(r"\w+", about.path) if about.path else []
        return bool(names) and names[-1] in re.findall(r"\w+", line.source)

    def with_dtype(about: Description) -> str:
        place = lines.stacks[about.stack].line.place
        return f"{about.path or 'the array'} from {place} is {about.dtype}"

    earlier = [(about, other) for about, other in seen if about.stack < double.stack]
    singles = [about for about, other in earlier if about.dtype in _SINGLE and other >= size / 8]
    if not singles or not line.line or _ON_PURPOSE.search(line.source):
        return None
    single = next(filter(is_operand, singles), singles[-1])
    causes = [about for about, _ in earlier if about.dtype in _DOUBLE and is_operand(about)]
    condition = "single precision is accurate enough"
    text = (
        f"Double precision: {line.place} makes a {array_of(double.shape, double.dtype)} array of"
        f" {format_size(size)}, although {with_dtype(single)}."
        + (f" Its operand {with_dtype(causes[0])}." if causes else "")
        + f" If {condition}, it would take half."
    )
    return Finding("precision", space.name, line, size // 2, text, condition)
