"""CuPy prepares the batches of a training loop, which keeps a tensor at each step."""

import cupy as cp
import torch

net = torch.nn.Sequential(*[torch.nn.Linear(2048, 2048) for _ in range(3)]).cuda()
optimiser = torch.optim.SGD(net.parameters(), lr=0.01)
volume = cp.ones((8, 8192, 2048), "f4")
kept = []
for slab in volume:
    batch = torch.from_dlpack(slab * 2)
    net(batch).square().mean().backward()
    optimiser.step()
    optimiser.zero_grad()
    kept.append(batch.repeat(2, 1))
print(torch.cuda.max_memory_allocated(), torch.cuda.memory_allocated())
print(torch.cuda.memory_reserved())
