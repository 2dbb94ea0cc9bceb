"""Gpu, the sum over time of the spaces that share the card."""

import struct

import pytest
from lab import MIB
from traces import TraceWriter


def write_mixed(trace, steps=1):
    trace.add("reserve", "Cuda", 300 * MIB)
    for _ in range(steps):
        trace.add("allocate", "Cuda", 300 * MIB, line=1)
        trace.add("free", "Cuda", 300 * MIB, line=1)
    trace.add("allocate", "Cuda", 100 * MIB, line=2)
    trace.add("reserve", "TorchCuda", 900 * MIB)
    trace.add("allocate", "TorchCuda", 400 * MIB, line=3)


@pytest.mark.parametrize("steps", [1, 40_000], ids=["at once", "after many batches"])
def test_the_peak_is_that_of_the_sum(lab, steps):
    with TraceWriter(lab.folder) as trace:
        write_mixed(trace, steps)
    assert lab.process()["gpu_peak_bytes"] == 500 * MIB
    assert "Gpu 500.0 MiB 500.0 MiB 1200.0 MiB 1200.0 MiB Cuda 300.0 MiB" in lab.text()
    assert "Gpu: who holds the peak of 500.0 MiB" in lab.text()


@pytest.mark.parametrize(("space", "peak"), [("TorchCuda", 9), ("Host", 0)])
def test_one_space_is_not_shown_twice(lab, space, peak):
    with TraceWriter(lab.folder) as trace:
        trace.add("allocate", space, 9, line=1)
    assert lab.process()["gpu_peak_bytes"] == peak
    assert "Gpu" not in lab.text()


def test_a_job_sums_all_libraries(lab):
    with TraceWriter(lab.folder, rank=0, job="j", gpus=["GPU-1"], complete=False) as trace:
        write_mixed(trace)
    with TraceWriter(lab.folder, pid=2, rank=1, job="j", gpus=["GPU-1"], complete=False) as trace:
        trace.add("allocate", "NumbaCuda", 50 * MIB, line=1)
    (job,) = lab.summary()["jobs"]
    assert [side["peak_bytes"] // MIB for side in job["spaces"]["Gpu"].values()] == [50, 50, 500]
    assert job["gpus"][0]["peak_bytes"] == job["hosts"][0]["peak_bytes"]["Gpu"] == 550 * MIB


def test_a_failure_shows_the_holders_and_caches_of_all(lab):
    with TraceWriter(lab.folder) as trace:
        write_mixed(trace)
        trace.payload("failure", struct.pack("<QQ", 700 * MIB, 0), id=2)
        trace.add("gauge", size=250 * MIB, id=6)
    text = lab.text()
    assert "It fell 450.0 MiB short. The card (GPU 0) ran out" in text
    assert "Held then Line Source 400.0 MiB job.py:3" in text
    assert "TorchCuda had 400.0 MiB live and 500.0 MiB idle." in text
    assert "PyTorch kept 500.0 MiB idle on that card. torch.cuda.empty_cache() leaves it" in text
    assert "The changes below free up to 500.0 MiB, which is enough" in text
