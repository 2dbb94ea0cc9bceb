"""The program of whole.memtrace, of killed.memtrace (with "kill") and of coarse.memtrace (8KiB)."""

import contextlib
import os
import sys

import cupy as cp
import cupyx
import numpy as np

import memtrace

history = []
with memtrace.region("set-up"):
    managed = cp.cuda.malloc_managed(3 << 20)
    pinned = cupyx.empty_pinned(5 << 20, "u1")
    with cp.cuda.Device(1):
        second = cp.empty(7 << 20, "u1")
for step in range(1, 33):
    with memtrace.region("step"):
        history.append(cp.empty(1 << 20, "u1"))
        cp.empty(step << 18, "u1")
        np.empty(step << 17, "u1")
cp.get_default_memory_pool().set_limit(256 << 20)
with contextlib.suppress(MemoryError):
    cp.empty(300 << 20, "u1")
if sys.argv[1:] == ["kill"]:
    with memtrace.region("last"):
        os.kill(os.getpid(), 9)
del history[16:]
