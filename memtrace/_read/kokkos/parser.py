"""What the parsers of both formats share: the pass over the file, and the reading of numbers.

A block of lines that are all plain rows is parsed in bulk. Any other block is parsed line by line,
which is slower, but knows every form of a row and can name the cause of an error.
"""

from __future__ import annotations

import re
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import Any

import numpy as np
from numpy.typing import NDArray

from memtrace._errors import MemtraceError
from memtrace._read.events import Integers
from memtrace._read.kokkos.records import Records, new_records
from memtrace._read.kokkos.text import BLANKS, TextFile, TextLine, end_of_whole_lines
from memtrace._read.warnings import ALL_SPACES, TraceWarning

Floats = NDArray[np.float64]
Columns = Sequence[Any]  # the fields of some rows, column by column

OUT_OF_ORDER = "time runs backwards; the rows are out of order"

_TRANSFERS = "--- Data transferred"  # a fork of the tools appends a table under this title
_HEADER_CHARACTERS = 400
_LARGEST_NUMBER = 4e9  # seconds or MiB; more would not fit 64 bits
_NUMBER = re.compile(r"\+?(?=[.,]?\d)\d*([.,]?)\d*(?:[eE][-+]?\d+)?", re.ASCII)
_HUGE_EXPONENT = re.compile(r"[eE]\+?0*[1-9]\d{3}")  # a sign of damage, also after a 0
_LIKE_THOUSANDS = re.compile(r"[1-9]\d{0,2},\d{3}")


class Parser(ABC):
    """Iterate over it once to get a file's records. Its attributes are complete after that."""

    def __init__(self, file: TextFile) -> None:
        self.file = file
        self.row_count = 0
        self.spaces: list[str] = []  # by number, from 0
        self.labels: dict[str, int] = {}  # the ids of the names, from 1
        self.regions: dict[str, int] = {}  # likewise
        self.warnings: list[TraceWarning] = []
        self.is_cut = self._has_header = self._has_ended = False
        self._line_count = 0
        self._decimal_mark = ""  # until a number has one

    def __iter__(self) -> Iterator[Records]:
        for block in self.file.blocks():
            # The header and a last line without a line end are split off, so that the rest of
            # their block can be parsed in bulk.
            end = end_of_whole_lines(block)
            start = 0 if self.row_count else block.rfind("\n", 0, min(end, _HEADER_CHARACTERS)) + 1
            parts = [
                self._parse_by_line(block[:start]),
                self._parse_block(block[start:end]),
                self._parse_by_line("".join(block[end:].partition("\n")[:2]), as_written=False),
            ]
            if parts := [part for part in parts if len(part)]:
                yield parts[0] if len(parts) == 1 else np.concatenate(parts)
            if self._has_ended:
                break
        if len(last := self._finish()):
            yield last

    @property
    def _in_table(self) -> bool:
        """Lines before the table are its title."""
        return self._has_header or self.row_count > 0

    def _parse_block(self, text: str) -> Records:
        if not text or self._has_ended:
            return new_records()
        try:
            columns = self._split_plain_rows(text)
        except ValueError:
            return self._parse_by_line(text)
        count, first = len(columns[0]), self._line_count + 1
        self.row_count += count
        self._line_count += count
        return self._to_records(columns, range(first, first + count))

    def _parse_by_line(self, text: str, as_written: bool = True) -> Records:
        rows, numbers, error = [], [], None
        for raw in re.findall(r".*\n|.+", text):
            if self._has_ended:
                break
            self._line_count += 1
            try:
                row = self._parse_line(raw, as_written)
            except MemtraceError as raised:
                error = raised  # but an earlier row may have an error too, which comes first
                break
            if row:
                self.row_count += 1
                rows.append(row)
                numbers.append(self._line_count)
        records = self._to_records([*zip(*rows, strict=True)], numbers) if rows else new_records()
        if error:
            raise error
        return records

    def _parse_line(self, raw: str, as_written: bool) -> Sequence[Any] | None:
        """A line is first tried as it is written, since cleaning it could shorten a label."""
        if as_written:
            with suppress(ValueError):
                return self._row_in(raw.strip(BLANKS))
        line = self.file.cleaned(self._line_count, raw)
        self._has_ended = line.text.lstrip("# ").startswith(_TRANSFERS)
        if not line.text or self._has_ended or not self._should_be_a_row(line):
            return None
        try:
            return self._row_in(line.text)
        except ValueError as error:
            raise self.file.error(line.number, str(error)) from None

    def _row_in(self, text: str) -> Sequence[Any] | None:
        """None for an empty row, which spreadsheets save as its separators."""
        return self._split_row(text) if text.strip(BLANKS + ",;") else None

    def _numbers(self, words: Sequence[str]) -> list[float]:
        """Reads the numbers of one row. ValueError says what is wrong with one."""
        mark, numbers = self._decimal_mark, []
        for word in words:
            if not (match := _NUMBER.fullmatch(word)):
                raise ValueError(f"{word!r} is not a number of zero or more")
            if mark and match[1] not in ("", mark):
                raise ValueError(f"{word!r} mixes decimal commas with decimal points")
            if not mark and _LIKE_THOUSANDS.fullmatch(word):
                raise ValueError(f"the comma in {word!r} may mark decimals or thousands")
            mark = mark or match[1]
            numbers.append(float(word.replace(",", ".")))
            if numbers[-1] > _LARGEST_NUMBER or _HUGE_EXPONENT.search(word):
                raise ValueError(f"{word!r} is too large")
        self._decimal_mark = mark
        return numbers

    def _with_decimal_points(self, text: str) -> str:
        """For numbers in bulk. ValueError if they need the checks of `_numbers`."""
        if any(mark in text for mark in ".," if mark != self._decimal_mark):
            raise ValueError
        if ("e" in text or "E" in text) and _HUGE_EXPONENT.search(text):
            raise ValueError
        return text.replace(",", ".")

    def _note_cut(self, line: TextLine) -> None:
        self.is_cut = True
        text = (
            f"{self.file.path.name} is incomplete: line {line.number} is cut off, and is left out."
        )
        self.warnings.append(TraceWarning("truncated", ALL_SPACES, text))

    @abstractmethod
    def _split_plain_rows(self, text: str) -> Columns:
        """What `_split_row` would give for each line. ValueError unless all are plain rows."""

    @abstractmethod
    def _split_row(self, text: str) -> Sequence[Any]:
        """The fields of a row in any form. ValueError says why the text is no row."""

    @abstractmethod
    def _should_be_a_row(self, line: TextLine) -> bool:
        """False for a title, a comment, a header or a cut-off row. Takes note of the last two."""

    @abstractmethod
    def _to_records(self, columns: Columns, line_numbers: Sequence[int]) -> Records:
        """Checks the latest rows against each other and the earlier ones, and converts them."""

    @abstractmethod
    def _finish(self) -> Records:
        """The records that the end of the file adds."""


def in_range(numbers: Floats) -> Floats:
    """Returns numbers that were read in bulk. ValueError if one is negative or too large."""
    if np.signbit(numbers).any() or not numbers.max() <= _LARGEST_NUMBER:
        raise ValueError
    return numbers


def scaled(numbers: Floats, factor: float) -> Integers:
    """Multiplies numbers of zero or more, and rounds halves up."""
    return (numbers * factor + 0.5).astype(np.int64)
