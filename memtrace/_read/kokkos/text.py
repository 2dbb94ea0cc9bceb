"""Text files as people pass them on: in any usual encoding, and with any line ends."""

from __future__ import annotations

import math
import re
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple, TextIO

from memtrace._errors import MemtraceError
from memtrace._progress import watched

BLANKS = " \t\n\v\f"

_LONGEST_LINE = 1 << 16  # characters
_BLOCK = 1 << 19  # characters
_ENCODINGS = ["utf_8", "utf_16", "cp1252", "latin_1"]
# A sample must not end within a character: this ends at an even, ASCII byte or at a line's end.
_WHOLE_CHARACTERS = re.compile(rb"(?s)\A(?:(?:..)*(?:.[\0-\x7f]|(?<!\0)\n))?")
# Mail and word processors put these for spaces. The last is a byte order mark.
_OTHER_BLANKS = [*filter(str.isspace, map(chr, range(0x80, 0x3001))), "\ufeff"]
_ONE_CELL = re.compile(r'"((?:[^"]|"")*)"')
_ERROR_CELL = re.compile(r"#(?:N/A|[A-Z/0]+[!?])[\s,;]+\d")  # of a spreadsheet, such as #DIV/0!


class TextLine(NamedTuple):
    """A line without the blanks around it."""

    number: int
    text: str
    ended: bool  # by a line end; the last line of a file that was cut off is not

    @property
    def is_comment(self) -> bool:
        """Whether it starts with `#`, other than as an error of a spreadsheet."""
        return self.text.startswith("#") and not _ERROR_CELL.match(self.text)


class TextFile:
    """Gives a file's text by line or by block, and makes the errors about it."""

    def __init__(self, path: Path) -> None:
        import charset_normalizer

        self.path, self._absolute = path, path.absolute()
        with path.open("rb") as file:
            start = _WHOLE_CHARACTERS.findall(file.read(_LONGEST_LINE))[0]
        # Labels such as "Δx" are not prose, so its scoring of prose is switched off.
        self._encoding = charset_normalizer.from_bytes(
            start, cp_isolation=_ENCODINGS, steps=1, chunk_size=1, threshold=math.inf
        )[0].encoding
        self._size = path.stat().st_size

    def lines(self) -> Iterator[TextLine]:
        """Yields the lines that are not empty, cleaned."""
        with self._open() as file:
            raws = iter(lambda: _with_plain_blanks(file.readline(_LONGEST_LINE)), "")
            lines = (self.cleaned(number, raw) for number, raw in enumerate(raws, 1))
            yield from (line for line in lines if line.text)

    def blocks(self) -> Iterator[str]:
        """Yields the text in blocks of whole lines, with "\\n" as the line end."""
        with self._open() as file:
            progress = watched(range(0, self._size, _BLOCK), f"Reading {self.path.name}")
            while text := file.read(_BLOCK) + file.readline(_LONGEST_LINE):
                next(progress, None)
                yield _with_plain_blanks(text)

    def cleaned(self, number: int, raw: str) -> TextLine:
        """The line without what editors, spreadsheets and Markdown put around its text."""
        text = raw.rstrip("\0").strip().strip("\x1a").rstrip(",; \t")
        if cell := _ONE_CELL.fullmatch(text):
            text = cell[1].replace('""', '"').strip()
        if len(raw) >= _LONGEST_LINE or "\0" in text:
            raise self.unknown() if number == 1 else self.error(number, "this is not text")
        return TextLine(number, "" if text.startswith("```") else text, raw.endswith("\n"))

    def error(self, line_number: int, cause: str) -> MemtraceError:
        """The error for a fault in one line."""
        return MemtraceError(f"{self.path}, line {line_number}: {cause}")

    def unknown(self) -> MemtraceError:
        """The error for a file that is in none of the formats."""
        if not self._size:
            return MemtraceError(f"{self.path}: the file is empty")
        return MemtraceError(
            f"{self.path}: not a memtrace trace, nor a .memspace_usage or .mem_events file"
        )

    def check_unchanged(self) -> None:
        """Raises MemtraceError if the file has another size than at first, or is gone."""
        if not self._absolute.exists() or self._absolute.stat().st_size != self._size:
            raise MemtraceError(f"{self.path}: the file was changed or removed while it was read")

    def _open(self) -> TextIO:
        self.check_unchanged()
        return self._absolute.open(encoding=self._encoding, errors="backslashreplace")


def end_of_whole_lines(block: str) -> int:
    """The offset of the first line that lacks a line end, is too long or has a zero byte."""
    end, stop = 0, block.find("\0") if "\0" in block else len(block)
    while (newline := block.rfind("\n", end, min(end + _LONGEST_LINE, stop))) >= 0:
        end = newline + 1
    return end


def _with_plain_blanks(text: str) -> str:
    for blank in () if text.isascii() else _OTHER_BLANKS:
        text = text.replace(blank, " ")
    return text
