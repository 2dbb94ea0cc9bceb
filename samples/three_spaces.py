"""Ten million integers in device, managed and pinned memory, allocated and freed twice."""

import cupy as cp
import cupyx

COUNT = 10_000_000


def step():
    on_device = cp.empty(COUNT, "i4")
    managed = cp.ndarray(COUNT, "i4", memptr=cp.cuda.malloc_managed(on_device.nbytes))
    pinned = cupyx.empty_pinned(COUNT, "i4")
    pinned.fill(3)
    del pinned, managed, on_device


step()
step()
