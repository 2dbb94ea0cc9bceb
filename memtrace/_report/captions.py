"""Words that the plot and the page share."""

from __future__ import annotations

from memtrace._jobs.pictures import Picture
from memtrace._model.pictures.panels import Panels
from memtrace._report.job_summary import title_of
from memtrace._report.sections.overview import command_of


def heading_of(picture: Picture) -> str:
    members = picture.job.members
    heading = picture.name or title_of(picture.job)
    if not picture.name and len(members) == 1 and members[0].process.command:
        heading = f"{command_of(members[0].process.command)} ({heading})"
    return heading + " (incomplete)" * (not all(m.recording.complete for m in members))


def driver_label(panels: Panels) -> str:
    return "driver's figure" + " (whole device)" * panels.is_whole_device
