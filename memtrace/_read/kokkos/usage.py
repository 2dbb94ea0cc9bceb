"""Reads a .memspace_usage file."""

from __future__ import annotations

import re
from array import array
from dataclasses import dataclass

import numpy as np

from memtrace._errors import MemtraceError
from memtrace._read.events import Integers
from memtrace._read.kokkos.text import Line, TextFile
from memtrace._read.names import space_of
from memtrace._units import MIB

_SPACE_HEADER = re.compile(r'"?#[\s",;]*Space[\s",;]+(\w+)[\s",;]*', re.IGNORECASE)
_COLUMN_HEADER = re.compile(r'["#\s,;]*Time\s*\(s\)', re.IGNORECASE)
_ANOTHER_COLUMN = re.compile(r"\(|Size|High\W*Water", re.IGNORECASE)
_COLUMNS = "time(s)size(mb)highwater(mb)highwater-process(mb)"
_ROUNDING = 0.051


@dataclass
class Usage:
    space: str
    time: Integers
    size: Integers
    rss: Integers

    def agrees_with(self, sizes: Integers) -> bool:
        """Whether its rows are the first of these exact sizes."""
        return bool(np.all(np.abs(self.size - sizes[: len(self.size)]) <= _ROUNDING * MIB))


def read_usage(file: TextFile) -> Usage:
    space, in_table, values = None, False, array("d")
    previous, high_water = [0.0] * 4, 0.0
    for line in file.lines():
        if header := _SPACE_HEADER.fullmatch(line.text):
            if values or (in_table and space not in (None, header[1])):
                raise file.error(line, "a second timeline starts here; give each its own file")
            space = header[1]  # an earlier one was a title
        elif _names_columns(line):
            if re.sub(r'[\s"#,;]', "", line.text).lower() != _COLUMNS and line.ended:
                raise file.error(line, "these are not the four columns of Kokkos, in their order")
            in_table = True
        elif not line.text.startswith("#") and (in_table or looks_like_a_row(line)):
            in_table = True
            if not line.ended and _is_cut(line):
                file.note_cut(line)
                break
            row = _row(file, line)
            high_water = max(high_water, row[1])
            if row[0] < previous[0]:
                raise file.error(line, "time runs backwards; the rows are out of order")
            if abs(row[2] - high_water) > _ROUNDING:
                raise file.error(line, "HighWater is not the largest Size so far; rows are missing")
            values.extend(previous := row)

    space = space or space_of(file.path)
    if not space:
        raise MemtraceError(f"{file.path}: no '# Space NAME' line, and no space in the file's name")
    time, size, _, rss = np.array(values).reshape(-1, 4).T
    return Usage(space, *(np.rint(c).astype(np.int64) for c in (time * 1e9, size * MIB, rss * MIB)))


def _words(line: Line) -> list[str]:
    text = line.text
    if '"' in text:
        return [quoted or bare for quoted, bare in re.findall(r'"([^"]*)"|([^\s",;]+)', text)]
    words = text.replace(";", " ").split()
    if len(words) == 1 or any(word.endswith(",") for word in words):
        return text.replace(",", " ").split()
    return words


def _names_columns(line: Line) -> bool:
    """A title may begin in the same way, but names no further column or unit."""
    start = _COLUMN_HEADER.match(line.text)
    return bool(start and _ANOTHER_COLUMN.search(line.text, start.end()))


def is_header(line: Line) -> bool:
    return bool(_SPACE_HEADER.fullmatch(line.text)) or _names_columns(line)


def looks_like_a_row(line: Line) -> bool:
    words = _words(line)
    return len(words) == 4 and all(re.fullmatch(r"[-+\d.,eE]+", word) for word in words)


def _is_cut(line: Line) -> bool:
    """A last line without a line end is whole if its last number has its decimal."""
    words = _words(line)
    return len(words) < 4 or not re.search(r"[.,]\d", words[-1])


def _row(file: TextFile, line: Line) -> list[float]:
    words = _words(line)
    if len(words) != 4:
        raise file.error(line, f"expected four numbers, found {line.text[:80]!r}")
    return [file.number(line, word) for word in words]
