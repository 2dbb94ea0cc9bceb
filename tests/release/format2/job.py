"""The program of explained.memtrace (--explain), killed.memtrace ("kill") and coarse.memtrace."""

import contextlib
import os
import sys

import cupy as cp
import cupyx
import numpy as np

import memtrace

with memtrace.region("set-up"):
    managed = cp.cuda.malloc_managed(3 << 20)
    pinned = cupyx.empty_pinned(5 << 20, "u1")
    frames = cp.asarray(np.ones((16, 1024, 1024), "f4"))
    state = {"mean": frames[0] + frames[1]}
rows = []
for step in range(1, 25):
    with memtrace.region("step"):
        image = state["mean"] * step
        rows.append(image[512])
        np.empty(step << 17, "u1")
print(rows[-1][:2].get())
cp.get_default_memory_pool().set_limit(256 << 20)
with contextlib.suppress(MemoryError):
    cp.empty((300, 1 << 20), "u1")
if sys.argv[1:] == ["kill"]:
    with memtrace.region("last"):
        os.kill(os.getpid(), 9)
