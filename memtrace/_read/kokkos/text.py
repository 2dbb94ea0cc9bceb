"""Text files as people pass them on: encodings, line ends, titles and decimal commas."""

from __future__ import annotations

import math
import re
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from memtrace._errors import MemtraceError

LONGEST_LINE = 1 << 16
LONGEST_TITLE = 100  # lines

_ENCODINGS = ["utf_8", "utf_16", "cp1252", "latin_1"]
# A sample must not end within a character: this ends at an even, ASCII byte or at a line's end.
_WHOLE_CHARACTERS = re.compile(rb"(?s)\A(?:(?:..)*(?:.[\0-\x7f]|(?<!\0)\n))?")
_NUMBER = re.compile(r"\+?(?:\d+(?:[.,]\d*)?|[.,]\d+)(?:[eE][-+]?\d+)?", re.ASCII)
_TRANSFERS = "--- Data transferred"  # a fork of the tool appends a table under this title
_MAYBE_THOUSANDS = re.compile(r"[1-9]\d{0,2},\d{3}")


class Line(NamedTuple):
    number: int
    text: str
    ended: bool  # by a line end; the last line of a file that was cut off is not


class TextFile:
    def __init__(self, path: Path) -> None:
        self.path = path
        self.caveats: list[str] = []
        self.is_cut = False
        self._decimal_mark = ""

    def lines(self) -> Iterator[Line]:
        """The lines that are not blank, up to a table of transfers."""
        with self.path.open(encoding=self._encoding(), errors="backslashreplace") as file:
            for number, raw in enumerate(iter(lambda: file.readline(LONGEST_LINE), ""), 1):
                line = Line(number, raw.strip().strip("\ufeff\x1a").strip(), raw.endswith("\n"))
                if len(raw) == LONGEST_LINE or "\0" in raw.rstrip("\0"):
                    raise self.unknown() if number == 1 else self.error(line, "this is not text")
                if line.text.lstrip("# ").startswith(_TRANSFERS):
                    return
                if line.text.strip(",;\0"):
                    yield line

    def number(self, line: Line, word: str) -> float:
        if not _NUMBER.fullmatch(word):
            raise self.error(line, f"{word!r} is not a number of zero or more")
        mark = "," if "," in word else "." if "." in word else self._decimal_mark
        if self._decimal_mark not in ("", mark):
            raise self.error(line, f"{word!r} mixes decimal commas with decimal points")
        if not self._decimal_mark and _MAYBE_THOUSANDS.fullmatch(word):
            raise self.error(line, f"the comma in {word!r} may mark decimals or thousands")
        self._decimal_mark = mark
        value = float(word.replace(",", "."))
        if value > 4e9:  # seconds or MiB; more would not fit 64 bits
            raise self.error(line, f"{word!r} is too large")
        return value

    def note_cut(self, line: Line) -> None:
        self.is_cut = True
        self.caveats.append(
            f"{self.path.name} is incomplete: line {line.number} is cut off, and is left out."
        )

    def error(self, line: Line, cause: str) -> MemtraceError:
        return MemtraceError(f"{self.path}, line {line.number}: {cause}")

    def unknown(self) -> MemtraceError:
        if not self.path.stat().st_size:
            return MemtraceError(f"{self.path}: the file is empty")
        return MemtraceError(
            f"{self.path}: not a memtrace trace, nor a .memspace_usage or .mem_events file"
        )

    def _encoding(self) -> str:
        import charset_normalizer

        with self.path.open("rb") as file:
            start = _WHOLE_CHARACTERS.findall(file.read(LONGEST_LINE))[0]
        # Labels such as "Δx" are not prose, so its scoring of prose is switched off.
        matches = charset_normalizer.from_bytes(
            start, cp_isolation=_ENCODINGS, steps=1, chunk_size=1, threshold=math.inf
        )
        return matches[0].encoding
