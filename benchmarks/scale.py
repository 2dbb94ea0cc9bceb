"""Time and memory for long traces and for many of them. Needs no GPU."""

import statistics
import subprocess
import sys
import time

from tables import print_table

MIB = 1 << 20
ROUNDS = 3

# Each program ends by printing what it measured. VmHWM is its own; ru_maxrss would be inherited.
PEAK = """
def peak():
    return int(open("/proc/self/status").read().split("VmHWM:")[1].split()[0]) / 1024
"""
RECORD = """
import sys, memtrace, numpy as np
before = peak()
with memtrace.trace(dir=sys.argv[1], quiet=True):
    held = np.empty(40 << 20, "u1")
    for _ in range(int(sys.argv[2]) // 2):
        np.empty(1024)
    recorded = peak()
print(recorded - before, peak() - recorded)
"""
RECORD_RANKS = """
import os, sys, memtrace, numpy as np
for rank in range(int(sys.argv[2])):
    if not os.fork():
        os.environ.update(PMI_RANK=str(rank), PMI_JOBID="job")
        memtrace.trace(dir=sys.argv[1]).__enter__()
        for _ in range(5000):
            np.empty(1024 + rank)
        os._exit(0)
    os.wait()
"""
COMMAND = """
import memtrace._cli.main
assert memtrace._cli.main.main() == 0
print(peak())
"""


def python(folder, program, *arguments):
    """The seconds that the program took, and the numbers on its last line."""
    command = [sys.executable, "-c", PEAK + program, *map(str, arguments)]
    started = time.perf_counter()
    output = subprocess.run(command, cwd=folder, check=True, capture_output=True, text=True).stdout
    return time.perf_counter() - started, *map(float, ["", *output.splitlines()][-1].split())


def memtrace(folder, *arguments):
    """Median seconds, and MiB of max RSS."""
    seconds, peaks = zip(*(python(folder, COMMAND, *arguments) for _ in range(ROUNDS)), strict=True)
    return statistics.median(seconds), max(peaks)


def run(folder):
    python(folder, RECORD, "short", 10**6)
    _, recording, writing = python(folder, RECORD, "long", 10**7)
    rows = [
        ["Recording 10 million events", f"adds {recording:.1f} MiB to max RSS"],
        ["Writing their timeline at exit", f"adds {max(writing, 0):.1f} MiB more"],
    ]

    python(folder, RECORD_RANKS, "few", 100)
    python(folder, RECORD_RANKS, "many", 1000)
    for small, large, title in (
        ("short", "long", "1 and of 10 million events"),
        ("few", "many", "100 and of 1,000 traces of 10,000 events"),
    ):
        (quick, _), (slow, peak) = (memtrace(folder, "summary", name) for name in (small, large))
        figures = f"{quick:.2f} s and {slow:.2f} s, {slow / quick:.1f} times; {peak:.0f} MiB"
        rows.append([f"`summary` of {title}", figures])
    print_table("Scale", ["Work", "Result"], rows)
