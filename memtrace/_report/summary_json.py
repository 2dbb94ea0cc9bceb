"""The summary as JSON. Its keys are public: docs/formats.md lists them."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from memtrace._analysis.accounts import Account
from memtrace._analysis.advice.rules import advice_for
from memtrace._analysis.analysis import Analysis, DriverSample
from memtrace._analysis.holders import stack_of
from memtrace._format.layout import CUDA, CUDA_UVM, FOREIGN, LIVE
from memtrace._jobs.jobs import Job, survey
from memtrace._jobs.members import Member
from memtrace._read.events import Integers
from memtrace._read.stacks import Frame
from memtrace._report.summary import cause_of

Json = dict[str, Any]


def summary_json(paths: Sequence[str], stacks: bool) -> Json:
    processes: list[Json] = []
    found = survey(paths, lambda analysis: processes.append(_Process(analysis, stacks).json()))
    processes.sort(key=lambda process: (process["rank"] is None, process["rank"]))
    return {
        "processes": processes,
        "jobs": [_job(job) for job in found.jobs if len(job.members) > 1],
        "unreadable": found.unreadable,
    }


def _place(line: Frame) -> Json:
    return {"file": line.file, "line": line.line}


def _largest_first(items: list[Json], key: str = "bytes") -> list[Json]:
    return sorted(items, key=lambda item: -item[key])


class _Process:
    def __init__(self, analysis: Analysis, stacks: bool) -> None:
        self._analysis = analysis
        self._recording = analysis.recording
        self._with_stacks = stacks

    def json(self) -> Json:
        analysis, recording, names = self._analysis, self._recording, self._recording.space_names
        process = recording.process
        libraries = {name: analysis.account(FOREIGN, space) for space, name in enumerate(names)}
        return {
            "host": process.host,
            "pid": process.pid,
            "rank": process.rank,
            "complete": recording.complete,
            "job": process.job,
            "parent_pid": process.parent,
            "command": process.command,
            "start_time": process.start and process.start / 1e9,
            "gpus": {str(device): uuid for device, uuid in process.gpus.items()},
            "max_rss_bytes": analysis.max_rss,
            "coarse": recording.coarse_from is not None,
            "warnings": recording.caveats,
            "spaces": {names[space]: self._space(space) for space in recording.spaces},
            "failures": self._failures(),
            "copies": self._copies(),
            "driver": [
                {
                    "device": device,
                    "highest": _sample(highest),
                    "last": _sample(analysis.last_driver[device]),
                }
                for device, highest in sorted(analysis.highest_driver.items())
            ],
            "libraries": {name: self._account(a) for name, a in libraries.items() if a.peak},
            "regions": self._regions(),
            "tasks": _largest_first(
                [
                    {"name": task, "space": names[s], "peak_bytes": a.peak, "live_bytes": a.level}
                    for (task, s), a in analysis.tasks.items()
                ],
                "peak_bytes",
            ),
            "advice": [advice._asdict() for advice in advice_for(analysis)],
        }

    def _holders(self, by_stack: Integers) -> list[Json]:
        if self._recording.from_kokkos and len(self._recording.stacks) == 1:
            return []  # a timeline alone names nobody
        holders = []
        for holder in self._analysis.holders(by_stack):
            stack = stack_of(holder)
            holders.append(
                {
                    **_place(stack.line),
                    "bytes": holder.bytes,
                    "source": holder.source,
                    "call": stack.call,
                }
            )
            if self._with_stacks:
                holders[-1]["stack"] = [{**_place(f), "function": f.function} for f in stack.frames]
        return holders

    def _account(self, account: Account) -> Json:
        return {
            "peak_bytes": account.peak,
            "live_bytes": account.level,
            "at_peak": self._holders(account.at_peak),
            "at_exit": self._holders(account.now),
        }

    def _space(self, space: int) -> Json:
        analysis, live = self._analysis, self._analysis.live(space)

        def by_line(sizes: dict[int, int]) -> list[Json]:
            lines = self._recording.stacks.lines
            known = ((line, size) for line, size in sizes.items() if line and size)
            return _largest_first([{**_place(lines[line]), "bytes": size} for line, size in known])

        figures = {
            **self._account(live),
            "reserved_peak_bytes": analysis.reserved_peak(space),
            "reserved_bytes": analysis.reserved_at_exit(space),
            "temporary": by_line(live.temporaries()),
            "growing": by_line(live.growth()),
        }
        if space in (CUDA, CUDA_UVM) and not self._recording.from_kokkos:
            accounts = {str(d): analysis.account(LIVE, space, d) for d in self._recording.devices}
            figures["devices"] = {d: self._account(a) for d, a in accounts.items() if a.peak}
        return figures

    def _failures(self) -> list[Json]:
        return _largest_first(
            [
                {
                    **_place(failure.line),
                    "bytes": failure.bytes,
                    "space": self._recording.space_names[failure.space],
                    "cause": cause_of(failure),
                    "live_bytes": failure.live,
                    "reserved_bytes": failure.reserved,
                    "limit_bytes": failure.pool_limit or None,
                }
                for failure in self._analysis.failures
            ]
        )

    def _copies(self) -> list[Json]:
        return [
            {
                **_place(copies.line),
                "direction": copies.direction,
                "bytes": copies.bytes,
                "count": copies.count,
                "memory": copies.memory,
                "device": copies.device,
                "target_device": copies.target_device,
                "seconds": copies.nanoseconds / 1e9 if copies.rate else None,
                "bytes_per_second": copies.rate,
            }
            for copies in self._analysis.copies.copies()
        ]

    def _regions(self) -> list[Json]:
        names = self._recording.space_names
        return [
            {
                "name": region.name,
                "visits": region.visits,
                "spaces": {
                    names[space]: {"peak_bytes": peak, "retained_bytes": region.retained[space]}
                    for space, peak in region.peak.items()
                },
            }
            for region in self._analysis.regions.regions()
        ]


def _sample(sample: DriverSample) -> Json:
    return {
        "driver_bytes": sample.bytes,
        "whole_device": sample.whole_device,
        "live_bytes": sample.live,
        "reserved_bytes": sample.reserved,
        "library_bytes": sample.libraries,
    }


def _who(member: Member) -> Json:
    return {"host": member.process.host, "pid": member.process.pid, "rank": member.process.rank}


def _job(job: Job) -> Json:
    return {
        "processes": [_who(member) for member in job.members],
        "spaces": {
            space: {
                which: {**_who(member), "peak_bytes": member.peaks[space]}
                for which, member in zip(("minimum", "median", "maximum"), spread, strict=True)
            }
            for space, spread in job.spreads.items()
        },
        "gpus": [
            {
                "uuid": gpu.uuid,
                "peak_bytes": gpu.peak,
                "shared": gpu.is_shared,
                "processes": [_who(member) for member in gpu.members],
            }
            for gpu in job.gpus
        ],
        "hosts": [{"host": host, "peak_bytes": peaks} for host, peaks in job.hosts.items()],
        "unfinished": [_who(member) for member in job.members if not member.complete],
        "missing_ranks": job.missing_ranks,
    }
