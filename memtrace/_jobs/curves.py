"""The timelines of a job's processes on one clock, for the plot and the report."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from memtrace._analysis.curves import curves_of
from memtrace._jobs.jobs import Job
from memtrace._jobs.members import Member
from memtrace._read.events import Integers

_MOST_PROCESSES = 32
_BUCKETS = 400


class Curve(NamedTuple):
    """One process's timeline of one space."""

    member: Member
    time: Integers
    size: Integers


def job_curves(job: Job) -> dict[str, list[Curve]]:
    """By space. Of a large job: the lowest, median and highest, and an even sample of the rest."""
    notable = {member for spread in job.spreads.values() for member in spread}
    every = -(-len(job.members) // _MOST_PROCESSES)
    curves: dict[str, list[Curve]] = {space: [] for space in job.spaces}
    for number, member in enumerate(job.members):
        if number % every and member not in notable:
            continue
        recording, start = member.recording, (member.process.start or 0) - job.start
        for space, rows in curves_of(member.analysis(), _BUCKETS).items():
            time = start + np.append(rows.time, recording.duration)
            size = np.append(rows.size, 0 if recording.complete else rows.size[-1:].sum())
            curves[recording.space_names[space]].append(Curve(member, time, size))
    return curves
