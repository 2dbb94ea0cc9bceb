"""Reads a .memspace_usage file. native/timeline.c parses its rows."""

from __future__ import annotations

import re

from memtrace._errors import MemtraceError
from memtrace._read.kokkos._parser import words_of
from memtrace._read.kokkos.rows import Rows
from memtrace._read.kokkos.text import Line
from memtrace._read.names import space_of

_SPACE_HEADER = re.compile(r'"?#[\s",;]*Space[\s",;]+(\w+)[\s",;]*', re.IGNORECASE)
_COLUMN_HEADER = re.compile(r'["#\s,;]*Time\s*\(s\)', re.IGNORECASE)
_ANOTHER_COLUMN = re.compile(r"\(|Size|High\W*Water", re.IGNORECASE)
_COLUMNS = ("times", "sizemb", "highwatermb", "highwaterprocessmb")  # their letters
_IN_ANY_ORDER = re.compile(f"(?:{'|'.join(_COLUMNS)}){{4,}}")


class UsageRows(Rows):
    """Each row becomes the allocation or free that leads to its size, in space 0."""

    of_events, expected = False, "four numbers"

    def _take_other(self, line: Line) -> None:
        if header := _SPACE_HEADER.fullmatch(line.text):
            if self.parser.rows or (self.in_table and self.spaces not in ([], [header[1]])):
                raise self.file.error(line, "a second timeline starts here; give each its own file")
            self.spaces = [header[1]]  # an earlier one was a title
        elif _names_columns(line):
            if _letters(line) != "".join(_COLUMNS) and line.ended:
                cause = "these are not the four columns of Kokkos, in their order"
                raise self.file.error(line, cause)
            self.has_header = True
        elif not line.is_comment and (self.in_table or looks_like_a_row(line)):
            if not line.ended and _is_cut(line):
                self._note_cut(line)
            else:
                self._take_row(line)

    def _finish(self) -> None:
        if not self.spaces:
            if not (space := space_of(self.file.path)):
                raise MemtraceError(
                    f"{self.file.path}: no '# Space NAME' line, and no space in the file's name"
                )
            self.spaces = [space]


def _names_columns(line: Line) -> bool:
    """A title may begin in the same way, but names no further column or unit."""
    start = _COLUMN_HEADER.match(line.text)
    in_order = start and _ANOTHER_COLUMN.search(line.text, start.end())
    return bool(in_order or _IN_ANY_ORDER.fullmatch(_letters(line)))


def _letters(line: Line) -> str:
    return re.sub(r"[\W_]", "", line.text).lower()


def is_header(line: Line) -> bool:
    return bool(_SPACE_HEADER.fullmatch(line.text)) or _names_columns(line)


def looks_like_a_row(line: Line) -> bool:
    words = words_of(line.text)
    return len(words) == 4 and all(re.fullmatch(r"[-+\d.,eE]+", word) for word in words)


def _is_cut(line: Line) -> bool:
    """A last line without a line end is whole if its last number has its decimal."""
    words = words_of(line.text)
    return len(words) < 4 or not re.search(r"[.,]\d", words[-1])
