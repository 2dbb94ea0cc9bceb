"""What tracing costs a step of Llama training. It needs a GPU and transformers."""

import statistics
import subprocess
import sys
import time
from pathlib import Path

from tables import print_table, spread

ROUNDS, STEPS = 16, 6


def run(folder):
    subprocess.run([sys.executable, __file__, folder], check=True)


def compare(folder):
    """Traced and untraced steps alternate in one process, so that both meet the same noise."""
    import torch
    from transformers import LlamaConfig, LlamaForCausalLM

    import memtrace

    sizes = {"hidden_size": 768, "intermediate_size": 2048, "num_attention_heads": 12}
    with torch.device("cuda"):
        model = LlamaForCausalLM(LlamaConfig(vocab_size=8192, num_hidden_layers=8, **sizes))
        ids = torch.randint(0, 8192, (8, 512))
    optimizer = torch.optim.AdamW(model.parameters())

    def step():
        started = time.perf_counter()
        with torch.autocast("cuda", dtype=torch.bfloat16):
            loss = model(input_ids=ids, labels=ids, use_cache=False).loss
        loss.backward()
        optimizer.step()
        optimizer.zero_grad()
        torch.cuda.synchronize()
        return time.perf_counter() - started

    def median_step():
        return statistics.median(step() for _ in range(STEPS))

    never_traced = min(median_step() for _ in range(3))
    pairs = []
    for _ in range(ROUNDS):
        with memtrace.trace(dir=folder, quiet=True):
            traced = median_step()
        pairs.append((median_step(), traced))
    ratios = [traced / untraced for untraced, traced in pairs]
    times = [never_traced, *map(statistics.median, zip(*pairs, strict=True))]
    row = [
        *(f"{1000 * t:.2f}" for t in times),
        f"{statistics.median(ratios):.3f} ± {spread(ratios):.3f}",
    ]
    titles = ["before any trace", "between traces", "traced", "Ratio"]
    print_table("A step of Llama, 69 million parameters: milliseconds, median", titles, [row])


if __name__ == "__main__":
    compare(Path(sys.argv[1]))
