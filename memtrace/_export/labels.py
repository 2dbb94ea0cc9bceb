"""Gives batches with the text that the row writers print for their spaces and stacks."""

from __future__ import annotations

from collections.abc import Callable, Iterator

from memtrace._model.lines import Lines
from memtrace._read.events import Events
from memtrace._read.frames import Frame
from memtrace._read.reader import Reader
from memtrace._writing import printable


def labelled(
    reader: Reader, of_space: Callable[[str], str], of_line: Callable[[Frame], str]
) -> Iterator[tuple[Events, list[bytes], list[bytes], list[bytes]]]:
    """Each batch, and the labels of the spaces, the stacks and the regions so far."""
    lines = Lines(reader)
    spaces, by_line, stacks, regions = (list[bytes]() for _ in range(4))
    for events in reader.read():
        lines.update()
        spaces += (of_space(name).encode() for name in reader.recording.space_names[len(spaces) :])
        by_line += (of_line(line).encode() for line in lines.frames[len(by_line) :])
        stacks += (by_line[line] for line in lines.line_of[len(stacks) :].tolist())
        regions += (printable(name).encode() for name in reader.region_names[len(regions) :])
        yield events, spaces, stacks, regions
