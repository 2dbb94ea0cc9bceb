"""What scanning the heap costs: one scan, a heap ten times as large, and the solver."""

import importlib.util
import os
import statistics
import subprocess
import sys
import time

from solver import SAMPLE
from tables import print_table, spread

ROUNDS = 5
SOLVER_ROUNDS = 6

PRELUDE = """
import gc, time
import numpy as np
from memtrace._record import _core, session

def seconds(work):
    started = time.thread_time()
    work()
    return time.thread_time() - started

def scan():
    assert _core.heap_scan(session.running[0].recorder)

arrays = [np.empty(1 << 20) for _ in range(100)]
"""

BESIDE_THE_COLLECTOR = """
import torch
gc.collect()
for _ in range({rounds}):
    print(seconds(gc.collect), seconds(scan))
"""

# Each record is four containers, and one in a hundred has an array.
GROWING = """
class Record:
    def __init__(self, number, before):
        self.before, self.tags = before, {{"items": [number, (self,)]}}
        self.array = None if number % 100 else np.empty(16)

def scan_of(count):
    records = [None]
    for number in range(count):
        records.append(Record(number, records[-1]))
    time_taken = seconds(scan)
    del records
    gc.collect()
    return time_taken

gc.disable()
for _ in range({rounds}):
    print(scan_of(50_000), scan_of(500_000))
"""

# Explain also follows uses and copies, which have a benchmark of their own.
SCANS_ALONE = """
import os, runpy
if os.environ["MEMTRACE"] == "1":
    from memtrace._record.adapters import cupti, uses
    cupti.is_wanted = uses.is_wanted = lambda settings: False
runpy.run_path({sample!r}, run_name="__main__")
"""


def run(folder, has_gpu):
    def pairs(program):
        environment = {**os.environ, "MEMTRACE": "1", "MEMTRACE_QUIET": "1"}
        command = [sys.executable, "-c", PRELUDE + program.format(rounds=ROUNDS)]
        output = subprocess.check_output(command, cwd=folder, env=environment, text=True)
        return [[float(word) for word in line.split()] for line in output.splitlines()]

    def solver(switch):
        command = [sys.executable, "-c", SCANS_ALONE.format(sample=str(SAMPLE))]
        environment = {**os.environ, "MEMTRACE": switch, "MEMTRACE_EXPLAIN": "1"}
        started = time.perf_counter()
        flags = [] if has_gpu else ["--cpu", "--size=512"]
        subprocess.run(
            [*command, *flags], cwd=folder, env=environment, check=True, capture_output=True
        )
        return time.perf_counter() - started

    def row(work, pairs):
        times = (f"{1000 * statistics.median(side):.1f}" for side in zip(*pairs, strict=True))
        ratios = [second / first for first, second in pairs]
        return [work, *times, f"{statistics.median(ratios):.2f} ± {spread(ratios):.2f}"]

    rows = [row("A scan at 200,000 and at 2,000,000 objects, CPU time", pairs(GROWING))]
    if importlib.util.find_spec("torch"):
        work = "`gc.collect()` and a scan, with PyTorch imported, CPU time"
        rows.append(row(work, pairs(BESIDE_THE_COLLECTOR)))
    solver("0")  # compiles the kernels
    runs = [(solver("0"), solver("1")) for _ in range(SOLVER_ROUNDS)]
    rows.append(row("solver.py, untraced and with the scans of explain", runs))
    print_table("Scanning the heap: milliseconds", ["Work", "First", "Second", "Ratio"], rows)
