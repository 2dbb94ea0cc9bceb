"""Allocations that CuPy could not make."""

import pytest
from lab import GIB, MIB

pytestmark = pytest.mark.cupy

FAILING = """
    import traceback, cupy as cp
    held = cp.empty(1000, "u1")
    {}
    try:
        cp.empty({}, "u1")
    except Exception:
        print(traceback.format_exc())
"""


@pytest.mark.parametrize(
    ("set_up", "size", "space", "cause"),
    [
        ("cp.get_default_memory_pool().set_limit(1 << 20)", 2 * MIB + 1, "Cuda", "pool_limit"),
        pytest.param("pass", 5 * GIB, "Cuda", "device", marks=pytest.mark.hostcuda),
        pytest.param(
            "cp.get_default_memory_pool().set_limit(1 << 50)",
            5 * GIB,
            "Cuda",
            "device",
            marks=pytest.mark.hostcuda,
        ),
        pytest.param(
            "cp.cuda.set_allocator(None)", 5 * GIB, "Cuda", "device", marks=pytest.mark.hostcuda
        ),
        ("cp.cuda.set_allocator(lambda size: bytes(1 << 60))", 5, "Cuda", "device"),
        (
            "p = cp.cuda.MemoryPool(cp.cuda.malloc_managed); p.set_limit(512); cp.cuda.set_allocator(p.malloc)",
            MIB,
            "CudaUVM",
            "pool_limit",
        ),
    ],
)
def test_a_failure_is_recorded_once_and_raised_unchanged(lab, set_up, size, space, cause):
    (failure,) = lab.trace(FAILING.format(set_up, size))["failures"]
    assert [failure[key] for key in ("line", "bytes", "space", "cause")] == [5, size, space, cause]
    levels = (1000, 1024) if space == "Cuda" else (0, 0)
    assert (failure["live_bytes"], failure["reserved_bytes"]) == levels
    assert lab.result.stdout == lab.python(lab.folder / "job.py").stdout


@pytest.mark.hostcuda
def test_a_pinned_failure(lab):
    (failure,) = lab.trace("import cupyx\ncupyx.empty_pinned(5 << 30, 'u1')", status=1)["failures"]
    assert (failure["space"], failure["bytes"], failure["cause"]) == (
        "CudaHostPinned",
        5 * GIB,
        "host",
    )


def test_frees_by_the_collector_inside_malloc(lab):
    process = lab.trace("""
        import gc, cupy as cp
        gc.disable()
        cp.get_default_memory_pool().set_limit(3 << 20)
        cycle = [cp.empty(2 << 20, "u1")]
        cycle.append(cycle)
        del cycle
        fits_after_collection = cp.empty(3 << 20, "u1")
    """)
    assert lab.sizes("Cuda") == [2 * MIB, 0, 3 * MIB]
    assert process["failures"] == []
