"""Reads a .mem_events file. native/events.c parses its rows."""

from __future__ import annotations

import re

from memtrace._format.layout import Kind
from memtrace._read.kokkos._parser import kind_of
from memtrace._read.kokkos.rows import Rows
from memtrace._read.kokkos.text import Line
from memtrace._read.warnings import TraceWarning
from memtrace._units import counted

HEADER = re.compile(r"#\s*(Memory\s+Events\W*$|Time\s+Ptr\s+Size\s+MemSpace\s+Op\s+Name)", re.I)


class EventRows(Rows):
    """Labels are numbered like stacks, and regions get the events that the recorder would write."""

    of_events, expected = True, "an event"

    def _take_other(self, line: Line) -> None:
        if kind := kind_of(line.text):
            self._take_row(line)
            if not line.ended and kind == Kind.ALLOCATE:
                self._warn("kokkos_label_cut", f"the label in line {line.number} may be cut off")
        elif HEADER.match(line.text):
            self.has_header = True
        elif self.in_table and not line.ended and line.text[0].isdigit():
            self._note_cut(line)
        elif self.in_table and not line.is_comment:
            self._take_row(line)

    def _finish(self) -> None:
        if self.parser.strays:
            self._warn(
                "kokkos_stray_frees", f"left out {counted(self.parser.strays, 'free')} of no block"
            )

    def _warn(self, code: str, words: str) -> None:
        self.warnings.append(TraceWarning(code, (), f"{self.file.path.name}: {words}."))
