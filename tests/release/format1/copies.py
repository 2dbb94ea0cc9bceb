"""The program of copies.memtrace, recorded on an H200 with --copies --max-size 16KiB."""

import contextlib

import cupy as cp
import cupyx
import numpy as np

import memtrace

with memtrace.region("set-up"):
    host = np.zeros(4000, "u1")
    device = cp.asarray(host)
    managed = cp.cuda.malloc_managed(3000)
    pinned = cupyx.empty_pinned(4000, "u1")
device.get(out=pinned)
cp.cuda.runtime.free(cp.cuda.runtime.malloc(1 << 20))
cp.get_default_memory_pool().set_limit(1 << 20)
with contextlib.suppress(MemoryError):
    cp.empty(2 << 20, "u1")
for size in range(1, 1001):
    np.empty(size, "u1")
