"""The solver sample as a whole, from start to exit, with the files written."""

import os
import statistics
import subprocess
import sys
import time
from pathlib import Path

from tables import print_table, spread

SAMPLE = Path(__file__).resolve().parent.parent / "samples/solver.py"
ROUNDS = 15


def run(folder, has_gpu, **settings):
    rows = []
    for flags in ([], ["--size=512", "--steps=50"]) if has_gpu else (["--cpu", "--size=512"],):
        times = {"0": [], "1": []}
        for _ in range(1 + ROUNDS):  # the first compiles the kernels
            for switch, seconds in times.items():
                environment = {**os.environ, "MEMTRACE": switch, **settings}
                started = time.perf_counter()
                command = [sys.executable, SAMPLE, *flags]
                subprocess.run(
                    command, cwd=folder, env=environment, check=True, capture_output=True
                )
                seconds.append(time.perf_counter() - started)
        ratios = [traced / untraced for untraced, traced in zip(*times.values(), strict=True)][1:]
        ratio = f"{statistics.median(ratios):.3f} ± {spread(ratios):.3f}"
        cells = [f"{statistics.median(s[1:]):.3f} ± {spread(s[1:]):.3f}" for s in times.values()]
        rows.append([" ".join(["solver.py", *flags]), *cells, ratio])
    print_table("Solver: seconds, median ± spread", ["Run", "untraced", "memtrace", "ratio"], rows)
