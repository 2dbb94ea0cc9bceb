"""One pass over a file of either format: C takes the rows, and Python the few other lines."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Iterator

from memtrace._read.kokkos._parser import Parser
from memtrace._read.kokkos.records import Records, records_of
from memtrace._read.kokkos.text import Line, TextFile
from memtrace._read.warnings import ALL_SPACES, TraceWarning

_TRANSFERS = "--- Data transferred"  # a fork of the tool appends a table under this title


class Rows(ABC):
    """Iterate over it once. Its other attributes are complete after that."""

    of_events: bool
    expected: str  # what a row is, for errors

    def __init__(self, file: TextFile) -> None:
        self.file, self.parser = file, Parser(self.of_events)
        self.spaces = self.parser.spaces
        self.warnings: list[TraceWarning] = []
        self.is_cut = self.has_header = False

    def __iter__(self) -> Iterator[Records]:
        for block in self.file.blocks():
            if not self._take_block(block):
                break
            yield records_of(self.parser.records(False))
        self._finish()
        yield records_of(self.parser.records(True))

    @property
    def in_table(self) -> bool:
        """Lines before the table are its title."""
        return self.has_header or self.parser.rows > 0

    def _take_block(self, block: bytes) -> bool:
        """Returns whether more rows may follow."""
        end = 0
        while (start := self.parser.parse(block, end)) < len(block):
            end = block.find(b"\n", start) + 1 or len(block)
            line = self.file.line(self.parser.lines + 1, block[start:end].decode())
            if line.text.lstrip("# ").startswith(_TRANSFERS):
                return False
            if line.text:
                self._take_other(line)
            self.parser.lines = line.number
        return True

    def _take_row(self, line: Line) -> None:
        if not self.parser.parse(f"{line.text}\n".encode(), 0):
            cause = self.parser.fault or f"expected {self.expected}, found {line.text[:80]!r}"
            raise self.file.error(line, cause)

    def _note_cut(self, line: Line) -> None:
        self.is_cut = True
        text = (
            f"{self.file.path.name} is incomplete: line {line.number} is cut off, and is left out."
        )
        self.warnings.append(TraceWarning("truncated", ALL_SPACES, text))

    @abstractmethod
    def _take_other(self, line: Line) -> None:
        """A title, a header, a comment, a faulty row, or a last line without a line end."""

    @abstractmethod
    def _finish(self) -> None: ...
