"""The program of libraries.memtrace (--copies): CuPy, PyTorch, Numba and JAX on one card."""

import cupy as cp
import jax
import numpy as np
import torch

np.row_stack = np.vstack  # numba-cuda 0.30 needs it
from numba import cuda  # noqa: E402

coefficients = jax.device_put(np.ones(1 << 18, "f4")).block_until_ready()
for _ in range(4):
    cuda.device_array(64 << 20, "u1")
grid = cuda.device_array(32 << 20, "u1")
volume = cp.empty(128 << 20, "u1")
cp.empty(512 << 20, "u1")
weights = torch.empty(256 << 20, dtype=torch.uint8, device="cuda")
torch.cuda.set_per_process_memory_fraction((300 << 20) / torch.cuda.mem_get_info()[1])
activations = torch.empty(100 << 20, dtype=torch.uint8, device="cuda")
