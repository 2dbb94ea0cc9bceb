"""The memtrace command. Each verb imports what it needs when it is called."""

from __future__ import annotations

import argparse
import io
import json
import os
import sys
from pathlib import Path
from typing import TYPE_CHECKING

from memtrace._errors import MemtraceError, tell
from memtrace._export.formats import FORMATS
from memtrace._units import parse_size

if TYPE_CHECKING:
    from memtrace._jobs.jobs import Survey

# The flags of `run`: the name of the value, if there is one, and the help.
_SETTINGS = {
    "dir": ("FOLDER", "where the files go (default: here)"),
    "spaces": ("NAMES", "any of Cuda,CudaUVM,CudaHostPinned,Host (default: all)"),
    "depth": ("N", "frames kept for each allocation (default: 64)"),
    "quiet": (None, "print nothing at exit"),
    "max_size": ("SIZE", "the size past which the trace turns coarse (default: 1GiB)"),
    "events": (None, "also write HOST-PID.mem_events"),
    "copies": (None, "also record copies and other libraries' allocations (needs CUPTI)"),
    "ranks": ("RANKS", "the ranks to trace, such as 0,4-7 (default: all)"),
}


def main() -> int:
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    own, program = _split_off_program(sys.argv[1:])
    options = _parser().parse_args(own, argparse.Namespace(program=program))
    try:
        status: int = options.verb(options) or 0
        if sys.stdout:
            sys.stdout.flush()
    except MemtraceError as error:
        tell(str(error))
        return 2
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 141
    except OSError as error:
        tell(str(error))
        return 2
    except KeyboardInterrupt:
        return 130
    return status


def _flag(name: str) -> str:
    return "--" + name.replace("_", "-")


def _split_off_program(arguments: list[str]) -> tuple[list[str], list[str]]:
    """The program's own arguments are kept from argparse, which would interpret some of them."""
    if arguments[:1] != ["run"]:
        return arguments, []
    take_values = [_flag(name) for name, (value, _) in _SETTINGS.items() if value]
    at = 1
    while (
        at < len(arguments) and arguments[at].startswith("-") and arguments[at] not in ("--", "-m")
    ):
        at += 2 if arguments[at] in take_values else 1
    return arguments[:at], arguments[at:]


def _positive(text: str) -> int:
    if not text.isdecimal() or not int(text):
        raise argparse.ArgumentTypeError("expected a number above zero")
    return int(text)


def _size(text: str) -> int:
    try:
        return parse_size(text)
    except ValueError as error:
        raise argparse.ArgumentTypeError(str(error)) from None


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser("memtrace", description="Memory tracer for CuPy and NumPy.")
    verbs = parser.add_subparsers(required=True, metavar="COMMAND")

    def verb(function: object, name: str, text: str, reads: bool = True) -> argparse.ArgumentParser:
        added = verbs.add_parser(name, help=text, description=text, allow_abbrev=False)
        added.set_defaults(verb=function)
        if reads:
            path_help = "a trace, a Kokkos text file, or a folder of them"
            added.add_argument("paths", nargs="+", metavar="PATH", help=path_help)
        return added

    run = verb(_run, "run", "trace a script, a module or any command", reads=False)
    run.usage = "memtrace run [flags] script.py ARGS | -m module ARGS | -- any command"
    for name, (value, text) in _SETTINGS.items():
        if value:
            run.add_argument(_flag(name), metavar=value, help=text)
        else:
            run.add_argument(_flag(name), action="store_const", const="1", help=text)

    summary = verb(_summary, "summary", "say who holds the memory, and why")
    summary.add_argument("--json", action="store_true", help="print JSON")
    summary.add_argument("--stacks", action="store_true", help="show each holder's full stack")
    summary.add_argument("--top", type=_positive, default=5, metavar="N", help="holders to show")

    export = verb(_export, "export", "write another format")
    export.add_argument("--to", required=True, choices=FORMATS)
    export.add_argument("-o", "--output", help="a file or a folder (default: beside the input)")

    plot = verb(_plot, "plot", "draw the timelines")
    plot.add_argument("-o", "--output", default="usage.png", help="a .png, .svg or .pdf file")

    report = verb(_report, "report", "write one HTML page that works offline")
    report.add_argument("-o", "--output", default="report.html", help="default: report.html")

    bandwidth = verb(_bandwidth, "bandwidth", "measure this machine's links", reads=False)
    bandwidth.add_argument("--json", action="store_true", help="print JSON")
    bandwidth.add_argument(
        "--max-size", type=_size, default="256MiB", metavar="SIZE", help="default: 256MiB"
    )
    return parser


def _run(options: argparse.Namespace) -> int:
    from memtrace._cli.run import run

    return run(options.program, {name: getattr(options, name) for name in _SETTINGS})


def _summary(options: argparse.Namespace) -> None:
    from memtrace._cli.progress_bar import progress_bar
    from memtrace._jobs.jobs import survey
    from memtrace._report.holder_tables import Detail
    from memtrace._report.job_summary import summary_of_all
    from memtrace._report.layout import as_text
    from memtrace._report.summary_json import summary_json

    with progress_bar():
        if options.json:
            summary = summary_json(options.paths, options.stacks)
            for message in summary["unreadable"]:
                tell(message)
            text = json.dumps(summary, indent=1)
        else:
            detail = Detail(options.top, options.stacks)
            text = as_text(summary_of_all(survey(options.paths), detail))
    print(text)


def _export(options: argparse.Namespace) -> None:
    from memtrace._cli.progress_bar import progress_bar
    from memtrace._export.export import export

    with progress_bar():
        written = list(export(options.paths, options.to, options.output))
    for path in written:
        tell(f"wrote {path}")


def _latest_runs(options: argparse.Namespace, most: int) -> Survey:
    from memtrace._export.export import refuse_to_replace
    from memtrace._jobs.jobs import survey

    found = survey(options.paths)
    inputs = [path for job in found.jobs for member in job.members for path in member.paths]
    refuse_to_replace(Path(options.output), inputs)
    for message in found.unreadable:
        tell(message)
    if len(found.jobs) > most:
        tell(f"showing the latest {most} of {len(found.jobs)} runs; name files to see others.")
        del found.jobs[:-most]
    return found


def _plot(options: argparse.Namespace) -> None:
    from memtrace._cli.progress_bar import progress_bar
    from memtrace._report import plot

    with progress_bar():
        plot.write(_latest_runs(options, plot.MOST_RUNS).jobs, Path(options.output))
    tell(f"wrote {options.output}")


def _report(options: argparse.Namespace) -> None:
    from memtrace._cli.progress_bar import progress_bar
    from memtrace._report import page

    with progress_bar():
        page.write(_latest_runs(options, page.MOST_RUNS), Path(options.output))
    tell(f"wrote {options.output}")


def _bandwidth(options: argparse.Namespace) -> None:
    from memtrace._cli.bandwidth import measure, sections_of
    from memtrace._report.layout import as_text

    measurements = measure(options.max_size)
    if options.json:
        print(json.dumps({"measurements": [m._asdict() for m in measurements]}, indent=1))
    else:
        print(as_text(sections_of(measurements)))
