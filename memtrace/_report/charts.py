"""The charts of the HTML report, as Plotly figures in JSON."""

from __future__ import annotations

import html
from collections import Counter
from typing import Any

import numpy as np

from memtrace._analysis.analysis import Analysis
from memtrace._analysis.curves import bucket_for, curves_of, stacked_curves
from memtrace._analysis.result import Result
from memtrace._analysis.spaces import Space
from memtrace._format.layout import RESERVED
from memtrace._jobs.curves import job_curves
from memtrace._jobs.jobs import Job
from memtrace._read.events import Integers
from memtrace._read.frames import Frame
from memtrace._units import MIB, format_size
from memtrace._writing import printable

Figure = dict[str, Any]

_TOP_LINES = 7
_BUCKETS = 1000
_LEAST_FLAME_SHARE = 0.002
_COLOURS = ("#4c78a8", "#f58518", "#54a24b", "#b279a2", "#e45756", "#72b7b2", "#eeca3b")
_GREY = "#b0b0b0"


def process_charts(result: Result, analysis: Analysis) -> list[tuple[str, Figure]]:
    """Each with its title."""
    recording = analysis.recording
    reserved = curves_of(analysis, _BUCKETS, RESERVED)
    charts = []
    for name, held in result.spaces.items():
        space = recording.space_names.index(name)
        title = f"{name} over time, by line. Drag to zoom; double-click to go back."
        if bucket_for(analysis, space, _BUCKETS):
            title += " Thinned for display, with every interval's peak kept."
        figure = _stacked(result, held, analysis)
        if len(reserved[space].time):
            time = np.append(reserved[space].time, recording.duration)
            size = np.append(reserved[space].size, reserved[space].size[-1])
            figure["data"].append(_steps("reserved", time, size, color="#333", dash="dot"))
        charts.append((title, figure))
        if held.names_lines:
            charts.append((f"{name} at its peak, by stack. Click to zoom.", _flame(held)))
    return charts


def job_charts(job: Job) -> list[tuple[str, Figure]]:
    charts = []
    for space, curves in job_curves(job).items():
        data = [
            _steps(c.member.process.name, c.time, c.size, width=1.2)
            if c.member is not job.spreads[space].highest
            else _steps(c.member.process.name, c.time, c.size, width=2.5, color="#c0392b")
            for c in curves
        ]
        charts.append((f"{space} over time, by process. Drag to zoom.", _timeline(data)))
    return charts


def _text(text: str) -> str:
    """Plotly reads tags and entities in names, and %{...} in templates."""
    return html.escape(printable(text), quote=False).replace("%", "&#37;")


def _steps(name: str, time: Integers, size: Integers, **line: Any) -> Figure:
    return {
        "name": _text(name),
        "x": (time / 1e9).tolist(),
        "y": np.round(size / MIB, 6).tolist(),
        "mode": "lines",
        "line": {"shape": "hv", "simplify": False, **line},
        "hovertemplate": "%{y:,.2f} MiB",
    }


def _timeline(data: list[Figure]) -> Figure:
    layout = {
        "height": 320,
        "margin": {"l": 60, "r": 10, "t": 25, "b": 45},
        "xaxis": {"title": {"text": "seconds"}},
        "yaxis": {"title": {"text": "MiB"}, "rangemode": "tozero"},
        "hovermode": "x unified",
        "showlegend": True,
    }
    return {"data": data, "layout": layout}


def _stacked(result: Result, space: Space, analysis: Analysis) -> Figure:
    recording = result.recording
    holders = sorted([*space.at_peak, *space.at_exit], key=lambda holder: -holder.bytes)
    top = [n for n in dict.fromkeys(analysis.lines.number(h.line) for h in holders) if n]
    del top[_TOP_LINES:]
    time, sizes = stacked_curves(analysis, recording.space_names.index(space.name), top, _BUCKETS)
    time, sizes = np.append(time, recording.duration), np.vstack([sizes, sizes[-1]])
    names = [
        *(analysis.lines.frames[line].place[:50] for line in top),
        "other lines" if top else "live",
    ]
    colours = [*_COLOURS[: len(top)], _GREY if top else _COLOURS[0]]
    figure = _timeline(
        [
            {**_steps(name, time, size, width=0, color=colour), "stackgroup": "live"}
            for name, size, colour in zip(names, sizes.T, colours, strict=True)
            if size.any()
        ]
    )
    # An outline, since the area of a short peak is narrower than a pixel.
    figure["data"].append(_steps("live in all", time, sizes.sum(axis=1), width=1, color="#333"))
    figure["layout"]["shapes"] = [
        {"type": "line", "yref": "paper", "y0": 0, "y1": 1, "line": {"color": "#c0392b"}}
        | dict.fromkeys(("x0", "x1"), failure.time / 1e9)
        for failure in result.failures.latest[-20:]
        if failure.space == space.name
    ]
    return figure


def _flame(space: Space) -> Figure:
    sizes: Counter[tuple[Frame, ...]] = Counter()
    own_lines = {holder.line for holder in space.at_peak}
    for stack, size, _ in (pair for holder in space.at_peak for pair in holder.stacks):
        path = stack.frames[::-1]
        for depth in range(len(path) + 1):
            sizes[path[:depth]] += size
    paths = [path for path, size in sizes.items() if size >= space.peak * _LEAST_FLAME_SHARE]
    ids = {path: str(number) for number, path in enumerate(paths)}

    def label(path: tuple[Frame, ...]) -> str:
        name = f"{path[-1].place} {path[-1].function}".strip() if path else "all"
        return _text(f"{name} ({format_size(sizes[path])})")

    flame = {
        "type": "icicle",
        "ids": list(ids.values()),
        "parents": [ids[path[:-1]] if path else "" for path in paths],
        "labels": [label(path) for path in paths],
        "values": [sizes[path] for path in paths],
        "hovertext": [_text(path[-1].source) if path else "" for path in paths],
        "hoverinfo": "label+text",
        "branchvalues": "total",
        "tiling": {"orientation": "v", "flip": "y"},
        "marker": {"colors": ["#f6b26b" if p and p[-1] in own_lines else "#d5dde5" for p in paths]},
        "leaf": {"opacity": 1},
    }
    height = 40 + 28 * min(max(map(len, paths), default=0) + 1, 30)
    layout = {"height": height, "margin": {"l": 60, "r": 10, "t": 25, "b": 10}}
    return {"data": [flame], "layout": layout}
