"""Programs whose stacks are costly to learn: long modules, and code that keeps dying."""

import os
import statistics
import subprocess
import sys

from tables import print_table

ROUNDS = 5

LONG_MODULE = """
import time, numpy as np
started = time.process_time()
{lines}
print(time.process_time() - started)
"""

DEEP_STACKS = """
import time, numpy as np
def descend(depth, path):
    if not depth:
        return np.empty(16)
    if path & 1:
        return descend(depth - 1, path >> 1)
    return descend(depth - 1, path >> 1)
def passes(count, with_eval):
    started = time.process_time()
    for _ in range(count):
        for path in range(200):
            descend(40, path)
        if with_eval:
            eval("np.empty(16)")
    return time.process_time() - started
passes(1, False)
turns = [(passes(10, False), passes(10, True)) for _ in range(10)]
print(*map(sum, zip(*turns)))
"""


def run(folder):
    def seconds(program):
        (folder / "job.py").write_text(program)
        environment = {**os.environ, "MEMTRACE": "1", "MEMTRACE_QUIET": "1"}
        output = subprocess.check_output([sys.executable, "job.py"], cwd=folder, env=environment)
        return [float(word) for word in output.split()]

    def lines(count):
        return seconds(LONG_MODULE.format(lines="x = np.empty(16)\n" * count))[0]

    def row(work, pairs):
        less, more = (
            f"{1000 * statistics.median(times):.1f}" for times in zip(*pairs, strict=True)
        )
        return [work, less, more, f"{statistics.median(b / a for a, b in pairs):.2f}"]

    rows = [
        row(
            "5,000 and 20,000 allocating lines of one module",
            [(lines(5000), lines(20000)) for _ in range(ROUNDS)],
        ),
        row(
            "200 deep stacks, without and with an allocating `eval` in each pass",
            [seconds(DEEP_STACKS) for _ in range(ROUNDS)],
        ),
    ]
    print_table(
        "Learning stacks: milliseconds of CPU time", ["Work", "First", "Second", "Ratio"], rows
    )
