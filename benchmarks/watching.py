"""What one refresh of `memtrace watch` costs, once it has caught up. Needs no GPU."""

import statistics
import subprocess
import sys
import time

from tables import print_table

from memtrace._jobs.following import Follower
from memtrace._model.lines import Blame
from memtrace._report.layout import as_text
from memtrace._report.live import screen

ROUNDS = 30
PROGRAM = """
import sys, memtrace, numpy as np
with memtrace.trace(dir=sys.argv[1], quiet=True):
    held = np.empty(40 << 20, "u1")
    for events in sys.stdin:
        for _ in range(int(events) // 2):
            np.empty(1024)
        print(flush=True)
"""


def advance(job, events):
    print(events, file=job.stdin, flush=True)
    job.stdout.readline()


def run(folder):
    jobs, times = {}, {}
    for events in (10**5, 10**7):
        command = [sys.executable, "-c", PROGRAM, folder / str(events)]
        job = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True)
        advance(job, events)
        jobs[events], times[events] = (job, Follower(folder / str(events), Blame())), []
    for _ in range(1 + ROUNDS):  # the first catches up
        for events, (job, follower) in jobs.items():
            advance(job, 1000)
            started = time.perf_counter()
            as_text(screen(follower.refresh(), unicode=True), 100)
            times[events].append(time.perf_counter() - started)
    for job, _ in jobs.values():
        job.kill()
    short, long = (statistics.median(seconds[1:]) * 1e3 for seconds in times.values())
    figures = f"{short:.1f} ms and {long:.1f} ms, {long / short:.2f} times"
    work = "A refresh with 1,000 new events, after 100,000 and after 10 million"
    print_table("Watch", ["Work", "Result"], [[work, figures]])
