"""Seeded random programs with loops, branches and aliases. Their advice is applied and measured."""

import random

import pytest
from advice import applied

pytestmark = [pytest.mark.hostcuda, pytest.mark.usefixtures("launches")]

COUNT = 20
RUNNER = """
    import glob, runpy, sys, launches, memtrace
    for path in sorted(glob.glob(f"{sys.argv[1]}/*/job.py")):
        with memtrace.trace(explain=sys.argv[1] == "before", dir=path.removesuffix("job.py")):
            runpy.run_path(path)
    """


def block(rng, bound, depth, length):
    """Lines that read only the names in `bound`, to which they add."""
    lines = []
    for _ in range(length):
        target, mib = rng.choice("abcdefg"), rng.choice([2, 4, 8, 16])
        x, y = rng.choices(sorted(bound), k=2)
        header = rng.choice(["for i in range(3):", "for i in range(3):", "if i % 2:", "if not i:"])
        if depth < 2 and rng.random() < 0.2:
            body = block(rng, set(bound), depth + 1, rng.randint(2, 4))
            lines += [header, *(f"    {line}" for line in body)]
            continue
        line = rng.choice(
            [
                *[f"{target} = compute({x}, {y}, mib={mib})"] * 4,
                f"{target} = ones({mib})",
                f"{target} = cp.empty({mib} << 20, 'u1')",
                f"{target} = cp.empty_like({x})",
                f"{target} = {x}[:]",
                f"launch({x}, {y})",
                f"print({x}.shape)",
                f"compute({x}, mib=24)",
            ]
        )
        bound |= {target} if line.startswith(f"{target} =") else set()
        lines.append(line)
    return lines


def program(seed):
    body = ["i = 0", "a = ones(4)", *block(random.Random(seed), {"a"}, 0, 12)]
    start = ["import cupy as cp", "from launches import compute, launch, ones", "def main():"]
    return "\n".join([*start, *(f"    {line}" for line in body), "main()\n"])


def run_all(lab, folder, programs):
    for seed, source in enumerate(programs):
        lab.write(source, f"{folder}/{seed:03}/job.py")
    output = lab.python(lab.write(RUNNER, "runner.py"), folder).stdout
    traces = lab.files(f"{folder}/*/*.memtrace")
    return output, sorted(lab.summary(*traces)["processes"], key=lambda p: p["start_time"])


def test_the_edited_programs_run_alike_and_peak_no_higher_than_predicted(lab):
    programs = [program(seed) for seed in range(COUNT)]
    output, before = run_all(lab, "before", programs)
    edited = [applied(source, p["findings"]) for source, p in zip(programs, before, strict=True)]
    same_output, after = run_all(lab, "after", edited)
    assert same_output == output
    errors = {
        seed: new["spaces"]["Cuda"]["peak_bytes"] - old["savings"][-1]["peak_after_bytes"]
        for seed, (old, new) in enumerate(zip(before, after, strict=True))
        if old["savings"]
    }
    assert {seed: error for seed, error in errors.items() if error > 0} == {}
    assert list(errors.values()).count(0) >= COUNT * 0.6, errors
