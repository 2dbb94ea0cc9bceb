"""The parts of a real driver's figure."""

import importlib.util

import pytest
from lab import MIB, by_line, causes

pytestmark = pytest.mark.gpu

MOST_UNEXPLAINED = 128 * MIB


def needs(module):
    return pytest.mark.skipif(not importlib.util.find_spec(module), reason=f"needs {module}")


def parts_of(process):
    """Those of the highest figure and of the last."""
    (card,) = process["driver"]
    if card["last"]["whole_device"]:
        pytest.skip("NVML does not list processes here")
    samples = card["highest"], card["last"]
    assert all(sum(sample["parts"].values()) == sample["driver_bytes"] for sample in samples)
    return [sample["parts"] for sample in samples]


def explained(process):
    both = parts_of(process)
    assert all(0 <= parts["other"] <= MOST_UNEXPLAINED for parts in both), both
    return both


@pytest.mark.parametrize("ending", ["", "cp.get_default_memory_pool().free_all_blocks()"])
def test_blocks_just_over_a_page(lab, ending):
    process = lab.trace(f"""
        import cupy as cp
        frames = [cp.empty(2052 << 10, "u1") for _ in range(500)]
        del frames
        {ending}
    """)
    highest, last = explained(process)
    assert (highest["cupy_live"], highest["pages"]) == (500 * 2052 << 10, 500 * 2044 << 10)
    assert "cupy_live" not in last
    assert "driver_pages" in causes(process)
    assert "those of job.py:2" in lab.text()


def test_a_kernel_with_a_large_local_array(lab):
    process = lab.trace('''
        import cupy as cp
        kernel = cp.RawKernel("""extern "C" __global__ void pick(float *out, int n) {
            volatile float scratch[2048];
            for (int i = 0; i < n; i++) scratch[i] = i * threadIdx.x;
            out[0] = scratch[n / 2 + threadIdx.x];
        }""", "pick")
        out = cp.empty(64, "f4")
        kernel((1,), (1,), (out, cp.int32(2048)))
        facts = cp.cuda.Device().attributes
        threads = facts["MultiProcessorCount"] * facts["MaxThreadsPerMultiProcessor"]
        print((kernel.local_size_bytes - 1024) * threads)
    ''')
    highest, _ = explained(process)
    assert (highest["cupy_live"], highest["kernel_stacks"]) == (256, int(lab.result.stdout))
    assert causes(process) == ["kernel_stacks"]


@pytest.mark.parametrize("flags", [[], ["--copies"]])
def test_memory_that_was_there_before_the_first_array_is_not_context(lab, flags):
    program = """
        import cupy as cp
        hidden = cp.cuda.runtime.malloc(1024 << 20)
        own = cp.empty(2 << 20, "u1")
    """
    _, last = parts_of(lab.trace(program, *flags))
    assert last["foreign" if flags else "other"] == 1024 * MIB
    assert ("MEMTRACE_COPIES=1" in lab.text()) == (not flags)
    assert last["context"] + 1026 * MIB == sum(last.values())


def test_sampling_starts_no_cuda(lab):
    lab.write("""
        import ctypes, cupy, memtrace, numpy
        cuda, number = ctypes.CDLL("libcuda.so.1"), ctypes.c_int()
        with memtrace.trace(quiet=True):
            numpy.ones(1000)
        assert cuda.cuDeviceGetCount(ctypes.byref(number)) == 3  # not initialised
        with memtrace.trace(quiet=True):
            numpy.ones(1000), cuda.cuInit(0)
        cuda.cuDevicePrimaryCtxGetState(0, ctypes.byref(ctypes.c_uint()), ctypes.byref(number))
        assert number.value == 0
    """)
    lab.python("job.py")


def test_sampling_leaves_a_capture_alone(lab):
    process = lab.trace("""
        import cupy as cp, memtrace
        cells = cp.zeros(10)
        cells += 1
        with cp.cuda.Stream(non_blocking=True) as stream:
            cp.empty(10)
            stream.begin_capture(cp.cuda.runtime.streamCaptureModeGlobal)
            cells += 1
            with memtrace.trace(dir="inner", quiet=True):
                cp.empty(10)
            stream.end_capture().launch()
            assert cells.get().tolist() == [2] * 10
    """)
    explained(process)
    assert lab.process("inner")["driver"]


JOBS = {
    "torch": """
        import torch
        net = torch.nn.Sequential(*(torch.nn.Linear(1024, 1024) for _ in range(4))).cuda()
        optimiser = torch.optim.Adam(net.parameters())
        for _ in range(5):
            net(torch.ones(16384, 1024, device="cuda")).square().mean().backward()
            optimiser.step()
    """,
    "numba": """
        import numpy; numpy.row_stack = numpy.vstack  # which numba-cuda still asks for
        from numba import cuda
        tiles = [cuda.device_array(2052 << 10, "u1") for _ in range(200)]
    """,
    "jax": """
        import os; os.environ["XLA_PYTHON_CLIENT_MEM_FRACTION"] = "0.02"
        os.environ["XLA_PYTHON_CLIENT_PREALLOCATE"] = "true"
        import jax, numpy
        weights = jax.device_put(numpy.ones(1 << 20, "u1")).block_until_ready()
    """,
}


@pytest.mark.parametrize("flags", [[], ["--copies"]], ids=["default", "copies"])
@pytest.mark.parametrize(
    "library",
    [
        pytest.param("torch", marks=needs("torch")),
        pytest.param("numba", marks=needs("numba_cuda")),
        pytest.param("jax", marks=needs("jax")),
    ],
)
def test_a_job_without_cupy(lab, library, flags):
    highest, _ = explained(lab.trace(JOBS[library], *flags))
    assert highest[f"{library}_live"] >= MIB
    assert highest.get("foreign", 0) <= 160 * MIB  # two handles of cuBLAS


def test_created_memory_is_foreign_while_it_is_mapped(lab):
    pytest.importorskip("cuda.bindings.driver")
    program = """
        import cupy as cp
        from cuda.bindings import driver as cu
        def properties(location):
            wanted = cu.CUmemAllocationProp()
            wanted.type, wanted.location.type = cu.CUmemAllocationType(1), cu.CUmemLocationType(location)
            return wanted
        cp.empty(1)
        _, handle = cu.cuMemCreate(8 << 20, properties(1), 0)
        _, address = cu.cuMemAddressReserve(16 << 20, 0, 0, 0)
        cu.cuMemMap(address, 8 << 20, 0, handle, 0), cu.cuMemRelease(handle)
        cu.cuMemRelease(cu.cuMemRetainAllocationHandle(int(address))[1])
        _, handle = cu.cuMemCreate(4 << 20, properties(1), 0)
        cu.cuMemMap(int(address) + (8 << 20), 4 << 20, 0, handle, 0), cu.cuMemRelease(handle)
        cu.cuMemUnmap(int(address) + (8 << 20), 4 << 20)
        assert not cu.cuMemCreate(2 << 20, properties(3), 0)[0]
    """
    foreign = lab.trace(program, "--copies")["libraries"]
    assert by_line(foreign["Cuda"]["at_exit"]) == {8: 8 * MIB}
    assert by_line(foreign["CudaHostPinned"]["at_exit"]) == {15: 2 * MIB}
