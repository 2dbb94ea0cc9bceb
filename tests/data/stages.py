"""Recorded on an H100 with `memtrace run --explain`, as stages.memtrace."""

import cupy as cp


def calibrate(n):
    output = cp.empty(n, "f4")
    scratch = cp.empty(n, "f4")  # noqa: F841
    weights = cp.ones(n, "f4")
    counts = cp.ones(n, "f4")
    weighted = counts * weights
    offset = weighted + 1
    corrected = offset * weights
    cp.sqrt(corrected, out=output)
    return output


print(calibrate(64 << 20)[:2].get())
