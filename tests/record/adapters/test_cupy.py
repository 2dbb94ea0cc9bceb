"""CuPy's live and reserved bytes are exact, on all threads, streams and devices."""

import pytest
from lab import MIB, SAMPLES, by_line

pytestmark = pytest.mark.cupy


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


@pytest.mark.gpu
@pytest.mark.parametrize("allocator", ["MemoryAsyncPool().malloc", "malloc_async"])
def test_blocks_that_become_nodes_of_a_captured_graph(lab, allocator):
    lab.trace(f"""
        import cupy as cp
        x = cp.full(1 << 20, 2, "f4")
        cp.cuda.Device().synchronize()
        cp.cuda.set_allocator(cp.cuda.{allocator})
        with cp.cuda.Stream(non_blocking=True) as stream:
            x * x
            stream.begin_capture()
            cp.multiply(x * x, x, out=x)
            stream.end_capture().launch()
            assert float(x[5]) == 8
    """)
    assert lab.changes("Cuda") == [4 * MIB, 4 * MIB, -4 * MIB, 4 * MIB, -4 * MIB]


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
