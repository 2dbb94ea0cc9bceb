"""A picture of the timelines: a panel for each space, on one time axis."""

from __future__ import annotations

import io
import itertools
from pathlib import Path
from typing import Any

import numpy as np

from memtrace._analysis.analysis import Analysis
from memtrace._analysis.curves import curves_of
from memtrace._analysis.regions import Visit, visits_of
from memtrace._analysis.result import Result
from memtrace._errors import MemtraceError, missing_extra
from memtrace._format.layout import RESERVED
from memtrace._jobs.curves import job_curves
from memtrace._jobs.jobs import Job
from memtrace._read.events import Integers
from memtrace._report.job_summary import title_of
from memtrace._units import GIB, KIB, MIB, format_size
from memtrace._writing import printable, whole_file

try:
    from matplotlib import rc_context
    from matplotlib.figure import Figure
except ImportError:
    raise missing_extra("plotting", "matplotlib", "plot") from None

FORMATS = ("png", "svg", "pdf")
MOST_RUNS = 3
_BUCKETS = 1500
_MOST_LANES = 4
_BLUE, _ORANGE, _GREEN, _GREY, _RED = "#1f5fa8", "#e08e0b", "#2e8b57", "#777777", "#c0392b"
_REGION_COLOURS = ("#c6dbef", "#c7e9c0", "#fdd0a2", "#dadaeb", "#fcbba1", "#d9d9d9", "#f7f4b8")


def write(jobs: list[Job], path: Path) -> None:
    kind = path.suffix.lstrip(".").lower()
    if kind not in FORMATS:
        raise MemtraceError(f"{path}: the name must end in .png, .svg or .pdf")
    with whole_file(path) as put:
        put(picture_of(jobs, kind))


def picture_of(jobs: list[Job], kind: str, dpi: int = 120) -> bytes:
    # A name with dollar signs is not a formula.
    with rc_context({"text.parse_math": False, "text.usetex": False, "font.size": 9}):
        panels = max(len(job.spaces) for job in jobs)
        figure = Figure(figsize=(10 * len(jobs), 1.6 + 1.9 * panels), layout="constrained")
        for part, job in zip(figure.subfigures(1, len(jobs), squeeze=False)[0], jobs, strict=True):
            finished = all(member.recording.complete for member in job.members)
            part.suptitle(printable(title_of(job)) + ("" if finished else " (incomplete)"))
            if not job.spaces:
                part.text(0.5, 0.5, "Nothing was allocated.", ha="center")
            elif len(job.members) == 1:
                _draw_process(part, job.members[0].result(), job.members[0].analysis())
            else:
                _draw_job(part, job)
        picture = io.BytesIO()
        figure.savefig(picture, format=kind, dpi=dpi)
    return picture.getvalue()


class _Panel:
    """One pair of axes, in a unit that suits its peak."""

    def __init__(self, axes: Any, title: str, highest: int, end: int) -> None:
        units = ((10 * GIB, GIB, "GiB"), (MIB, MIB, "MiB"), (0, KIB, "KiB"))
        self._unit, name = next((unit, name) for least, unit, name in units if highest >= least)
        self._axes, self._end = axes, end
        axes.set_title(printable(title), loc="left", fontsize=10)
        axes.set(ylabel=name, ylim=(0, 1.08 * max(highest, 1) / self._unit))
        axes.spines[["top", "right"]].set_visible(False)
        axes.margins(x=0.01)
        axes.grid(axis="y", alpha=0.25)

    def steps(self, time: Integers, size: Integers, fill: bool = False, **style: Any) -> None:
        if len(time):
            x = np.concatenate([time[:1], time, [max(self._end, time[-1])]]) / 1e9
            y = np.concatenate([[0], size, size[-1:]]) / self._unit
            self._axes.step(x, y, where="post", **style)
            if fill:
                self._axes.fill_between(x, y, step="post", color=style["color"], alpha=0.15, lw=0)


def _draw_process(figure: Any, result: Result, analysis: Analysis) -> None:
    recording, end = analysis.recording, analysis.recording.duration
    live, reserved = curves_of(analysis, _BUCKETS), curves_of(analysis, _BUCKETS, RESERVED)
    start = min(int(rows.time.min(initial=end)) for rows in live.values())
    lanes = _lanes(analysis)
    heights = [0.14 * len(lanes)] * bool(lanes) + [1] * len(live) + [0.55] * bool(result.max_rss)
    column = figure.subplots(len(heights), sharex=True, squeeze=False, height_ratios=heights)[:, 0]
    panels = iter(column)
    if lanes:
        _draw_regions(next(panels), lanes, end - min(start, lanes[0][0].start))

    for (space, rows), held, axes in zip(
        live.items(), result.spaces.values(), panels, strict=False
    ):
        title = f"{held.name}: peak {format_size(held.peak)}"
        if held.names_lines:
            title += f", top holder {held.at_peak[0].line.place[:60]}"
        panel = _Panel(axes, title, (held.pool or held).peak, end)
        panel.steps(*reserved[space][:2], label="reserved", color=_ORANGE, lw=2.2)
        panel.steps(rows.time, rows.high_water, label="high water", color=_GREY, lw=1, ls="--")
        panel.steps(rows.time, rows.size, fill=True, label="live", color=_BLUE, lw=1)
        if recording.coarse_from is not None:
            shade = {"color": _GREY, "alpha": 0.12, "lw": 0, "label": "coarse: peaks only"}
            axes.axvspan(recording.coarse_from / 1e9, end / 1e9, **shade)
        failures = [
            failure.time / 1e9 for failure in result.failures.latest if failure.space == held.name
        ]
        if failures:
            style = {"color": _RED, "ls": ":", "lw": 2, "label": "failed allocation"}
            axes.vlines(failures, 0, 1, transform=axes.get_xaxis_transform(), **style)

    if result.max_rss:
        time = np.concatenate([*(rows.time for rows in live.values()), [end]])
        rss = np.concatenate([*(r.process_high_water for r in live.values()), [result.max_rss]])
        title = f"Process max RSS: {format_size(result.max_rss)}"
        panel = _Panel(column[-1], title, result.max_rss, end)
        panel.steps(np.sort(time), np.sort(rss), label="process max RSS", color=_GREEN, lw=1.2)
    _finish(figure, column, "seconds")


def _lanes(analysis: Analysis) -> list[list[Visit]]:
    """Visits too close together to tell apart are drawn as one."""
    lanes: list[list[Visit]] = [[] for _ in range(_MOST_LANES)]
    finest = analysis.recording.duration // 500
    for visit in visits_of(analysis.reader):
        if visit.lane >= _MOST_LANES:
            continue
        lane = lanes[visit.lane]
        if lane and visit.end - lane[-1].start < finest:
            lane[-1] = lane[-1]._replace(end=visit.end)
        else:
            lane.append(visit)
    return [lane for lane in lanes if lane]


def _draw_regions(axes: Any, lanes: list[list[Visit]], span: int) -> None:
    palette = itertools.cycle(_REGION_COLOURS)
    colours = dict(
        zip(dict.fromkeys(v.name for lane in lanes for v in lane), palette, strict=False)
    )
    for row, lane in enumerate(lanes):
        bars = [(visit.start / 1e9, (visit.end - visit.start) / 1e9) for visit in lane]
        axes.broken_barh(bars, (row + 0.05, 0.9), color=[colours[visit.name] for visit in lane])
        for name, visits in itertools.groupby(lane, lambda visit: visit.name):
            first, *rest = visits
            stop = (rest or [first])[-1].end
            room = int(130 * (stop - first.start) / max(span, 1))
            if room >= min(len(name), 6):
                middle = (first.start + stop) / 2e9
                axes.text(middle, row + 0.5, printable(name)[:room], ha="center", va="center")
    axes.set_title("Regions", loc="left", fontsize=10)
    axes.set(ylim=(len(lanes), 0), yticks=[])
    axes.margins(x=0.01)
    axes.tick_params(bottom=False)
    axes.spines[:].set_visible(False)


def _draw_job(figure: Any, job: Job) -> None:
    curves = job_curves(job)
    end = max(int(curve.time[-1]) for of_space in curves.values() for curve in of_space)
    column = figure.subplots(len(job.spaces), sharex=True, squeeze=False)[:, 0]
    for space, axes in zip(job.spaces, column, strict=True):
        lowest, median, highest = (format_size(m.peaks[space]) for m in job.spreads[space])
        outlier = job.spreads[space].highest
        title = (
            f"{space}: peaks from {lowest}, median {median}, to {highest} ({outlier.process.name})"
        )
        panel = _Panel(axes, title, outlier.peaks[space], end)
        for curve in curves[space]:
            style: dict[str, Any] = {"label": "other processes", "color": _BLUE, "alpha": 0.6}
            if curve.member is outlier:
                style = {"label": "process with the highest peak", "color": _RED, "zorder": 3}
            panel.steps(curve.time, curve.size, lw=1.2, **style)
    _finish(figure, column, "seconds since the first process started")


def _finish(figure: Any, column: Any, time_label: str) -> None:
    column[-1].set_xlabel(time_label)
    column[-1].ticklabel_format(axis="x", useOffset=False)
    legend: dict[str, Any] = {}
    for axes in column:
        handles, labels = axes.get_legend_handles_labels()
        legend.update(zip(labels, handles, strict=True))
    figure.legend(legend.values(), legend, loc="outside lower center", ncols=6, frameon=False)
