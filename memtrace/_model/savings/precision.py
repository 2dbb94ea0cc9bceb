"""Where large double-precision arrays first appear among single-precision ones."""

from __future__ import annotations

import re

from memtrace._model.keepers import Description, array_of
from memtrace._model.lines import Lines
from memtrace._units import MIB

_DOUBLE = ("float64", "complex128")
_SINGLE = ("float32", "complex64", "float16", "bfloat16")
_ON_PURPOSE = re.compile(r"float64|complex128|double|\b[fc](8|16)\b|dtype=(float|complex)\b")


def question_on(seen: list[tuple[Description, int]], lines: Lines, peak: int) -> str | None:
    """`seen` has each description with the size of its blocks. Stacks are numbered as they came."""
    seen = sorted(seen, key=lambda pair: pair[0].stack)
    least = max(peak // 20, MIB)
    doubles = [pair for pair in seen if pair[0].dtype in _DOUBLE and pair[1] >= least]
    if not doubles:
        return None
    double, size = doubles[0]
    earlier = [(about, size) for about, size in seen if about.stack < double.stack]
    singles = [about for about, other in earlier if about.dtype in _SINGLE and other >= size / 8]
    line = lines.stacks[double.stack].line
    if not singles or not line.line or _ON_PURPOSE.search(line.source):
        return None

    def named(about: Description) -> str:
        place = lines.stacks[about.stack].line.place
        return f"{about.path} ({place})" if about.path else place

    def is_operand(about: Description) -> bool:
        names = re.findall(r"\w+", about.path) if about.path else []
        return bool(names) and names[-1] in re.findall(r"\w+", line.source)

    single = next(filter(is_operand, singles), singles[-1])
    causes = [about for about, _ in earlier if about.dtype in _DOUBLE and is_operand(about)]
    because = f", since {named(causes[0])} is {causes[0].dtype}" if causes else ""
    return (
        f"Is double precision meant at {line.place}? {named(single)} is {single.dtype}, but this"
        f" line makes {array_of(double.shape, double.dtype)}{because}."
        " Single precision would halve it."
    )
