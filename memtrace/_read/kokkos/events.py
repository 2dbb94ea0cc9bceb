"""Parses a .mem_events file, which has a row for each allocation, free and region boundary."""

from __future__ import annotations

import re
from collections.abc import Sequence
from typing import Any

import numpy as np

from memtrace._format.layout import ADDRESS_BITS, SIZE_BITS, Kind
from memtrace._read.events import Integers
from memtrace._read.kokkos.parser import OUT_OF_ORDER, Columns, Parser, in_range, scaled
from memtrace._read.kokkos.records import (
    MOST_SPACES,
    Records,
    moves_in,
    new_records,
)
from memtrace._read.kokkos.regions import RegionStack
from memtrace._read.kokkos.text import BLANKS, TextFile, TextLine
from memtrace._read.warnings import TraceWarning
from memtrace._units import counted

HEADER = re.compile(r"#\s*(Memory\s+Events\W*$|Time\s+Ptr\s+Size\s+MemSpace\s+Op\s+Name)", re.I)

# The groups are the time, the pointer, the size and the rest of the row. A region's row has no
# pointer and no size, and its rest starts with a blank.
_ROW = re.compile(
    r"""^ ~*+ ([-+0-9.,eE]++)                                          # ~ stands for a blank
    (?: ~++ (?: (?:0x|) ([0-9a-fA-F]{1,16}+) | \(nil\) ) ~++ (-?[0-9]{1,20}+) ~++ | )
    ( (?(3) [^\0-/:-@\[-^`{-\x7f]++ ~++ (?:Allocate|DeAllocate) (?:~.*+|)  # the space is a word
          | ~++ (?: PushRegion (?:~.*|) ~\{ ~*+ | \} ~++ PopRegion (?:~.*+|) ) ) ) \n
    """.replace("~", r"[ \t\v\f]"),
    re.MULTILINE | re.VERBOSE,
)
_MICROSECONDS = re.compile(r"(?:\d{1,9}+\.\d{6} )*+")
_LARGEST_BLOCK = (1 << ADDRESS_BITS) - 1
_MOST_NAMES = (1 << 64 - SIZE_BITS) - 1
_MOST_CACHED = 100_000

_Block = tuple[int, int, Any]  # its size, its label, and the older block at its pointer or None
_NO_BLOCK = 0, 0, None


class EventParser(Parser):
    """A free gets the size and label of its allocation. Labels are numbered like stacks."""

    def __init__(self, file: TextFile) -> None:
        super().__init__(file)
        self._time = self._stray_frees = 0
        self._codes: dict[str, int] = {}  # a cache for _encode()
        self._space_numbers: dict[str, int] = {}
        self._blocks: dict[int, dict[int, _Block]] = {}  # the live ones, by space and pointer
        self._levels = np.zeros(MOST_SPACES + 1, np.int64)  # live bytes, by space
        self._open_regions = RegionStack()

    def _split_plain_rows(self, text: str) -> Columns:
        parts = _ROW.split(text)
        if any(parts[::5]):  # the text between rows
            raise ValueError
        times = self._with_decimal_points(" ".join(parts[1::5]) + " ")
        if _MICROSECONDS.fullmatch(times):  # as Kokkos prints them. Integers parse 4 times faster.
            seconds = np.fromstring(times.replace(".", ""), np.int64, sep=" ") / 1e6
        else:
            seconds = np.array(times.split(), np.float64)
        return in_range(seconds), parts[2::5], parts[3::5], parts[4::5]

    def _split_row(self, text: str) -> Sequence[Any]:
        if not (row := _ROW.match(text + "\n")):
            raise ValueError(f"expected an event, found {text[:80]!r}")
        return *self._numbers([row[1]]), *row.groups()[1:]

    def _should_be_a_row(self, line: TextLine) -> bool:
        if row := _ROW.match(line.text + "\n"):
            if not line.ended and row[3] and _split_rest(row[4])[1] == "Allocate":
                self._warn("kokkos_label_cut", f"the label in line {line.number} may be cut off")
            return True
        if HEADER.match(line.text):
            self._has_header = True
        elif self._in_table and not line.ended and line.text[0].isdigit():
            self._note_cut(line)
        else:
            return self._in_table and not line.is_comment
        return False

    def _to_records(self, columns: Columns, line_numbers: Sequence[int]) -> Records:
        seconds, pointer_texts, size_texts, rests = columns
        records = new_records(len(seconds))
        time, kind, space, size, name, address, level, rss = records.T
        time[:], rss[:] = scaled(np.asarray(seconds), 1e9), -1
        known = self._codes.get
        codes = np.fromiter([known(rest) or self._encode(rest) for rest in rests], np.int64)
        name[:], space[:], kind[:] = codes >> 32, codes >> 8 & 0xFFFF, codes & 0xFF
        digits = "".join([(text or "").zfill(16) for text in pointer_texts])
        pointers = np.frombuffer(bytes.fromhex(digits), ">i8")
        address[:] = pointers & 2**63 - 1

        is_free, written = kind == Kind.FREE, _sizes(size_texts)
        size[:] = written = np.where(is_free, np.abs(written), written)
        for number in np.flatnonzero(np.bincount(space)).tolist():
            rows = moves_in(records, number)
            frees = rows[is_free[rows]]
            blocks = self._blocks.setdefault(number, {})
            size[frees], name[frees] = _match_frees(blocks, pointers[rows], size[rows], name[rows])
            change = np.where(is_free, -size, size)[rows]
            level[rows] = self._levels[number] + np.cumsum(change)
            self._levels[number] += change.sum()

        self._check(records, written, size_texts, line_numbers)
        self._time = int(time[-1])
        if (is_stray := is_free & (name == 0)).any():
            self._stray_frees += int(is_stray.sum())
            records, line_numbers = records[~is_stray], np.array(line_numbers)[~is_stray].tolist()
        return self._open_regions.follow(records, line_numbers)

    def _encode(self, rest: str) -> int:
        """Packs the id of the label or region, the space and the kind that the rest of a row names.

        A free gets its id later. So does an exit, unless it names a region.
        """
        text, space, name = rest.strip(BLANKS), 0, 0
        if rest[0] not in BLANKS:
            space_name, operation, label = _split_rest(rest)
            kind = Kind.ALLOCATE if operation == "Allocate" else Kind.FREE
            space = self._space_numbers.setdefault(space_name, len(self._space_numbers))
            if kind == Kind.ALLOCATE:
                name = self.labels.setdefault(label, len(self.labels) + 1)
        elif text.startswith("PushRegion"):
            kind, region = Kind.REGION_ENTER, text.removeprefix("PushRegion")[:-1].strip(BLANKS)
            name = self.regions.setdefault(region, len(self.regions) + 1)
        else:
            kind, region = Kind.REGION_EXIT, text.partition("PopRegion")[2].lstrip(BLANKS)
            if region and not (name := self.regions.get(region, 0)):
                return kind  # not cached, since a later row may enter that region
        if len(self._codes) >= _MOST_CACHED:
            self._codes.clear()
        return self._codes.setdefault(rest, name << 32 | min(space, MOST_SPACES) << 8 | kind)

    def _check(
        self, records: Records, written: Integers, texts: Sequence[str], line_numbers: Sequence[int]
    ) -> None:
        """Raises the error of the first faulty row. `written` has the sizes that the rows give."""
        time, kind, space, size, name, _, level, _ = records.T
        entries = (kind == Kind.REGION_ENTER).astype(np.int64) - (kind == Kind.REGION_EXIT)
        # Kokkos 3.7 to 4.2 count a block's header in the frees of pinned and managed HIP memory. It
        # has 128 bytes, or 256 where Kokkos 4.1 or 4.2 was built for an AMD GPU.
        is_hip = np.array([*(space.startswith("HIP") for space in self._space_numbers), False])
        has_header = is_hip[space] & ((written == size + 128) | (written == size + 256))
        faults = {
            OUT_OF_ORDER: np.diff(time, prepend=self._time) < 0,
            "{text} is not the size of a block": (written < 0) | (written > _LARGEST_BLOCK),
            f"more than {MOST_SPACES} spaces": space >= MOST_SPACES,
            f"more than {_MOST_NAMES} different names": name > _MOST_NAMES,
            "frees {freed} bytes of a block of {size}": (written != size)
            & (name > 0)
            & ~has_header,
            "the live blocks add up to more than 8 EiB": level < 0,
            "PopRegion without a PushRegion": len(self._open_regions) + np.cumsum(entries) < 0,
        }
        for row in np.flatnonzero(np.any([*faults.values()], axis=0)).tolist():
            cause = next(cause for cause, is_faulty in faults.items() if is_faulty[row])
            cause = cause.format(text=texts[row], freed=written[row], size=size[row])
            raise self.file.error(line_numbers[row], cause)

    def _finish(self) -> Records:
        self.spaces = list(self._space_numbers)
        if self._stray_frees:
            frees = counted(self._stray_frees, "free")
            self._warn("kokkos_stray_frees", f"left out {frees} of no block")
        return self._open_regions.finish(self._time)

    def _warn(self, code: str, words: str) -> None:
        self.warnings.append(TraceWarning(code, (), f"{self.file.path.name}: {words}."))


def looks_like_an_event(line: TextLine) -> bool:
    """Whether the line has the shape of a row, even if its numbers are wrong."""
    return bool(_ROW.match(line.text + "\n"))


def _split_rest(rest: str) -> tuple[str, str, str]:
    """The space, the operation and the label. Bytes are split at ASCII blanks only."""
    space, operation, label, *_ = *rest.encode().rstrip().split(None, 2), b"(no label)"
    return space.decode(), operation.decode(), label.decode()


def _match_frees(
    blocks: dict[int, _Block], pointers: Integers, sizes: Integers, labels: Integers
) -> Integers:
    """Follows one space's live blocks through its rows, of which the frees have label 0.

    Returns the size and the label of the block that each free gives back, or zeros if there is
    none. Blocks can share a pointer, as empty ones do, and the latest is freed first.
    """
    freed: list[int] = []
    for pointer, size, label in zip(
        pointers.tolist(), sizes.tolist(), labels.tolist(), strict=True
    ):
        if label:
            blocks[pointer] = size, label, blocks.get(pointer)
        else:
            size, label, older = blocks.pop(pointer, _NO_BLOCK)
            freed += size, label
            if older:
                blocks[pointer] = older
    return np.fromiter(freed, np.int64).reshape(-1, 2).T


def _sizes(texts: Sequence[str | None]) -> Integers:
    """A negative size may have been printed as unsigned. One that fits neither way gives -2**63."""
    sizes = np.fromstring(" ".join([text or "0" for text in texts]), np.int64, sep=" ")
    rows = np.flatnonzero(sizes == 2**63 - 1)  # at which larger numbers are capped
    wrapped = [int(texts[row] or 0) - 2**64 for row in rows.tolist()]
    sizes[rows] = [size if -(2**63) <= size < 2**63 else -(2**63) for size in wrapped]
    return sizes
