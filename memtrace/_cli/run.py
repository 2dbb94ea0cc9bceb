"""`memtrace run`: starts a program with tracing on, and writes what it left if it was killed."""

from __future__ import annotations

import os
import shutil
import site
import sys

from memtrace._api import finish_if_left
from memtrace._cli.child import end_like, run_child
from memtrace._errors import MemtraceError, tell
from memtrace._jobs.runs import traces_of_run
from memtrace._record import identity
from memtrace._record.settings import Settings, variable_for


def run(program: list[str], flags: dict[str, str | None]) -> int:
    command = _command(program)
    settings = Settings(**flags)
    settings.make_folder()
    launcher = identity.Identity(identity.new_run())
    environment = {
        **os.environ,
        **{variable_for(name): value for name, value in flags.items() if value is not None},
        "MEMTRACE": "1",
        "MEMTRACE_DIR": settings.dir,
        identity.RUN_VARIABLE: launcher.run,
    }
    environment.pop(identity.FIRST_PROCESS_VARIABLE, None)
    try:
        status = run_child(command, environment)
    except OSError as error:
        tell(f"cannot run {command[0]}: {error.strerror}")
        return 127 if isinstance(error, FileNotFoundError) else 126

    # Each rank has a launcher of its own, which need not look at other hosts' files.
    prefix = "" if launcher.rank is None else os.uname().nodename
    traces = traces_of_run(settings.dir, launcher.run, prefix, blocks=True)
    for path in traces:
        finish_if_left(path, settings, settings.quiet)
    if not traces and command[0] != sys.executable and not settings.quiet and not prefix:
        tell("no trace: the command allocated nothing, or its Python has no memtrace installed.")
    return end_like(status)


def _command(program: list[str]) -> list[str]:
    if not program or program in (["--"], ["-m"]):
        raise MemtraceError("name a script, -m and a module, or -- and a command")
    if program[0] == "--":
        return program[1:]
    if not program[0].startswith("-") and not os.path.exists(program[0]):
        if shutil.which(program[0]):
            return program
        raise MemtraceError(f"{program[0]}: No such file or directory")
    folders = [*site.getsitepackages(), site.getusersitepackages()]
    if not any(os.path.exists(os.path.join(folder, "memtrace.pth")) for folder in folders):
        raise MemtraceError(
            "memtrace.pth is not in this Python's site-packages, so it cannot start the tracer."
            " Install memtrace without --target, or use `with memtrace.trace():`"
        )
    return [sys.executable, *program]
