"""The report: one HTML file that needs no network."""

from __future__ import annotations

import html
import json
from importlib import resources
from pathlib import Path
from string import Template

from memtrace._errors import missing_extra
from memtrace._jobs.jobs import Job, Survey
from memtrace._report.charts import Figure, job_charts, process_charts
from memtrace._report.job_summary import summary_of_job, title_of, unreadable_sections
from memtrace._report.markup import as_html
from memtrace._report.sections.holder_table import Detail
from memtrace._writing import printable, whole_file

try:
    from plotly.offline import get_plotlyjs
except ImportError:
    raise missing_extra("the report", "plotly", "report") from None

MOST_RUNS = 5
_DETAIL = Detail(top=20, stacks=True)


def write(survey: Survey, path: Path) -> None:
    figures: list[Figure] = []
    articles = [_article(job, figures) for job in reversed(survey.jobs)]
    page = Template(resources.files(__package__).joinpath("page.html").read_text()).substitute(
        title=html.escape(printable(title_of(survey.jobs[-1]))),
        body=as_html(unreadable_sections(survey)) + "\n".join(articles),
        # No "<" in the data, so that no name in it can close its script element.
        figures=json.dumps(figures, separators=(",", ":")).replace("<", "\\u003c"),
        plotly=get_plotlyjs(),
    )
    with whole_file(path) as put:
        put(page.encode())


def _article(job: Job, figures: list[Figure]) -> str:
    overview, *sections = summary_of_job(job, _DETAIL)
    charts = process_charts(job.outlier.result(), job.outlier.analysis())
    if len(job.members) > 1:
        name = job.outlier.process.name
        charts = job_charts(job) + [(f"{name}: {title}", figure) for title, figure in charts]
    parts = [as_html([overview, *(section for section in sections if section.is_finding)])]
    for title, figure in charts:
        parts.append(
            f"<figure><figcaption>{html.escape(printable(title))}</figcaption>"
            f'<div class="chart" data-figure="{len(figures)}"'
            f' style="height:{figure["layout"]["height"]}px"></div></figure>'
        )
        figures.append(figure)
    parts.append(as_html([section for section in sections if not section.is_finding]))
    return "<article>" + "\n".join(parts) + "</article>"
