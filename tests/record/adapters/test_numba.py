"""Numba's device memory, and its queue of frees."""

import importlib.util
import textwrap

import pytest
from lab import MIB, by_line

pytestmark = [
    pytest.mark.gpu,
    pytest.mark.skipif(not importlib.util.find_spec("numba_cuda"), reason="needs numba-cuda"),
]

# numba-cuda 0.30 uses a name that NumPy 2.5 has dropped.
IMPORTS = "import memtrace, numpy; numpy.row_stack = numpy.vstack; from numba import cuda"


def program(body):
    return IMPORTS + textwrap.dedent(body)


def figures(process):
    space = process["spaces"]["NumbaCuda"]
    return [space[key] // MIB for key in ("peak_bytes", "live_bytes", "reserved_bytes")]


def test_frees_wait_in_a_queue(lab):
    body = """
        for tile in range(8):
            scratch = cuda.device_array(256 << 20, "u1")
            del scratch
    """
    process = lab.trace(program(body))
    assert lab.changes("NumbaCuda") == [256 * MIB, -256 * MIB] * 8
    assert figures(process) == [256, 0, 2048]
    assert process["driver"][0]["last"]["parts"]["other"] <= 128 * MIB


def test_the_queue_is_emptied_and_live_arrays_stay_until_the_end(lab):
    body = """
        def reserved(): return memtrace.usage()["NumbaCuda"].reserved >> 20
        with cuda.defer_cleanup():
            for _ in range(15): cuda.device_array(2 << 20, "u1")
            assert reserved() == 30
        cuda.device_array(2 << 20, "u1")
        assert reserved() == 0
        views = [cuda.device_array(4 << 20, "u1")[:10] for _ in range(25)]
        cuda.managed_array(1 << 20, "u1"); cuda.pinned_array(1 << 20, "u1"); cuda.stream()
    """
    process = lab.trace(program(body), "--copies")
    assert figures(process) == [100, 100, 100]
    assert by_line(process["spaces"]["NumbaCuda"]["at_exit"]) == {lab.line("views"): 100 * MIB}
    assert not process["libraries"].get("Cuda", {}).get("at_exit")


def test_a_failure_has_the_same_traceback(lab):
    process = lab.trace(program('\ncuda.device_array(1 << 40, "u1")'), status=1)
    (failure,) = process["failures"]
    assert (failure["space"], failure["bytes"], failure["line"]) == ("NumbaCuda", 1 << 40, 2)
    assert lab.result.stderr.startswith(lab.python("job.py", status=1).stderr)
    assert process["died_of_memory"]


def test_a_scope_inherits_the_queue(lab):
    body = """
        older = cuda.device_array(8 << 20, "u1")
        cuda.device_array(16 << 20, "u1")
        with memtrace.trace(quiet=True):
            newer = cuda.device_array(2 << 20, "u1")
            assert memtrace.usage()["NumbaCuda"].reserved == 26 << 20
            del older
            cuda.current_context().memory_manager.deallocations.clear()
    """
    lab.python(lab.write(program(body)))
    assert figures(lab.process()) == [2, 2, 2]


def test_cupy_on_numba(lab):
    body = """
        import cupy as cp
        def from_numba(size):
            owner = cuda.device_array(size, "u1")
            address = owner.__cuda_array_interface__["data"][0]
            return cp.cuda.MemoryPointer(cp.cuda.UnownedMemory(address, size, owner), 0)
        cp.cuda.set_allocator(from_numba)
        cp.empty(16 << 20, "u1")
        shared, own = cp.empty(64 << 20, "u1"), cuda.device_array(2 << 20, "u1")
    """
    process = lab.trace(program(body))
    assert figures(process) == [2, 2, 18]
    assert process["spaces"]["Cuda"]["reserved_bytes"] == 64 * MIB


def test_numba_on_the_pool_of_cupy(lab):
    body = """
        import ctypes, cupy as cp
        class FromCupy(cuda.GetIpcHandleMixin, cuda.HostOnlyCUDAMemoryManager):
            interface_version = 1
            def initialize(self): pass
            def get_memory_info(self): return cuda.MemoryInfo(*cp.cuda.runtime.memGetInfo())
            def memalloc(self, size):
                owner = cp.cuda.alloc(size)
                return cuda.MemoryPointer(self.context, ctypes.c_void_p(owner.ptr), size, owner)
        cuda.set_memory_manager(FromCupy)
        held = cuda.device_array(64 << 20, "u1")
    """
    process = lab.trace(program(body))
    assert process["spaces"]["Cuda"]["live_bytes"] == 64 * MIB
    assert "NumbaCuda" not in process["spaces"]
    assert any("FromCupy" in warning for warning in process["warnings"])
