"""The little that is kept of each process of a job, so that thousands fit in memory."""

from __future__ import annotations

from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from memtrace._analysis.analysis import Analysis
from memtrace._format.layout import LIVE
from memtrace._jobs.files import open_process
from memtrace._jobs.merging import StepFile, Steps
from memtrace._read.process import Process
from memtrace._read.recording import Recording


@dataclass(eq=False)
class Member:
    paths: list[Path]
    process: Process
    complete: bool
    running: bool
    failures: int
    caveats: list[str]
    peaks: dict[str, int]  # by the name of the space
    task_peaks: dict[tuple[str, str], int]  # by the names of task and space
    steps: dict[tuple[str, int], list[Steps]] = field(default_factory=dict)  # by space and device
    kept_analysis: Analysis | None = None

    @classmethod
    def of(cls, analysis: Analysis) -> Member:
        recording, names = analysis.recording, analysis.recording.space_names
        return cls(
            recording.paths,
            recording.process,
            recording.complete,
            recording.running,
            analysis.failure_count,
            recording.caveats,
            peaks={names[space]: analysis.live(space).peak for space in recording.spaces},
            task_peaks={(task, names[s]): a.peak for (task, s), a in analysis.tasks.items()},
        )

    def recording(self) -> Recording:
        return self.kept_analysis.recording if self.kept_analysis else open_process(self.paths)

    def analysis(self) -> Analysis:
        self.kept_analysis = self.kept_analysis or Analysis(self.recording())
        return self.kept_analysis

    def file_steps(self, recording: Recording, file: StepFile) -> None:
        """Puts the timelines on the wall clock, for sums over processes."""
        start, levels = self.process.start, dict[tuple[str, int], int]()
        if start is None:
            return
        for events in recording.events():
            for space in recording.spaces:
                in_space = events.where(LIVE, space)
                devices = events.device[in_space]
                for device in np.flatnonzero(np.bincount(devices)).tolist():
                    at, key = in_space[devices == device], (recording.space_names[space], device)
                    change = events.change(at)
                    levels[key] = levels.get(key, 0) + int(change.sum())
                    self.steps.setdefault(key, []).append(file.add(start + events.time[at], change))

        # When a process was killed is not known. A rank dies with its job, so its memory counts to
        # the end. Any other may have been replaced, so its memory counts to its last event.
        is_rank = self.process.rank is not None and not self.process.is_child
        if self.complete or not (is_rank or self.running):
            end = np.array([start + recording.duration])
            for key, level in levels.items():
                self.steps[key].append(file.add(end, np.array([-level])))
