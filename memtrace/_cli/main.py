"""Parses the command line, calls the verb, and turns errors into messages and a status."""

from __future__ import annotations

import argparse
import gc
import io
import os
import sys

from memtrace import __version__
from memtrace._cli import (
    bandwidth,
    compare,
    export,
    forecast,
    patch,
    plot,
    report,
    run,
    summary,
    watch,
)
from memtrace._errors import MemtraceError, tell

# Each has add_arguments(parser) and main(options), and its docstring is its help. It imports what
# is heavy only when it is called.
_VERBS = (run, summary, patch, compare, forecast, watch, export, plot, report, bandwidth)


def main() -> int:
    """Runs the command in sys.argv, and returns the exit status."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    own, program = run.split_off_program(sys.argv[1:])
    options = _parser().parse_args(own, argparse.Namespace(program=program))
    if options.verb not in (run.main, forecast.main):  # whose programs get the environment as it is
        os.environ["OPENBLAS_NUM_THREADS"] = "1"  # or NumPy starts a thread for each core
    try:
        status: int = options.verb(options) or 0
        if sys.stdout:
            sys.stdout.flush()
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 141
    except (MemtraceError, OSError) as error:
        tell(str(error))
        return 2
    except MemoryError:
        tell("there is not enough memory to read this. Name fewer files, or raise the limit.")
        return 2
    except KeyboardInterrupt:
        return 130
    gc.freeze()  # spares the collections at exit
    return status


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser("memtrace", description="Memory tracer for GPU Python.")
    parser.add_argument("--version", action="version", version=f"memtrace {__version__}")
    verbs = parser.add_subparsers(required=True, metavar="COMMAND")
    for module in _VERBS:
        name, text = module.__name__.rpartition(".")[2], module.__doc__
        verb = verbs.add_parser(name, help=text, description=text, allow_abbrev=False)
        verb.set_defaults(verb=module.main)
        module.add_arguments(verb)
    return parser
