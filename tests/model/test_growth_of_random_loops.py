"""Seeded random loops: a leak is found among healthy work, and healthy work alone is never one."""

import random

import pytest
from lab import MIB, by_line

HEADER = """
import collections, random, numpy as np
rng = random.Random({seed})
def block(kib):
    return np.empty(kib << 10, "u1")
def main():
    kept, table, window, record = [], {{}}, collections.deque(maxlen={window}), np.empty(0, "u1")
    for step in range({steps}):
"""
# Each is some lines of the loop's body. Their memory returns to its level, or stays bounded.
HEALTHY = [
    "saved = []\nfor _ in range({count}): saved.append(np.empty({kib} << 10, 'u1'))\n"
    "while saved: gradient = np.empty({kib} << 10, 'u1'); saved.pop()",
    "layers = [np.empty({kib} << 10, 'u1') for _ in range(rng.randint(1, {count}))]",
    "parts = []\nfor _ in range(1 + step): parts.append(np.empty(64 << 10, 'u1'))\ndel parts",
    "batch = np.empty((step + 1) * {kib} << 10, 'u1')",
    "shuffled = np.empty(rng.randint(1, 40) * {kib} << 10, 'u1')",
    "window.append(np.empty({kib} << 10, 'u1'))",
    "table[step % 4] = np.empty({kib} << 10, 'u1')",
    "if step == 0: state = [np.empty({kib} << 10, 'u1') for _ in range({count})]",
    "if step % 3 == 0: epoch = []\nepoch.append(np.empty({kib} << 10, 'u1'))",
    "block({kib})",
]
# The line that leaks is marked. Each keeps 1 MiB in each pass, or in each second one.
LEAKS = [
    "kept.append(np.empty(1 << 20, 'u1'))  # leak",
    "table[f'step {{step}}'] = np.empty(1 << 20, 'u1')  # leak",
    "if step % 2: kept.append(np.empty(2 << 20, 'u1'))  # leak",
    "image = np.empty(1 << 20, 'u1')  # leak\nkept.append(image[:8])",
    "work = [np.empty(1 << 20, 'u1') for _ in range({count})]  # leak\nkept.append(work.pop()); del work",
    "record = np.concatenate([record, np.zeros(1 << 20, 'u1')])  # leak",
]


def program(seed, leaks):
    rng = random.Random(seed)
    steps = 2 * rng.randint(6, 40)
    body = rng.sample(HEALTHY, rng.randint(1, 4)) + [LEAKS[seed % len(LEAKS)]] * leaks
    rng.shuffle(body)
    parts = (part.format(count=rng.randint(2, 130), kib=rng.randint(64, 2048)) for part in body)
    lines = "".join(f"        {line}\n" for part in parts for line in part.splitlines())
    header = HEADER.format(seed=seed, steps=steps, window=rng.randint(2, steps * 2 // 3))
    # Where main() drops the leak, the size is the line's highest, with any working memory of it.
    ending = "kept, table, record" if seed % 2 or seed % len(LEAKS) > 3 else "None"
    return f"{header}{lines}    return {ending}\nresult = main()", steps


@pytest.mark.parametrize("seed", range(18))
def test_healthy_loops_have_no_finding(lab, seed):
    assert lab.trace(program(seed, leaks=False)[0], "--quiet")["findings"] == []


@pytest.mark.parametrize("seed", range(18))
def test_only_the_leak_is_growing(lab, seed):
    source, steps = program(seed, leaks=True)
    process = lab.trace(source, "--quiet")
    (finding,) = process["findings"]
    assert finding["line"] == lab.line("# leak")
    assert finding["code"] == "growing" or (finding["code"] == "view" and "image[:8]" in source)
    assert by_line(process["spaces"]["Host"]["growing"]) == {lab.line("# leak"): steps * MIB}
