"""Three ways to lose time to copies, each beside its fix.

memtrace run --copies samples/copies.py
memtrace summary .
"""

import cupy as cp
import cupyx
import numpy as np

field = cp.ones(1 << 22, "f4")

# Mistake: every generation travels to the host and back.
for _ in range(100):
    on_host = (field * 0.5).get()
    field = cp.asarray(on_host)
# Fix: it stays on the device.
for _ in range(100):
    field = field * 0.5

particles = cp.ones((1 << 20, 6), "f4")

# Mistake: large reads land in pageable memory.
pageable = np.zeros(particles.shape, "f4")
for _ in range(100):
    particles.get(out=pageable)
# Fix: one pinned buffer serves them all.
pinned = cupyx.empty_pinned(particles.shape, "f4")
for _ in range(100):
    particles.get(out=pinned)

# Mistake: a loop reads one number at a time, and waits for the device each time.
total = sum(float(particles[row, 0]) for row in range(20_000))
# Fix: the device adds them up, and one number is read.
total = float(particles[:20_000, 0].sum())
