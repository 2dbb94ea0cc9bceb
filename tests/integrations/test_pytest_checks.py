"""What pytest's markers say of leftovers, of the whole card, and of limits that cannot be checked."""

import pytest


def run(lab, tests, *flags, status=1):
    lab.write(tests, "test_users.py")
    return " ".join(lab.python("-m", "pytest", *flags, status=status).stdout.split())


def test_retained_names_what_keeps_the_leftovers(lab):
    tests = """
        import numpy as np, pytest
        pytestmark = pytest.mark.memtrace_retained(Host="1 MiB")
        registry = {}
        def test_clean():
            big, registry["small"] = np.empty(9 << 20, "u1"), np.empty(1 << 20, "u1")
        def test_leaky():
            registry["table"] = np.empty((1024, 256))
    """
    text = run(lab, tests)
    assert "1 failed, 1 passed" in text
    assert "the test left 2.0 MiB of Host behind, above its limit of 1.0 MiB by 1.0 MiB" in text
    assert "2.0 MiB (1024, 256) float64 test_users.py:7 test_users.registry['table']" in text


@pytest.mark.cupy
def test_a_limit_on_the_whole_card(lab):
    tests = """
        import cupy as cp, pytest
        @pytest.mark.memtrace_limit(Gpu="1 MiB", TorchCuda=0, NumbaCuda=0)
        @pytest.mark.parametrize("size", [1 << 20, 2 << 20])
        def test_it(size):
            cp.empty(size, "u1")
    """
    text = run(lab, tests)
    assert "1 failed, 1 passed" in text
    assert "Gpu peaked at 2.0 MiB" in text


@pytest.mark.parametrize("room", [0, 60_000])
def test_a_limit_fails_if_the_trace_stopped_early(lab, room):
    tests = f"""
        import resource, numpy as np, pytest
        @pytest.mark.memtrace_limit(Host="1 GiB")
        def test_it():
            resource.setrlimit(resource.RLIMIT_FSIZE, ({room}, -1))
            for _ in range(9000):
                np.empty(1)
            resource.setrlimit(resource.RLIMIT_FSIZE, (-1, -1))
    """
    assert "the limit of Host cannot be checked The trace" in run(lab, tests, "--capture=sys")


def test_only_the_limits_of_a_library_that_cannot_be_traced_fail(lab):
    lab.write("", "cupy.py")  # a module of that name, and nothing of CuPy
    tests = """
        import cupy, pytest
        @pytest.mark.memtrace_limit(Cuda="1 GiB")
        def test_device(): pass
        @pytest.mark.memtrace_retained(Gpu="1 GiB")
        def test_card(): pass
        @pytest.mark.memtrace_limit(Host="1 GiB")
        def test_host(): pass
    """
    text = run(lab, tests)
    assert "2 failed, 1 passed" in text
    assert "the limit of Cuda cannot be checked This CuPy cannot be traced" in text


@pytest.mark.skipif(pytest.version_tuple < (9,), reason="needs pytest 9")
def test_subtests_are_one_row(lab):
    tests = """
        import numpy as np
        def test_it(subtests):
            for size in range(5):
                with subtests.test(size=size):
                    np.empty(size << 20, "u1")
    """
    text = run(lab, tests, "--memtrace", "-v", status=0)
    assert text.count("MiB Host test_users.py::test_it") == 1
    assert "4.0 MiB Host" in text


@pytest.mark.cupy
def test_a_failed_allocation_above_the_limit_fails_although_it_is_caught(lab):
    tests = """
        import cupy as cp, pytest
        limits = [dict(Cuda="5 MiB", Gpu="5 MiB", CudaUVM=0), dict(Cuda="4 MiB"), dict(Gpu="4 MiB")]
        @pytest.mark.parametrize("_", [pytest.param(0, marks=pytest.mark.memtrace_limit(**each)) for each in limits])
        def test_probe(_):
            cp.get_default_memory_pool().set_limit(4 << 20)
            held = cp.empty(3 << 20, "u1")
            with pytest.raises(MemoryError):
                cp.empty(2 << 20, "u1")
    """
    text = run(lab, tests)
    assert "2 failed, 1 passed" in text
    for name in ("Cuda", "Gpu"):
        assert f"{name} would have reached 5.0 MiB, above its limit of 4.0 MiB by 1.0 MiB" in text
    assert "test_users.py:8 failed to get 2.0 MiB" in text


def test_a_limit_holds_for_each_forked_worker(lab):
    tests = """
        import multiprocessing, numpy as np, pytest
        def work(size):
            try:
                np.empty(size, "u1")
            except MemoryError:
                pass
        @pytest.mark.memtrace_limit(Host="4 MiB")
        @pytest.mark.parametrize("size", [4 << 20, 5 << 20, 1 << 58])
        def test_it(size):
            with multiprocessing.get_context("fork").Pool(2) as pool:
                pool.map(work, [size] * 4)
    """
    text = run(lab, tests)
    assert "2 failed, 1 passed" in text
    assert "in a worker, Host peaked at 5.0 MiB, above its limit of 4.0 MiB by 1.0 MiB" in text
    assert "in a worker, Host would have reached 268435456.0 GiB" in text
