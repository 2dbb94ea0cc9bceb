"""Reads a .mem_events file."""

from __future__ import annotations

import re
from array import array
from dataclasses import dataclass, field

import numpy as np

from memtrace._errors import MemtraceError
from memtrace._format.layout import ADDRESS_BITS, Kind
from memtrace._read.events import Events
from memtrace._read.kokkos.text import Line, TextFile
from memtrace._units import counted

HEADER = re.compile(r"#\s*(Memory\s+Events\W*$|Time\s+Ptr\s+Size\s+MemSpace\s+Op\s+Name)", re.I)
ROW = re.compile(
    r"(?P<time>[-+\d.,eE]+)\s+(?:"
    r"(?P<pointer>(?:0x)?[0-9a-fA-F]{1,16}|\(nil\))\s+(?P<size>-?\d{1,20})\s+(?P<space>\w+)\s+"
    r"(?P<operation>Allocate|DeAllocate)(?:\s+(?P<label>.*))?"
    r"|PushRegion\s+(?:(?P<region>.*?)\s+)?\{"
    r"|(?P<pop>\})\s+PopRegion\b\s*(?P<popped>.*))"
)
_MOST_SPACES = 256


@dataclass
class _Visit:
    name: int
    number: int
    base: dict[int, int]
    peak: dict[int, int] = field(default_factory=dict)


class EventsFile:
    """Labels become stacks, and regions get the events that the recorder would have written."""

    def __init__(self, file: TextFile) -> None:
        self.spaces: dict[str, int] = {}
        self.labels: dict[str, int] = {}
        self.regions: dict[str, int] = {}
        self._file = file
        self._columns = array("q")
        self._time = 0
        self._live: dict[tuple[int, int], list[tuple[int, int]]] = {}
        self._level: dict[int, int] = {}
        self._visits: list[_Visit] = []
        self._strays = 0
        self._read()
        kind, space, time, size, number, address = np.array(self._columns).reshape(-1, 6).T
        self.events = Events.of(kind, space=space, time=time, size=size, id=number, address=address)

    def _read(self) -> None:
        in_table = False
        for line in self._file.lines():
            if row := ROW.fullmatch(line.text):
                self._take(line, row)
                if not line.ended and row["operation"] == "Allocate":
                    self._file.caveats.append(
                        f"{self._file.path.name}: the label in line {line.number} may be cut off."
                    )
            elif in_table and not line.ended and line.text[0].isdigit():
                self._file.note_cut(line)
            elif in_table and not line.text.startswith("#"):
                raise self._file.error(line, f"expected an event, found {line.text[:80]!r}")
            in_table = in_table or bool(row or HEADER.match(line.text))
        for visit in self._visits:
            self._emit_use(visit)
        if self._strays:
            strays = counted(self._strays, "free")
            self._file.caveats.append(f"{self._file.path.name}: left out {strays} of no block.")

    def _take(self, line: Line, row: re.Match[str]) -> None:
        time = round(self._file.number(line, row["time"]) * 1e9)
        if time < self._time:
            raise self._file.error(line, "time runs backwards; the rows are out of order")
        self._time = time
        if row["operation"]:
            self._move(line, row)
        elif not row["pop"]:
            name = self.regions.setdefault(row["region"] or "", len(self.regions) + 1)
            self._visits.append(_Visit(name, line.number, dict(self._level)))
            self._emit(Kind.REGION_ENTER, 0, 0, name, line.number)
        elif self._visits:
            popped = self.regions.get(row["popped"]) if row["popped"] else None
            named = [visit for visit in self._visits if visit.name == popped]
            visit = (named or self._visits)[-1]
            self._visits.remove(visit)
            self._emit_use(visit)
            self._emit(Kind.REGION_EXIT, 0, 0, visit.name, visit.number)
        else:
            raise self._file.error(line, "PopRegion without a PushRegion")

    def _move(self, line: Line, row: re.Match[str]) -> None:
        space = self.spaces.setdefault(row["space"], len(self.spaces))
        if space == _MOST_SPACES:
            raise MemtraceError(f"{self._file.path}: more than {_MOST_SPACES} spaces")
        pointer = 0 if row["pointer"] == "(nil)" else int(row["pointer"], 16)
        size = int(row["size"])
        if size >= 2**63:  # a negative size that was printed as unsigned
            size -= 2**64
        frees = row["operation"] == "DeAllocate"
        if abs(size) >= 2**ADDRESS_BITS or (size < 0 and not frees):
            raise self._file.error(line, f"{row['size']} is not the size of a block")

        blocks = self._live.setdefault((space, pointer), [])
        if not frees:
            label = self.labels.setdefault(row["label"] or "(no label)", len(self.labels) + 1)
            blocks.append((size, label))
        elif not blocks:
            self._strays += 1
            return
        else:
            allocated, label = blocks.pop()
            if allocated != abs(size):
                raise self._file.error(line, f"frees {abs(size)} bytes of a block of {allocated}")
            size = -allocated
        if not blocks:
            del self._live[space, pointer]

        level = self._level[space] = self._level.get(space, 0) + size
        for visit in self._visits:
            visit.peak[space] = max(visit.peak.get(space, 0), level - visit.base.get(space, 0))
        self._emit(Kind.FREE if frees else Kind.ALLOCATE, space, abs(size), label, pointer % 2**63)

    def _emit_use(self, visit: _Visit) -> None:
        for space, peak in visit.peak.items():
            retained = self._level[space] - visit.base.get(space, 0)
            self._emit(Kind.REGION_USE, space, peak, visit.name, retained)

    def _emit(self, kind: int, space: int, size: int, number: int, address: int) -> None:
        self._columns.extend((kind, space, self._time, size, number, address))
