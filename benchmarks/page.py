"""The page of long traces and of many stacks: its time against `summary`, its size, its start."""

import shutil
import statistics
import time

from scale import RECORD, ROUNDS, memtrace, python
from tables import print_table

# Each path through descend() is a stack.
RECORD_STACKS = """
import random, sys, memtrace, numpy as np
def descend(depth, path):
    if not depth:
        return np.empty(random.randrange(16, 2000), "u1")
    if path & 1:
        return descend(depth - 1, path >> 1)
    return descend(depth - 1, path >> 1)
with memtrace.trace(dir=sys.argv[1], quiet=True):
    held = [descend(16, path) for path in range(int(sys.argv[2]))]
"""


def run(folder):
    traces = {
        "10 million events": (RECORD, 10**7),
        "50,000 stacks": (RECORD_STACKS, 50_000),
    }
    rows = []
    for work, (program, size) in traces.items():
        python(folder, program, "trace", size)
        summary, report = (memtrace(folder, verb, "trace")[0] for verb in ("summary", "report"))
        page = folder / "report.html"
        times = [f"{summary:.1f} s", f"{report:.1f} s", f"{report / summary:.1f}"]
        rows.append([work, *times, f"{page.stat().st_size / 1e6:.1f} MB", *in_chromium(page)])
        shutil.rmtree(folder / "trace")
    header = ["Trace", "`summary`", "`report`", "Ratio", "Size", "Usable after", "A click takes"]
    print_table("The page", header, rows)


def in_chromium(page):
    if not (path := shutil.which("chromium")):
        return "no Chromium", ""
    from playwright.sync_api import sync_playwright

    with sync_playwright() as driver:
        browser, times = driver.chromium.launch(executable_path=path), []
        for _ in range(ROUNDS):
            tab, started = browser.new_page(), time.perf_counter()
            tab.goto(page.as_uri())
            tab.wait_for_selector("body[data-ready]")
            ready = time.perf_counter()
            tab.click(".timeline .area")
            times.append((ready - started, time.perf_counter() - ready))
            tab.close()
        return [f"{statistics.median(column):.2f} s" for column in zip(*times, strict=True)]
