"""The page: one HTML file that needs no network. Its other files are inlined into it."""

from __future__ import annotations

import base64
import gzip
import json
from importlib import resources
from pathlib import Path
from string import Template

from memtrace._jobs.jobs import Survey
from memtrace._report.charts.pictures import Picture, heading_of, pictures_of
from memtrace._report.job_summary import summary_of_job, unreadable_sections
from memtrace._report.markup import as_html, escaped
from memtrace._report.page.data import Data, runs_data
from memtrace._report.sections.holders import Detail
from memtrace._writing import whole_file

MAX_RUNS = 5
_SCRIPTS = (
    "text",
    "curves",
    "history",
    "chart",
    "timeline",
    "holders",
    "blocks",
    "explorer",
    "start",
)


def write(survey: Survey, path: Path) -> None:
    """Writes the page."""
    pictures, spaces = pictures_of(survey.jobs)
    articles = list(map(_article, pictures, runs_data(pictures, spaces)))
    page = Template(_file("page.html")).substitute(
        title=escaped(heading_of(pictures[-1])),
        style=_file("page.css"),
        body=as_html(unreadable_sections(survey)) + "\n".join(reversed(articles)),
        script="\n".join(_file(f"{name}.js") for name in _SCRIPTS),
    )
    with whole_file(path) as put:
        put(page.encode())


def _file(name: str) -> str:
    return resources.files(__package__).joinpath(name).read_text("utf-8")


def _article(picture: Picture, data: Data) -> str:
    heading, *sections = summary_of_job(picture.job, Detail())
    packed = gzip.compress(json.dumps(data, separators=(",", ":")).encode(), 3, mtime=0)
    parts = [
        f"<h1>{escaped(picture.name)}</h1>" * bool(picture.name),
        as_html([heading, *(section for section in sections if section.is_finding)]),
        f'<script type="text/plain">{base64.b64encode(packed).decode()}</script>' * bool(data),
        as_html([section for section in sections if not section.is_finding]),
    ]
    return "<article>" + "\n".join(parts) + "</article>"
