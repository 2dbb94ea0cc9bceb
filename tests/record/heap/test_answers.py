"""Programs from situations that users report, and what the summary must say keeps their memory."""

import pytest
from lab import MIB, by_line

KEYS = ("line", "bytes", "count", "shape", "dtype", "cause", "path")


def groups(kept, keys=KEYS):
    return [tuple(group[key] for key in keys) for group in kept if group["bytes"] >= MIB]


@pytest.mark.cupy
def test_one_row_keeps_its_whole_frame(lab):
    process = lab.trace("""
        import cupy as cp
        def first_line():
            frame = cp.empty((4096, 8192), "f4")
            return frame[0]
        rows = [first_line() for _ in range(16)]
    """)
    assert groups(process["spaces"]["Cuda"]["kept_at_exit"]) == [
        (3, 2048 * MIB, 16, [4096, 8192], "float32", "view", "rows[*]")
    ]


@pytest.mark.cupy
def test_a_history_of_views_is_named_though_it_is_gone_at_exit(lab):
    source = """
        import cupy as cp
        def solve():
            history = []
            for _ in range(100):
                residual = cp.empty(1 << 18, "f4")
                image = cp.empty((1024, 1024), "f4")
                history.append(image[512])
        solve()
    """
    space = lab.trace(source, "--explain")["spaces"]["Cuda"]
    ((line, size, *facts),) = groups(space["kept_at_peak"][:1])
    assert (line, facts[1:]) == (6, [[1024, 1024], "float32", "view", "history[*]"])
    assert 352 * MIB <= size <= 392 * MIB
    assert sum(group["bytes"] for group in space["kept_at_peak"]) >= 0.9 * space["peak_bytes"]


@pytest.mark.cupy
def test_solvers_that_wait_for_the_collector_are_garbage(lab):
    source = """
        import gc
        import cupy as cp
        class Solver:
            def __init__(self):
                self.state = cp.empty(128 << 20, "u1")
                self.on_step = self.report
            def report(self):
                return self.state.size
        gc.collect()
        for case in range(12):
            Solver().on_step()
        print(cp.get_default_memory_pool().used_bytes())
        gc.collect()
    """
    assert groups(lab.trace(source, "--explain")["spaces"]["Cuda"]["kept_at_peak"]) == [
        (5, 1408 * MIB, 11, [128 * MIB], "uint8", "garbage", "Solver → on_step → Solver"),
        (5, 128 * MIB, 1, [128 * MIB], "uint8", "temporary", None),
    ]


@pytest.mark.cupy
def test_a_retry_inside_except_fails_because_the_exception_keeps_the_first_try(lab):
    source = """
        import cupy as cp
        cp.get_default_memory_pool().set_limit(size=1024 << 20)
        def process(mib):
            inputs = cp.empty(mib << 20, "u1")
            hidden = cp.empty_like(inputs)
            outputs = cp.empty_like(hidden)
        try:
            process(400)
        except MemoryError:
            process(200)
    """
    failure = lab.trace(source, status=1)["failures"][-1]
    assert (failure["shape"], failure["dtype"]) == ([200 * MIB], "uint8")
    assert sorted(groups(failure["kept"], ("cause", "path", "line", "bytes"))) == [
        ("exception", "hidden", 5, 400 * MIB),
        ("exception", "inputs", 4, 400 * MIB),
        ("variable", "inputs", 4, 200 * MIB),
    ]


@pytest.mark.gpu
def test_double_precision_that_crept_in_shows_in_the_dtypes(lab):
    process = lab.trace("""
        import cupy as cp
        image = cp.ones((8192, 8192), "f4")
        tapered = image * cp.hanning(8192)
        power = tapered * tapered
        decibels = cp.log1p(power)
    """)
    kept = process["spaces"]["Cuda"]["kept_at_exit"]
    assert sorted(groups(kept, ("line", "path", "shape", "dtype"))) == [
        (2, "image", [8192, 8192], "float32"),
        (3, "tapered", [8192, 8192], "float64"),
        (4, "power", [8192, 8192], "float64"),
        (5, "decibels", [8192, 8192], "float64"),
    ]


@pytest.mark.cupy
def test_the_blocks_of_one_helper_are_told_apart_by_their_keepers(lab):
    source = """
        import cupy as cp
        def zeros(mib):
            return cp.empty(mib << 20, "u1")
        def main():
            velocity = zeros(24)
            stages = [zeros(24) for _ in range(4)]
            snapshots = [zeros(16) for _ in range(12)]
            print(len(snapshots))
        main()
    """
    kept = lab.trace(source, "--explain")["spaces"]["Cuda"]["kept_at_peak"]
    assert groups(kept, ("line", "path", "count", "bytes")) == [
        (3, "snapshots[*]", 12, 192 * MIB),
        (3, "stages[*]", 4, 96 * MIB),
        (3, "velocity", 1, 24 * MIB),
    ]


@pytest.mark.gpu
def test_staging_buffers_wait_for_their_copies(lab):
    source = """
        import cupy as cp, numpy as np
        code = 'extern "C" __global__ void wait() { long long t = clock64(); while (clock64() - t < 6000000000LL); }'
        batch = np.ones(32 << 20, "u1")
        cp.asarray(batch, blocking=True)
        cp.RawKernel(code, "wait")((1,), (1,), ())
        for step in range(16):
            cp.asarray(batch)
        cp.cuda.Device().synchronize()
        cp.cuda.alloc_pinned_memory(1)
    """
    kept = lab.trace(source, "--explain")["spaces"]["CudaHostPinned"]["kept_at_peak"]
    assert {(group["line"], group["cause"]) for group in kept} == {(7, "temporary")}
    assert [sum(group[key] for group in kept) for key in ("count", "bytes")] == [16, 512 * MIB]
    assert kept[0]["path"] == "<waiting for its copy>" and kept[0]["count"] >= 15


@pytest.mark.gpu
def test_a_growing_record_peaks_with_its_old_and_its_new_self(lab):
    source = """
        import cupy as cp
        reading = cp.zeros(2 << 20, "u1")
        record = cp.zeros(2 << 20, "u1")
        for step in range(11):
            record = cp.concatenate((record, reading))
    """
    space = lab.trace(source, "--explain")["spaces"]["Cuda"]
    assert by_line(space["at_peak"]) == {5: 46 * MIB, 2: 2 * MIB}
    assert groups(space["kept_at_peak"], ("line", "bytes", "cause", "path")) == [
        (5, 24 * MIB, "temporary", None),
        (5, 22 * MIB, "variable", "record"),
        (2, 2 * MIB, "variable", "reading"),
    ]


def test_many_small_peaks_at_the_start_leave_time_for_the_real_one(lab):
    process = lab.trace(
        """
        import numpy as np
        objects = [[number] for number in range(300_000)]
        small = [np.empty(1000, "u1") for _ in range(500)]
        large = np.empty(100 << 20, "u1")
        last = np.empty(4 << 20, "u1")
        del large, last
        """,
        "--explain",
    )
    kept = process["spaces"]["Host"]["kept_at_peak"]
    assert [(group["line"], group["bytes"]) for group in kept[:2]] == [(4, 100 * MIB), (5, 4 * MIB)]
    assert kept[0]["path"] == "large"
