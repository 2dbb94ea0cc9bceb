"""The summary as JSON. Its keys are public: docs/formats.md lists them."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from memtrace._format.spaces import CUDA
from memtrace._jobs.comparison import Pooled
from memtrace._jobs.jobs import Job, survey
from memtrace._jobs.members import Member
from memtrace._model.card import DriverSample
from memtrace._model.copies import Copies
from memtrace._model.failures import Failure
from memtrace._model.holders import Holder, Holdings
from memtrace._model.keepers import Kept
from memtrace._model.lines import Blame
from memtrace._model.model import Model
from memtrace._model.regions import Region
from memtrace._model.savings.findings import Saving
from memtrace._model.usage import SpaceUsage
from memtrace._read.frames import Frame

Json = dict[str, Any]


def summary_json(paths: Sequence[str], stacks: bool, blame: Blame | None = None) -> Json:
    processes: list[Json] = []
    found = survey(paths, lambda result: processes.append(process_json(result, stacks)), blame)
    processes.sort(key=lambda process: (process["rank"] is None, process["rank"]))
    return {
        "processes": processes,
        "jobs": [_job(job) for job in found.jobs if job.has_sums],
        "unreadable": found.unreadable,
    }


def process_json(result: Model, stacks: bool = False) -> Json:
    recording, process = result.recording, result.recording.process
    return {
        "host": process.host,
        "pid": process.pid,
        "rank": process.rank,
        "size": process.size,
        "complete": recording.complete,
        "job": process.job,
        "parent_pid": process.parent,
        "command": process.command,
        "start_time": process.start and process.start / 1e9,
        "gpus": {str(device): uuid for device, uuid in process.gpus.items()},
        "max_rss_bytes": result.max_rss,
        "gpu_peak_bytes": result.gpu_peak,
        "raised": process.raised,
        "died_of_memory": result.failures.last_was_fatal,
        "traced_spaces": process.spaces,
        "coarse": recording.coarse_from is not None,
        "warnings": [warning.text for warning in recording.warnings],
        "warning_codes": [warning.code for warning in recording.warnings],
        "warning_spaces": [list(warning.spaces) for warning in recording.warnings],
        "spaces": {name: _space(space, stacks) for name, space in result.spaces.items()},
        "failures": sorted(map(_failure, result.failures.latest), key=lambda f: -f["bytes"]),
        "copies": [_copies(copies) for copies in result.copies],
        "migrations": _migrations(result),
        "driver": [
            {"device": card.device, "highest": _sample(card.highest), "last": _sample(card.last)}
            for card in result.cards
        ],
        "libraries": {name: _holdings(held, stacks) for name, held in result.foreign.items()},
        "regions": [_region(region) for region in result.regions],
        "tasks": [
            {"name": t.name, "space": t.space, "peak_bytes": t.peak, "live_bytes": t.live}
            for t in result.tasks
        ],
        "savings": [
            _saving(name, saving)
            for name, savings in result.savings.items()
            for saving in savings.changes
        ],
        "advice": [{"cause": advice.cause, "text": advice.text} for advice in result.advice],
    }


def _place(line: Frame) -> Json:
    return {"file": line.file, "line": line.line}


def _places(sizes: dict[Frame, int]) -> list[Json]:
    return [{**_place(line), "bytes": size} for line, size in sizes.items()]


def _saving(space: str, saving: Saving) -> Json:
    return {
        "space": space,
        **_place(saving.line),
        "bytes": saving.bytes,
        "cause": saving.cause,
        "used_at": saving.used_at and _place(saving.used_at),
        "peak_after_bytes": saving.peak_after,
        "text": saving.text,
    }


def _holder(holder: Holder, stacks: bool) -> Json:
    line = holder.line
    facts: Json = {
        **_place(line),
        "bytes": holder.bytes,
        "source": line.source,
        "call": holder.call,
    }
    facts |= {"count": holder.count, "callers": _places(dict(holder.callers))}
    if stacks:
        facts["stacks"] = [
            {"bytes": size, "stack": [{**_place(f), "function": f.function} for f in stack.frames]}
            for stack, size, _ in holder.stacks
        ]
        facts["stack"] = facts["stacks"][0]["stack"]
    return facts


def kept_json(groups: list[Kept]) -> list[Json]:
    return [
        {
            **_place(kept.line),
            "bytes": kept.bytes,
            "count": kept.count,
            "shape": None if kept.shape is None else list(kept.shape),
            "dtype": kept.dtype,
            "path": kept.path,
            "cause": kept.cause,
        }
        for kept in groups
    ]


def _holdings(holdings: Holdings, stacks: bool) -> Json:
    return {
        "peak_bytes": holdings.peak,
        "live_bytes": holdings.live,
        "at_peak": [_holder(holder, stacks) for holder in holdings.at_peak],
        "at_exit": [_holder(holder, stacks) for holder in holdings.at_exit],
    }


def _space(space: SpaceUsage, stacks: bool) -> Json:
    figures = {
        **_holdings(space, stacks),
        "reserved_peak_bytes": space.pool.peak if space.pool else space.peak,
        "reserved_bytes": space.pool.at_exit if space.pool else space.live,
        "temporary": _places(space.temporary),
        "growing": _places(space.growing),
        "kept_at_peak": kept_json(space.kept_at_peak),
        "kept_at_exit": kept_json(space.kept_at_exit),
    }
    if space.devices:
        figures["devices"] = {str(n): _holdings(held, stacks) for n, held in space.devices.items()}
    return figures


def _failure(failure: Failure) -> Json:
    return {
        **_place(failure.line),
        "bytes": failure.bytes,
        "space": failure.space,
        "cause": failure.cause,
        "live_bytes": failure.live,
        "reserved_bytes": failure.reserved,
        "limit_bytes": failure.pool_limit or None,
        "shape": None if failure.shape is None else list(failure.shape),
        "dtype": failure.dtype,
        "kept": kept_json(failure.kept),
    }


def _copies(copies: Copies) -> Json:
    return {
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


def _migrations(result: Model) -> list[Json]:
    entries: list[Json] = [
        {**_place(moved.line), "direction": direction, "bytes": size}
        for moved in result.migrations
        for direction, size in (("HtoD", moved.to_device), ("DtoH", moved.to_host))
        if size
    ]
    return sorted(entries, key=lambda entry: -entry["bytes"])


def _region(region: Region) -> Json:
    spaces = {
        space: {"peak_bytes": peak, "retained_bytes": region.retained[space]}
        for space, peak in region.peak.items()
    }
    return {"name": region.name, "visits": region.visits, "spaces": spaces}


def _sample(sample: DriverSample) -> Json:
    return {
        "driver_bytes": sample.bytes,
        "whole_device": sample.whole_device,
        "live_bytes": sample.live[CUDA],
        "reserved_bytes": sample.reserved[CUDA],
        "library_bytes": sample.foreign,
        "parts": sample.parts,
    }


def _who(member: Member) -> Json:
    return {"host": member.process.host, "pid": member.process.pid, "rank": member.process.rank}


def _pooled(pooled: Pooled) -> Json:
    return {"possible_peak_bytes": pooled.possible_peak, "allocated_bytes": pooled.allocated}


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
                "pooled": _pooled(gpu.pooled) if gpu.pooled else None,
                "shared": gpu.is_shared,
                "processes": [_who(member) for member in gpu.members],
            }
            for gpu in job.gpus
        ],
        "hosts": [
            {
                "host": host,
                "peak_bytes": peaks,
                "pooled": {space: _pooled(pooled) for space, pooled in job.pooled[host].items()},
            }
            for host, peaks in job.hosts.items()
        ],
        "unfinished": [_who(member) for member in job.members if not member.recording.complete],
        "missing_ranks": job.missing_ranks,
    }
