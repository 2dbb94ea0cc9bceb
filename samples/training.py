"""Trains a small transformer: python training.py [BATCH_OF_THE_LAST_STEP [LIMIT_IN_GIB]]"""

import sys

import torch
from torch import nn

device = "cuda" if torch.cuda.is_available() else "cpu"
last_batch, limit = (*map(int, sys.argv[1:]), 0, 0)[:2]
if limit:
    torch.cuda.set_per_process_memory_fraction(limit * 2**30 / torch.cuda.mem_get_info()[1])

layer = nn.TransformerEncoderLayer(512, 8, dropout=0, batch_first=True)
model = nn.TransformerEncoder(layer, 6).to(device)
optimizer = torch.optim.AdamW(model.parameters())


def loss_of(batch):
    return model(torch.randn(batch, 256, 512, device=device)).square().mean()


for batch in (32, 32, last_batch or 32):
    loss_of(batch).backward()
    optimizer.step()
    optimizer.zero_grad()

total = 0
for _ in range(0 if last_batch else 8):
    loss = loss_of(32)
    total += loss
