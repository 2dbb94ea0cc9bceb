"""Pairs the lines of two runs, although the code has moved, lies elsewhere, or was edited."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Callable, Hashable
from difflib import SequenceMatcher
from itertools import product, takewhile

from memtrace._read.frames import Frame

_MAX_EDITED = 150  # the largest lines of each side that are searched for edits
_SIMILAR = 0.7
_TELLING_NAME = 10  # characters
_TARGET = re.compile(r"([\w.,\[\]]+)(?::[^=]+)?[-+*/]?=(?!=)|([\w.]+\.(?:append|extend|add))\(")
_CALLED = re.compile(r"(\w+)\(")


def pair_lines(before: dict[Frame, int], after: dict[Frame, int]) -> dict[Frame, Frame]:
    """For each line of `after` that has one, its line in `before`. The values are their bytes."""
    return _Matching(before, after).pairs


class _Matching:
    """Tries the surest evidence first. A line that has been paired takes no further part."""

    def __init__(self, before: dict[Frame, int], after: dict[Frame, int]) -> None:
        self._before, self._after = dict(before), dict(after)
        self._files = _pair_files({f.file for f in before}, {f.file for f in after})
        self._paired_files = set(self._files.values())
        self.pairs: dict[Frame, Frame] = {}
        self._pair_equal(lambda file, f: (file, f.function, _code(f)) if f.source else None)
        self._pair_equal(lambda file, f: (file, _code(f)) if f.source else None)
        self._pair_equal(lambda file, f: None if f.line else f.file)  # a Kokkos label
        self._pair_equal(lambda file, f: _code(f) or None)
        self._pair_edited()

    def _pair(self, old: Frame, new: Frame) -> None:
        if old in self._before and new in self._after:
            self.pairs[new] = old
            del self._before[old], self._after[new]

    def _pair_equal(self, key: Callable[[str, Frame], Hashable]) -> None:
        """Lines with the same key are paired in their order, or else by their size."""
        groups: dict[Hashable, tuple[list[Frame], list[Frame]]] = defaultdict(lambda: ([], []))
        for old in sorted(self._before, key=lambda frame: frame.line):
            groups[key(old.file, old)][0].append(old)
        for new in sorted(self._after, key=lambda frame: frame.line):
            groups[key(self._files.get(new.file, new.file), new)][1].append(new)
        groups.pop(None, None)
        for olds, news in groups.values():
            candidates = list(zip(olds, news, strict=False))
            if len(olds) != len(news) and len(olds) * len(news) <= _MAX_EDITED**2:
                candidates = sorted(product(olds, news), key=self._distance)
            for old, new in candidates:
                self._pair(old, new)

    def _distance(self, pair: tuple[Frame, Frame]) -> tuple[bool, int]:
        old, new = pair
        return self._before[old] != self._after[new], abs(old.line - new.line)

    def _pair_edited(self) -> None:
        olds, news = (
            sorted((frame for frame in side if frame.line), key=lambda f: -side[f])[:_MAX_EDITED]
            for side in (self._before, self._after)
        )
        scores = {}
        for new in news:
            moved_by = self._shift_above(new)
            for old in olds:
                is_renamed = new.file not in self._files and old.file not in self._paired_files
                if is_renamed or self._files.get(new.file) == old.file:
                    scores[old, new] = _likeness(old, new, new.line - old.line == moved_by)
        for old, new in sorted(scores, key=lambda p: (-scores[p], abs(p[0].line - p[1].line))):
            if scores[old, new]:
                self._pair(old, new)

    def _shift_above(self, new: Frame) -> int:
        """How far the nearest paired line above this one has moved."""
        above = (
            (paired.line, paired.line - old.line)
            for paired, old in self.pairs.items()
            if paired.file == new.file and paired.line < new.line
        )
        return max(above, default=(0, 0))[1]


def _pair_files(before: set[str], after: set[str]) -> dict[str, str]:
    """By the longest common end of their paths."""
    namesakes = defaultdict(list)
    for old in sorted(before):
        namesakes[old.rpartition("/")[2]].append(old)
    candidates = [(new, old) for new in sorted(after) for old in namesakes[new.rpartition("/")[2]]]
    candidates.sort(key=lambda pair: -_common_end(*pair))
    pairs: dict[str, str] = {}
    for new, old in candidates:
        if new not in pairs and old not in pairs.values():
            pairs[new] = old
    return pairs


def _common_end(one: str, other: str) -> int:
    parts = zip(one.split("/")[::-1], other.split("/")[::-1], strict=False)
    return len(list(takewhile(lambda pair: pair[0] == pair[1], parts)))


def _code(frame: Frame) -> str:
    return "".join(frame.source.partition("  #")[0].split())


def _likeness(old: Frame, new: Frame, is_in_place: bool) -> float:
    """0 unless one looks like an edit of the other."""
    if old.function and new.function and old.function != new.function and not is_in_place:
        return 0
    codes = _code(old), _code(new)
    first, second = (match and (match[1] or match[2]) for match in map(_TARGET.match, codes))
    calls = [set(_CALLED.findall(line.source)) for line in (old, new)]
    shared = max((len(n) for n in calls[0] | calls[1] if all(n in c for c in codes)), default=0)
    if first and second and first != second and not is_in_place and shared < _TELLING_NAME:
        return 0
    if all(calls) and not shared and not (first and first == second):
        return 0  # neither names a function that the other calls
    ratio = SequenceMatcher(None, *codes, autojunk=False).ratio() if all(codes) else 0
    evidence = 2 * bool(first and first == second) + (ratio >= _SIMILAR) + is_in_place
    # The long name of a function says most, since two steps may well assign one variable.
    evidence += 3 * (shared >= _TELLING_NAME)
    return evidence + ratio if evidence else 0
