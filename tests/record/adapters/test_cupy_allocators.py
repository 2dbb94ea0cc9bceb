"""Whichever allocator a program sets, its blocks count once and CuPy's objects stay as they are."""

import importlib.util

import pytest
from lab import MIB, by_line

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
