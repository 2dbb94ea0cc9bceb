"""Parses a .memspace_usage file, whose rows are time, size, its maximum so far, and max RSS."""

from __future__ import annotations

import re
from collections.abc import Sequence

import numpy as np

from memtrace._errors import MemtraceError
from memtrace._format.layout import Kind
from memtrace._read.kokkos.parser import OUT_OF_ORDER, Columns, Parser, in_range, scaled
from memtrace._read.kokkos.records import KIND, LEVEL, RSS, SIZE, TIME, Records, new_records
from memtrace._read.kokkos.text import TextFile, TextLine
from memtrace._read.names import space_of
from memtrace._units import MIB

ROUNDING = 0.051  # MiB: how far a size with 1 decimal may be off
TENTH = 10**8  # of a second, in nanoseconds

_SPACE_HEADER = re.compile(r'"?#[\s",;]*Space[\s",;]+(\w+)[\s",;]*', re.IGNORECASE)
_COLUMN_HEADER = re.compile(r'["#\s,;]*Time\s*\(s\)', re.IGNORECASE)
_ANOTHER_COLUMN = re.compile(r"\(|Size|High\W*Water", re.IGNORECASE)
_COLUMNS = ("times", "sizemb", "highwatermb", "highwaterprocessmb")  # their letters
_IN_ANY_ORDER = re.compile(f"(?:{'|'.join(_COLUMNS)}){{4,}}")
_WORD = re.compile(r"[^\s;]+", re.ASCII)
_CELL = re.compile(r'"([^"]*)"|([^\s;,"]+)', re.ASCII)


class UsageParser(Parser):
    """Each row becomes the allocation or free that leads to its size, in space 0."""

    def __init__(self, file: TextFile) -> None:
        super().__init__(file)
        self._first_time = self._time = self._level = 0
        self._high_water = 0.0

    def _split_plain_rows(self, text: str) -> Columns:
        if self._decimal_mark == "." and not any(separator in text for separator in " \t;"):
            text = text.replace(",", " ")  # comma-separated values
        text = self._with_decimal_points(text.replace(";", " "))
        is_plain = not text.encode().translate(None, b"0123456789.eE+- \t\n")
        if (
            not is_plain
            or text.isspace()
            or (self._decimal_mark == "," and re.search(r"\.\s", text))
        ):
            raise ValueError
        lines = text.split("\n")[:-1]
        numbers = np.loadtxt(lines, comments=None, ndmin=2)
        if numbers.shape != (len(lines), 4):
            raise ValueError
        return list(in_range(numbers).T)

    def _split_row(self, text: str) -> Sequence[float]:
        if len(words := _words(text)) != 4:
            raise ValueError(f"expected four numbers, found {text[:80]!r}")
        return self._numbers(words)

    def _should_be_a_row(self, line: TextLine) -> bool:
        if header := _SPACE_HEADER.fullmatch(line.text):
            if self.row_count or (self._in_table and self.spaces not in ([], [header[1]])):
                cause = "a second timeline starts here; give each its own file"
                raise self.file.error(line.number, cause)
            self.spaces = [header[1]]  # an earlier one was a title
        elif _names_columns(line):
            if _letters(line) != "".join(_COLUMNS) and line.ended:
                cause = "these are not the four columns of Kokkos, in their order"
                raise self.file.error(line.number, cause)
            self._has_header = True
        elif not line.is_comment and (self._in_table or looks_like_a_row(line)):
            if line.ended or not _is_cut(line):
                return True
            self._note_cut(line)
        return False

    def _to_records(self, columns: Columns, line_numbers: Sequence[int]) -> Records:
        seconds, size, high_water, rss = map(np.asarray, columns)
        time, level = scaled(seconds, 1e9), scaled(size, MIB)
        earlier_rows = self.row_count - len(time)
        if not earlier_rows:
            self._first_time = time[0]
        is_backwards = np.diff(time, prepend=self._time) < 0
        if earlier_rows <= 1 < self.row_count and self._may_be_rounded(time[1 - earlier_rows]):
            is_backwards[1 - earlier_rows] = False
        largest = np.maximum(np.maximum.accumulate(size), self._high_water)
        for row in np.flatnonzero(
            is_backwards | (np.abs(high_water - largest) > ROUNDING)
        ).tolist():
            cause = "HighWater is not the largest Size so far; rows are missing"
            raise self.file.error(line_numbers[row], OUT_OF_ORDER if is_backwards[row] else cause)

        change = np.diff(level, prepend=self._level)
        self._time, self._level, self._high_water = time[-1], level[-1], largest[-1]
        records = new_records(len(time))
        records[:, TIME] = np.maximum(time, self._first_time)
        records[:, KIND] = np.where(change < 0, Kind.FREE, Kind.ALLOCATE)
        records[:, SIZE], records[:, LEVEL] = np.abs(change), level
        records[:, RSS] = scaled(rss, MIB)
        return records

    def _may_be_rounded(self, second_time: int) -> bool:
        """Since March 2026, Kokkos Tools print the first time to 6 digits and the others to 0.1 s.
        So the second row may seem to come before the first."""
        slack = TENTH // 2 + self._first_time // 200_000
        return second_time % TENTH == 0 and self._first_time - second_time <= slack

    def _finish(self) -> Records:
        if not self.spaces:
            if not (space := space_of(self.file.path)):
                raise MemtraceError(
                    f"{self.file.path}: no '# Space NAME' line, and no space in the file's name"
                )
            self.spaces = [space]
        return new_records()


def is_header(line: TextLine) -> bool:
    """Whether the line names the space or the columns of a timeline."""
    return bool(_SPACE_HEADER.fullmatch(line.text)) or _names_columns(line)


def looks_like_a_row(line: TextLine) -> bool:
    """Whether the line has 4 words, all made of the characters of numbers."""
    words = _words(line.text)
    return len(words) == 4 and all(re.fullmatch(r"[-+\d.,eE]+", word) for word in words)


def _words(text: str) -> list[str]:
    """The first 5 words. A comma marks decimals, unless the line has quotes, no other separator,
    or a comma at the end of a word."""
    words = _WORD.findall(text)
    if '"' in text or len(words) == 1 or any(word.endswith(",") for word in words[:5]):
        words = [quoted or bare for quoted, bare in _CELL.findall(text)]
    return words[:5]


def _names_columns(line: TextLine) -> bool:
    """A title may begin in the same way, but names no further column or unit."""
    start = _COLUMN_HEADER.match(line.text)
    in_order = start and _ANOTHER_COLUMN.search(line.text, start.end())
    return bool(in_order or _IN_ANY_ORDER.fullmatch(_letters(line)))


def _letters(line: TextLine) -> str:
    return re.sub(r"[\W_]", "", line.text).lower()


def _is_cut(line: TextLine) -> bool:
    """A last line without a line end is whole if its last number has its decimal."""
    words = _words(line.text)
    return len(words) < 4 or not re.search(r"[.,]\d", words[-1])
