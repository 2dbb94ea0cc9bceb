"""Gpu, the sum over time of the spaces that share a card, as the recorder keeps it."""

import pytest
from lab import MIB, SUPPORT, compile_library

pytestmark = pytest.mark.cupy

# Cuda peaks at 8 and TorchCuda at 7, at different moments. Their sum peaks at 11, at a third.
JOB = """
    import ctypes, os, cupy as cp, memtrace
    from memtrace._record.adapters.torch import patch_allocator
    report = ctypes.CDLL("./libc10_cuda.so").report
    report.argtypes, MIB = [ctypes.c_long] * 4, 1 << 20
    assert patch_allocator()
    with memtrace.region("all") as whole:
        cp.empty(8 * MIB, "u1")
        assert "Gpu" not in memtrace.usage() and whole.peak("Gpu") == 8 * MIB
        report(4096, 7 * MIB, 20 * MIB, 0); report(4096, -7 * MIB, 20 * MIB, 0)
        kept = cp.empty(5 * MIB, "u1")
        with memtrace.region("part") as part:
            report(4096, 6 * MIB, 20 * MIB, 0); report(4096, -6 * MIB, 20 * MIB, 0)
            report(8192, 1 * MIB, 20 * MIB, 0)
    for space in "TorchCuda", "NumbaCuda", "Gpu":
        figures = *memtrace.usage()[space], whole.peak(space), whole.retained(space), part.peak(space)
        print(*(figure / MIB for figure in figures), flush=True)
"""


@pytest.fixture(autouse=True)
def torch_reports(lab):
    receiver = compile_library(
        SUPPORT / "torch_reports.c", lab.folder / "receiver.so", "-DRECEIVER"
    )
    compile_library(
        SUPPORT / "torch_reports.c", lab.folder / "libc10_cuda.so", "-Wl,--no-as-needed", receiver
    )


def test_usage_and_regions_have_the_peak_of_the_sum(lab):
    lab.trace(JOB)
    rows = [[float(word) for word in row.split()] for row in lab.result.stdout.splitlines()]
    assert rows == [[1, 7, 20, 7, 1, 6], [0] * 6, [6, 11, 28, 11, 6, 6]]


@pytest.mark.parametrize(("end", "status"), [("pass", 0), ("os.kill(os.getpid(), 9)", -9)])
def test_a_coarse_trace_has_it_too(lab, end, status):
    process = lab.trace(JOB + f"    {end}\n", "--max-size=1", status=status)
    assert process["gpu_peak_bytes"] == 11 * MIB
    assert process["spaces"]["Cuda"]["peak_bytes"] == 8 * MIB
