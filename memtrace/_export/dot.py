"""The flow of copies, for Graphviz: memory on either side, and each copying line between."""

from __future__ import annotations

import html
import math

from memtrace._format.spaces import CUDA, CUDA_HOST_PINNED, HOST, SPACES
from memtrace._model.analysis import Analysis
from memtrace._model.copies import Copies
from memtrace._native import AtomicFile
from memtrace._read.reader import Reader
from memtrace._units import counted, format_rate, format_size
from memtrace._writing import printable

_MOST_LINES = 40
_HOST_MEMORY = {"pageable": f"{SPACES[HOST]} (pageable)", "pinned": SPACES[CUDA_HOST_PINNED]}
_COLOURS = {"pageable": "#c0392b", "pinned": "#1e8449"}


def write(reader: Reader, file: AtomicFile) -> None:
    """Writes one process's graph."""
    analysis = Analysis(reader).read()
    copies = analysis.model().copies
    title = f"Copies of {analysis.recording.stem}. Red is pageable memory, green is pinned."
    if not copies:
        title = f"{analysis.recording.stem} has no copies. They need MEMTRACE_COPIES=1 and a GPU."
    elif len(copies) > _MOST_LINES:
        title += f" The largest {_MOST_LINES} of {len(copies)} are shown."
    copies = copies[:_MOST_LINES]

    memories = [end for flow in copies for end in _ends(flow)]
    memories = memories or [
        analysis.recording.space_names[space] for space in analysis.accounts.spaces()
    ]
    statements = [
        f'graph [rankdir=LR, fontname="sans-serif", labelloc=t, label={_quoted(title)}]',
        'node [fontname="sans-serif", shape=box]',
        'edge [fontname="sans-serif", fontsize=10]',
        *(
            f'{_quoted(name)} [shape=cylinder, style=filled, fillcolor="#d6e4f0"]'
            for name in dict.fromkeys(memories)
        ),
    ]
    nodes = {line: f"line{n}" for n, line in enumerate(dict.fromkeys(c.line for c in copies))}
    for line, node in nodes.items():
        label = _quoted(line.place, line.source[:60])
        statements.append(f"{node} [style=rounded, fontsize=11, label={label}]")
    for flow in copies:
        source, target = map(_quoted, _ends(flow))
        width = 1 + 4 * math.sqrt(flow.bytes / max(copies[0].bytes, 1))
        style = f'color="{_COLOURS.get(flow.memory, "#34495e")}", penwidth={width:.1f}'
        rate = format_rate(flow.rate) if flow.rate else ""
        label = _quoted(f"{format_size(flow.bytes)} in {counted(flow.count, 'call')}", rate)
        statements.append(f"{source} -> {nodes[flow.line]} [{style}, label={label}]")
        statements.append(f"{nodes[flow.line]} -> {target} [{style}]")
    file.write(("digraph copies {\n" + "".join(f"  {s};\n" for s in statements) + "}\n").encode())


def _ends(copies: Copies) -> tuple[str, str]:
    source, target = (f"{SPACES[CUDA]} (GPU {n})" for n in (copies.device, copies.target_device))
    if copies.direction == "HtoD":
        return _HOST_MEMORY.get(copies.memory, copies.memory), target
    if copies.direction == "DtoH":
        return source, _HOST_MEMORY.get(copies.memory, copies.memory)
    return source, target


def _quoted(*lines: str) -> str:
    """Graphviz reads both backslashes and HTML entities in a label."""
    escaped = (html.escape(printable(line)).replace("\\", "\\\\") for line in lines if line)
    return '"' + "\\n".join(escaped) + '"'
