"""CuPy's memory: counted once under every allocator, with CuPy's objects left as they are."""

import importlib.util

import pytest
from lab import MIB, SAMPLES, by_line

pytestmark = pytest.mark.cupy

ALLOCATORS = {
    "no pool": ("None", "Cuda"),
    "own pool": ("cuda.MemoryPool().malloc", "Cuda"),
    "pool over a pool": ("cuda.MemoryPool(cuda.MemoryPool().malloc).malloc", "Cuda"),
    "stream-ordered": ("cuda.malloc_async", "Cuda"),
    "managed": ("cuda.malloc_managed", "CudaUVM"),
    "managed pool": ("cuda.MemoryPool(cuda.malloc_managed).malloc", "CudaUVM"),
    "chain": ("lambda size, previous=cuda.get_allocator(): previous(size)", "Cuda"),
    "chain that hides its block": ("lambda size: viewed(default.malloc(size))", "Cuda"),
    "foreign": ("lambda size: viewed(Foreign(runtime.malloc, size))", "Cuda"),
    "foreign managed": ("lambda size: viewed(Foreign(runtime.mallocManaged, size))", "CudaUVM"),
    "pool over foreign": (
        "cuda.MemoryPool(lambda size: viewed(Foreign(runtime.mallocManaged, size))).malloc",
        "CudaUVM",
    ),
    "foreign after a failure": ("falling_back", "CudaUVM"),
    "functions over a pool": (
        "cuda.PythonFunctionAllocator(lambda n, d: keep(default.malloc(n)), lambda p, d: kept.pop(p)).malloc",
        "Cuda",
    ),
    "functions": (
        "cuda.PythonFunctionAllocator(lambda n, d: runtime.malloc(n), lambda p, d: runtime.free(p)).malloc",
        "Cuda",
    ),
}

WITH_ALLOCATOR = """
    import cupy as cp
    from cupy import cuda
    from cupy.cuda import runtime
    default = cp.get_default_memory_pool()
    class Foreign:
        def __init__(self, allocate, size):
            self.ptr, self.mem, self.size, self.free = allocate(size), None, size, runtime.free
        def __del__(self):
            self.free(self.ptr)
    def viewed(block):
        return cuda.MemoryPointer(cuda.UnownedMemory(block.ptr, (block.mem or block).size, block, 0), 0)
    kept = dict()
    def keep(block):
        kept[block.ptr] = block
        return block.ptr
    def falling_back(size):
        default.set_limit(1)
        try:
            return default.malloc(size)
        except MemoryError:
            return viewed(Foreign(runtime.mallocManaged, size))
    allocator = {}
    def work():
        a, b, nothing = cp.empty(1000, "u1"), cp.empty(70_001, "u1"), cp.empty(0)
        memory = a.data.mem
        print(type(memory), memory.size, dir(memory), cuda.get_allocator() == allocator)
        del a, memory, b
    with cuda.using_allocator(allocator):
        work()
    print(cuda.get_allocator().__self__ is default)
    cuda.set_allocator(allocator)
    work()
    print(default.used_bytes(), default.total_bytes())
    cuda.set_allocator(None)
"""


@pytest.mark.parametrize("name", ALLOCATORS)
def test_each_allocator_counts_once_and_looks_the_same(lab, name):
    allocator, space = ALLOCATORS[name]
    process = lab.trace(WITH_ALLOCATOR.format(allocator))
    assert list(process["spaces"]) == [space]
    assert lab.changes(space) == [1000, 70_001, -1000, -70_001] * 2
    assert process["warnings"] == []
    untraced = lab.python(lab.folder / "job.py")
    assert lab.result.stdout == untraced.stdout
    assert lab.result.stderr.startswith(untraced.stderr)


def test_attaching_late_disturbs_no_thread_and_reaches_subclasses(lab):
    lab.write("""
        import concurrent.futures, sys, cupy as cp, memtrace
        class Own(cp.cuda.ManagedMemory):
            pass
        def build_tuples():
            while not done:
                tuple(number for number in range(1000))
        done = False
        sys.setswitchinterval(1e-4)
        with concurrent.futures.ThreadPoolExecutor() as threads:
            building = [threads.submit(build_tuples) for _ in range(3)]
            with memtrace.trace():
                Own(300)
                done = True
        [thread.result() for thread in building]
    """)
    lab.python("job.py")
    assert lab.sizes("CudaUVM") == [300, 0]


@pytest.mark.gpu
def test_async_pool(lab):
    process = lab.trace("""
        import cupy as cp
        pool = cp.cuda.MemoryAsyncPool()
        cp.cuda.set_allocator(pool.malloc)
        cp.empty(100_000_001, "u1")
        print(pool.total_bytes())
        pool.free_all_blocks()
        print(pool.total_bytes())
    """)
    assert lab.sizes("Cuda") == [100_000_001, 0]
    cuda = process["spaces"]["Cuda"]
    assert f"{cuda['reserved_peak_bytes']}\n{cuda['reserved_bytes']}\n" == lab.result.stdout


@pytest.mark.gpu
@pytest.mark.skipif(not importlib.util.find_spec("rmm"), reason="needs RMM")
@pytest.mark.parametrize("pool", [False, True])
@pytest.mark.parametrize("space", ["Cuda", "CudaUVM"])
def test_rmm(lab, space, pool):
    lab.trace(f"""
        import cupy as cp, rmm
        from rmm.allocators.cupy import rmm_cupy_allocator
        rmm.reinitialize(managed_memory={space == "CudaUVM"}, pool_allocator={pool}, initial_pool_size=64 << 20)
        cp.cuda.set_allocator(rmm_cupy_allocator)
        a, b = cp.empty(1000, "u1"), cp.empty(70_001, "u1")
        assert cp.cuda.get_allocator() is rmm_cupy_allocator and type(a.data.mem) is cp.cuda.UnownedMemory
        del a, b
    """)
    assert lab.changes(space) == [1000, 70_001, -1000, -70_001]


def test_a_program_that_keeps_changing_its_allocator(lab):
    process = lab.trace("""
        import cupy as cp
        first = cp.empty(100 << 20, "u1")
        with cp.cuda.using_allocator(None):
            second = cp.empty(50 << 20, "u1")
        cp.cuda.set_allocator(cp.cuda.malloc_async)
        third = cp.empty(200 << 20, "u1")
        cp.cuda.set_allocator(cp.cuda.MemoryPool(cp.cuda.malloc_managed).malloc)
        cp.empty(64 << 20, "u1").data.mem.prefetch(cp.cuda.Stream.null)
    """)
    assert by_line(process["spaces"]["Cuda"]["at_exit"]) == {
        2: 100 * MIB,
        4: 50 * MIB,
        6: 200 * MIB,
    }
    assert lab.sizes("CudaUVM") == [64 * MIB, 0]


def test_an_arena_cut_from_one_block_counts_once(lab):
    lab.trace("""
        import cupy as cp
        arena = cp.cuda.alloc(1 << 20)
        cut = lambda size: cp.cuda.UnownedMemory(arena.ptr + 4096, size, None, 0)
        cp.cuda.set_allocator(lambda size: cp.cuda.MemoryPointer(cut(size), 0))
        cp.empty(100)
        cp.cuda.set_allocator(lambda size: arena + 512)
        cp.empty(100)
    """)
    assert lab.sizes("Cuda") == [MIB]


@pytest.mark.parametrize(
    "allocator", ["unowned", "cuda.PythonFunctionAllocator(take, give).malloc"]
)
def test_an_allocator_that_takes_pinned_memory_on_the_side(lab, allocator):
    lab.trace(f"""
        import cupy as cp, cupyx
        from cupy import cuda
        spilled = []
        def take(size, device=0):
            spilled.append(cupyx.empty_pinned(1000, "u1"))
            return cuda.runtime.malloc(size)
        def give(pointer, device):
            cuda.runtime.free(pointer)
        def unowned(size):
            return cuda.MemoryPointer(cuda.UnownedMemory(take(size), size, None), 0)
        cuda.set_allocator({allocator})
        cp.empty(1 << 20, "u1")
    """)
    assert (lab.sizes("Cuda"), lab.sizes("CudaHostPinned")) == ([MIB, 0], [1000])


def test_direct_calls_and_early_frees(lab):
    lab.trace("""
        import cupy as cp
        pointer = cp.get_default_memory_pool().malloc(size=1000)
        pointer.mem.free()
        again = cp.cuda.alloc(900)
        pointer.mem.free()
        del pointer
        class Own(cp.cuda.Memory):
            def __init__(self):
                super().__init__(size=77)
        Own()
        pinned = cp.cuda.alloc_pinned_memory(300)
        pinned.mem.free()
        del pinned
    """)
    assert lab.changes("Cuda") == [1000, -1000, 900, 77, -77]
    assert lab.changes("CudaHostPinned") == [300, -300]


@pytest.mark.parametrize(
    ("allocator", "reserved"),
    [
        ("None", 3000),
        ("cuda.PinnedMemoryPool().malloc", 4096),
        ("lambda size: cp.get_default_pinned_memory_pool().malloc(size)", 4096),
        ("lambda size: cuda.PinnedMemoryPointer(Foreign(size), 0)", 3000),
    ],
)
def test_pinned_allocators(lab, allocator, reserved):
    process = lab.trace(f"""
        import cupy as cp, cupyx
        from cupy import cuda
        class Foreign:
            def __init__(self, size):
                self.ptr, self.size = cuda.runtime.hostAlloc(size, 0), size
        cuda.set_pinned_memory_allocator({allocator})
        cupyx.empty_pinned(3000, "u1")
    """)
    assert lab.sizes("CudaHostPinned") == [3000, 0]
    assert process["spaces"]["CudaHostPinned"]["reserved_peak_bytes"] == reserved


def test_views_are_not_counted(lab):
    lab.trace("""
        import cupy as cp
        owner = cp.empty(1000, "u1")
        class Exporter:
            __cuda_array_interface__ = owner.__cuda_array_interface__
        views = cp.asarray(Exporter()), cp.from_dlpack(owner), owner[10:]
        del owner
        marker = cp.empty(1, "u1")
        del views
    """)
    assert lab.changes("Cuda") == [1000, 1, -1000]


def test_threads_and_their_lines(lab):
    process = lab.trace("""
        import concurrent.futures, cupy as cp, numpy as np
        def task(number):
            staging = np.empty(2 << 20, "u1")
            result = cp.empty(8 << 20, "u1")
            return (staging, result) if number < 16 else None
        with concurrent.futures.ThreadPoolExecutor(4) as threads:
            results = list(threads.map(task, range(64)))
    """)
    assert by_line(process["spaces"]["Host"]["at_exit"]) == {3: 32 * MIB}
    assert by_line(process["spaces"]["Cuda"]["at_exit"]) == {4: 128 * MIB}


def test_sixteen_threads_free_each_others_arrays(lab):
    lab.trace("""
        import queue, sys, threading, cupy as cp
        sys.setswitchinterval(1e-5)
        boxes = [queue.SimpleQueue() for _ in range(16)]
        cp.empty(1, "u1")
        def work(n):
            for _ in range(300):
                boxes[(n + 1) % 16].put(cp.empty(2000 + n, "u1"))
                boxes[n].get()
        threads = [threading.Thread(target=work, args=(n,)) for n in range(16)]
        [thread.start() for thread in threads]
        [thread.join() for thread in threads]
    """)
    sizes = [1, *list(range(2000, 2016)) * 300]
    assert sorted(lab.changes("Cuda")) == sorted(sizes + [-size for size in sizes])


def test_reserves_match_the_pools_own_counts(lab):
    lab.write("""
        import random, cupy as cp, memtrace
        random.seed(1)
        pools = {"Cuda": cp.cuda.MemoryPool(), "CudaUVM": cp.cuda.MemoryPool(cp.cuda.malloc_managed)}
        live = {space: [] for space in pools}
        for _ in range(600):
            space, choice = random.choice(list(pools)), random.random()
            if choice < 0.5:
                size = random.randrange(1, 300_000)
                live[space].append((size, pools[space].malloc(size)))
            elif choice < 0.9 and live[space]:
                live[space].pop(random.randrange(len(live[space])))
            else:
                pools[space].free_all_blocks()
            now = memtrace.usage()[space]
            assert now.live == sum(size for size, _ in live[space])
            assert now.reserved == pools[space].total_bytes()
        print(*(pool.total_bytes() for pool in pools.values()))
    """)
    totals = lab.memtrace("run", "job.py").stdout.split()
    spaces = lab.process()["spaces"]
    assert [str(spaces[space]["reserved_bytes"]) for space in ("Cuda", "CudaUVM")] == totals


@pytest.mark.hostcuda
def test_each_device_has_its_own_peak(lab):
    process = lab.trace("""
        import cupy as cp, hostcuda
        cp.empty(700, "u1")
        small = cp.empty(100, "u1")
        with cp.cuda.Device(2):
            large = cp.empty(650, "u1")
        assert not hostcuda.synchronisations
    """)
    cuda = process["spaces"]["Cuda"]
    assert by_line(cuda["at_peak"]) == {5: 650, 3: 100}
    peaks = {device: by_line(figures["at_peak"]) for device, figures in cuda["devices"].items()}
    assert peaks == {"0": {2: 700}, "2": {5: 650}}
    assert "Cuda on GPU 2: who holds the peak of 650 B" in lab.text()


def test_displacement_by_compiled_code_is_reported(lab):
    process = lab.trace("""
        import ctypes, cupy as cp
        cp.empty(10)
        capsule = ctypes.py_object(cp.cuda.memory.__pyx_capi__["set_allocator"])
        api = ctypes.pythonapi
        api.PyCapsule_GetName.restype, api.PyCapsule_GetPointer.restype = ctypes.c_char_p, ctypes.c_void_p
        address = api.PyCapsule_GetPointer(capsule, api.PyCapsule_GetName(capsule))
        class Optional(ctypes.Structure):
            _fields_ = [("count", ctypes.c_int), ("allocator", ctypes.py_object)]
        set_allocator = ctypes.PYFUNCTYPE(ctypes.py_object, ctypes.c_int, ctypes.c_void_p)(address)
        set_allocator(0, ctypes.byref(Optional(1, print)))
    """)
    assert "displaced memtrace from CuPy" in process["warnings"][0]


def test_a_cupy_that_cannot_be_traced_warns_once(lab):
    lab.write("""
        import cupy as cp, memtrace, numpy as np
        cp.cuda.memory.get_allocator = lambda: None
        for _ in range(2):
            with memtrace.trace(quiet=True) as block:
                cp.empty(10), np.empty(10)
        print(memtrace.read(block.path).spaces, memtrace.read(block.path).warnings[0])
    """)
    result = lab.python("job.py")
    assert result.stdout.startswith("['Host'] This CuPy cannot be traced")
    assert len(result.stderr.splitlines()) == 1


@pytest.mark.gpu
def test_allocation_during_stream_capture(lab):
    process = lab.trace("""
        import cupy as cp
        x = cp.ones(1 << 20, "f4")
        x * x
        with cp.cuda.Stream(non_blocking=True) as stream:
            stream.begin_capture()
            captured = x * x
            graph = stream.end_capture()
        cp.cuda.Device().synchronize()
        graph.launch()
        assert float(captured[5]) == 1
    """)
    assert by_line(process["spaces"]["Cuda"]["at_exit"]) == {2: 4 * MIB, 6: 4 * MIB}


ORACLE = """
    import runpy, sys, cupy as cp
    class Oracle(cp.cuda.MemoryHook):
        name, sizes, level, peak = "oracle", {}, 0, 0
        def malloc_postprocess(self, size, pmem_id, **rest):
            self.sizes[pmem_id] = size
            self.level += size
            self.peak = max(self.peak, self.level)
        def free_postprocess(self, pmem_id, **rest):
            self.level -= self.sizes.pop(pmem_id)
    del sys.argv[0]
    with Oracle() as oracle:
        kept = runpy.run_path(sys.argv[0], run_name="__main__")
    print(oracle.peak, oracle.level)
"""


@pytest.mark.gpu
@pytest.mark.parametrize(
    "program",
    [
        "import cupy as cp; result = cp.sort(cp.ones((64, 512, 512), 'f4'))",
        "import cupy as cp; spectra = [cp.fft.fft(cp.ones(n, 'c16')) for n in (100_003, 100_019)]",
        None,
    ],
)
def test_the_peak_is_what_cupys_own_hook_counts(lab, program):
    command = [lab.write(program, "inner.py")] if program else [SAMPLES / "solver.py", "--size=512"]
    output = lab.memtrace("run", lab.write(ORACLE), *command).stdout
    cuda = lab.process()["spaces"]["Cuda"]
    assert output.splitlines()[-1] == f"{cuda['peak_bytes']} {cuda['live_bytes']}"
