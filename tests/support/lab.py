"""A folder in which a test writes small programs and runs them through the real command."""

import json
import os
import subprocess
import sys
import sysconfig
import textwrap
from pathlib import Path

import numpy as np

import memtrace

KIB, MIB, GIB = 1 << 10, 1 << 20, 1 << 30
SUPPORT = Path(__file__).parent
TESTS = SUPPORT.parent
SAMPLES = TESTS.parent / "samples"
MEMTRACE = str(Path(sysconfig.get_path("scripts"), "memtrace"))
HOST = os.uname().nodename
ON = {"MEMTRACE": "1"}
_FOREIGN = ("MEMTRACE", "SLURM_", "OMPI_COMM", "PMI", "PYTEST_", "COLUMNS")


class Lab:
    def __init__(self, folder):
        self.folder = folder
        self.environment = {k: v for k, v in os.environ.items() if not k.startswith(_FOREIGN)}
        self.environment["OPENBLAS_NUM_THREADS"] = "1"

    def write(self, source, name="job.py"):
        path = self.folder / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(textwrap.dedent(source).lstrip("\n"))
        return path

    def line(self, text, name="job.py"):
        """The number of the one line of the program that contains this text."""
        lines = (self.folder / name).read_text().splitlines()
        (number,) = [number for number, line in enumerate(lines, 1) if text in line]
        return number

    def start(self, *command, env=None, **options):
        options = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, **options}
        environment = {**self.environment, **(env or {})}
        command = [str(word) for word in command]
        return subprocess.Popen(command, cwd=self.folder, env=environment, text=True, **options)

    def run(self, *command, status=0, input="", **options):
        with self.start(*command, stdin=subprocess.PIPE, **options) as process:
            try:
                output, errors = process.communicate(input, timeout=300)
            finally:
                process.kill()
        assert status in (None, process.returncode), f"{process.returncode}\n{output}\n{errors}"
        return subprocess.CompletedProcess(command, process.returncode, output, errors)

    def python(self, *arguments, **options):
        return self.run(sys.executable, *arguments, **options)

    def memtrace(self, *arguments, **options):
        return self.run(MEMTRACE, *arguments, **options)

    def trace(self, source, *flags, **options):
        """Runs the program under `memtrace run`, and returns its one process's summary."""
        self.result = self.memtrace("run", *flags, self.write(source), **options)
        return self.process()

    def summary(self, *paths):
        return json.loads(self.memtrace("summary", *(paths or ["."]), "--json").stdout)

    def process(self, *paths):
        (process,) = self.summary(*paths)["processes"]
        return process

    def text(self, *arguments):
        """The summary, with its wrapping and padding taken out."""
        return " ".join(self.memtrace("summary", *(arguments or ["."])).stdout.split())

    def files(self, pattern="*.memtrace"):
        return sorted(self.folder.glob(pattern))

    def file(self, pattern="*.memtrace"):
        (path,) = self.files(pattern)
        return path

    def sizes(self, space):
        return memtrace.read(self.file()).timeline(space).size.tolist()

    def changes(self, space):
        return np.diff(self.sizes(space), prepend=0).tolist()


def by_line(holders, least=0):
    return {holder["line"]: holder["bytes"] for holder in holders if holder["bytes"] >= least}


def codes(process):
    return [finding["code"] for finding in process["findings"]]


def causes(process):
    return [advice["cause"] for advice in process["advice"]]


def columns(path):
    """The words of a .memspace_usage file's rows, by column."""
    return list(zip(*(row.split() for row in path.read_text().splitlines()[2:]), strict=True))


def compile_library(source, target, *flags):
    include = sysconfig.get_path("include")
    command = ["cc", "-shared", "-fPIC", "-Wall", "-Werror", f"-I{include}", *flags]
    environment = {k: v for k, v in os.environ.items() if k != "LD_PRELOAD"}
    subprocess.run([*command, source, "-o", target, "-ldl"], check=True, env=environment)
    return target


def kept_facts(groups):
    return [(g["line"], g["bytes"] // MIB, g["count"], g["cause"]) for g in groups]
