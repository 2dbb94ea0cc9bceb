"""Each device's own peak, which in a coarse trace need not be at a peak of its space."""

import random

import pytest
from lab import KIB, MIB, ON, TESTS, by_line

SPIKES = """
    import os, cupy as cp
    def on(device, size):
        with cp.cuda.Device(device):
            return cp.empty(size << 20, "u1")
    def on_other(device, size):
        with cp.cuda.Device(device):
            return cp.empty(size << 20, "i1")
    kept = on_other(1, 2)
    on(0, 100)
    on(1, 30)
    on(2, 7)
    last = on(1, 5)
"""


@pytest.mark.hostcuda
@pytest.mark.parametrize(("end", "status"), [("", 0), ("os.kill(os.getpid(), 9)", -9)])
def test_a_coarse_trace_has_each_devices_peak_and_its_holders(lab, end, status):
    process = lab.trace(f"{SPIKES}    {end}\n", "--max-size=1", status=status)
    devices = process["spaces"]["Cuda"]["devices"]
    assert process["coarse"]
    assert {n: d["peak_bytes"] / MIB for n, d in devices.items()} == {"0": 100, "1": 32, "2": 7}
    assert by_line(devices["1"]["at_peak"]) == {
        lab.line('"u1"'): 30 * MIB,
        lab.line('"i1"'): 2 * MIB,
    }
    assert "Cuda on GPU 1: who holds the peak of 32.0 MiB" in lab.text()


@pytest.mark.hostcuda
@pytest.mark.parametrize("seed", range(3))
def test_coarse_and_whole_traces_of_one_program_agree(lab, seed):
    """Failures begin new intervals, and the turn to coarse comes while blocks are live."""
    chance = random.Random(seed)
    lines = [
        "import contextlib, cupy as cp, memtrace",
        "held = {}",
        'with memtrace.trace(dir="whole"), memtrace.trace(dir="coarse", max_size="8KiB"):',
    ]
    for step in range(200):
        device, slot = chance.randrange(3), chance.randrange(12)
        size = chance.randrange(1, 50 + step) * KIB
        make = chance.choice([f"cp.empty({size}, 'u1')"] * 2 + [f"cp.cuda.malloc_managed({size})"])
        lines.append(f"    with cp.cuda.Device({device}): held[{slot}] = {make}")
        if step % 40 == 39:
            lines.append("    with contextlib.suppress(MemoryError): cp.empty(1 << 41, 'u1')")
    lab.python(lab.write("\n".join(lines)))
    whole, coarse = lab.process("whole"), lab.process("coarse")
    assert (whole["coarse"], coarse["coarse"]) == (False, True)

    def peaks(process):
        return {
            (space, number): (device["peak_bytes"], by_line(device["at_peak"]))
            for space in ("Cuda", "CudaUVM")
            for number, device in process["spaces"][space]["devices"].items()
        }

    assert len(peaks(whole)) == 6
    assert peaks(coarse) == peaks(whole)


@pytest.mark.hostcuda
def test_a_job_has_the_peak_of_each_gpu_and_marks_what_it_cannot_add_up(lab):
    lab.write(SPIKES)
    lab.write("import cupy as cp\ncp.empty(3 << 20, 'u1')", "other.py")
    for rank, program in enumerate(["job.py", "other.py"]):
        lab.python(program, env={**ON, "MEMTRACE_MAX_SIZE": "1", "PMI_RANK": str(rank)})
    (job,) = lab.summary()["jobs"]
    assert [gpu["peak_bytes"] / MIB for gpu in job["gpus"]] == [100, 32, 7]
    text = lab.text()
    assert "100.0 MiB (estimate) ranks 0-1" in text
    assert "32.0 MiB rank 0" in text


def test_an_older_coarse_trace_gives_only_a_lower_bound(lab):
    text = lab.text(TESTS / "release/format1/coarse.memtrace")
    assert "Cuda: who holds the peak of 47.0 MiB" in text
    assert "Cuda on GPU 0: who holds 40.0 MiB" in text
    assert "This coarse trace lacks the device's peak, which may be higher" in text
