"""PyTorch's device memory, against PyTorch's own figures."""

import importlib.util
import json

import pytest
from lab import MIB, by_line
from scans import PEAK, scans_in

pytestmark = pytest.mark.skipif(not importlib.util.find_spec("torch"), reason="needs PyTorch")

OWN_FIGURES = (
    "torch.cuda.max_memory_allocated(), torch.cuda.memory_allocated(), torch.cuda.memory_reserved()"
)
EXPANDABLE = {"PYTORCH_CUDA_ALLOC_CONF": "expandable_segments:True"}


def figures(process):
    space = process["spaces"]["TorchCuda"]
    return [space["peak_bytes"], space["live_bytes"], space["reserved_bytes"]]


def gaps(process):
    return [warning for warning in process["warnings"] if "PyTorch" in warning]


def test_a_program_on_the_cpu_hears_nothing(lab):
    process = lab.trace("""
        import sys, numpy
        assert "torch" not in sys.modules
        import torch
        weights = torch.ones(8, requires_grad=True)
        weights.square().sum().backward()
        assert not torch.cuda.is_initialized()
        held = numpy.empty(1000)
    """)
    assert "TorchCuda" not in process["spaces"]
    assert not gaps(process)


@pytest.mark.gpu
def test_a_cache_beside_cupy(lab):
    process = lab.trace("""
        import cupy as cp, torch
        def encode():
            activations = torch.empty(1536 << 20, dtype=torch.uint8, device="cuda")
        weights = torch.empty(256 << 20, dtype=torch.uint8, device="cuda")
        encode()
        scores = cp.empty(1024 << 20, "u1")
    """)
    assert figures(process) == [1792 * MIB, 256 * MIB, 1792 * MIB]
    assert by_line(process["spaces"]["TorchCuda"]["at_exit"]) == {4: 256 * MIB}
    assert by_line(process["spaces"]["Cuda"]["at_exit"]) == {6: 1024 * MIB}
    assert process["gpu_peak_bytes"] == 1792 * MIB
    assert process["driver"][0]["last"]["parts"]["other"] <= 128 * MIB


@pytest.mark.gpu
def test_a_training_loop_that_keeps_a_tensor_each_step(lab):
    process = lab.trace(f"""
        import cupy as cp, torch
        net = torch.nn.Sequential(*[torch.nn.Linear(2048, 2048) for _ in range(6)]).cuda()
        optimiser = torch.optim.AdamW(net.parameters())
        kept = []
        for step in range(12):
            batch = torch.from_dlpack(cp.ones((8192, 2048), "f4"))
            loss = net(batch).square().mean()
            optimiser.zero_grad()
            loss.backward()
            optimiser.step()
            kept.append(batch.repeat(2, 1))
        print([{OWN_FIGURES}])
    """)
    assert figures(process) == json.loads(lab.result.stdout)
    space = process["spaces"]["TorchCuda"]
    held = by_line(space["at_exit"])
    assert held[lab.line("kept.append")] == 1536 * MIB
    assert held[lab.line("backward")] >= 6 * 2048 * 2049 * 4  # and cuBLAS's workspace
    assert {holder["file"] for holder in space["at_peak"]} == {str(lab.folder / "job.py")}
    assert lab.line("kept.append") in by_line(space["growing"])
    assert process["driver"][0]["last"]["parts"]["other"] <= 128 * MIB


@pytest.mark.gpu
@pytest.mark.parametrize("env", [{}, EXPANDABLE], ids=["plain", "expandable"])
def test_threads_and_a_graph_give_exact_bytes_and_the_same_results(lab, env):
    process = lab.trace(
        f"""
        import threading, torch
        torch.manual_seed(0)
        def make():
            return torch.nn.Sequential(torch.nn.Linear(512, 2048), torch.nn.Tanh(), torch.nn.Linear(2048, 512)).cuda()
        def step(net, batch):
            net.zero_grad()
            net(batch).square().mean().backward()
            with torch.no_grad():
                for parameter in net.parameters(): parameter -= 0.1 * parameter.grad
        def train(net, batch):
            for rows in range(100, 4000, 200): step(net, batch[:rows])
        nets, batch = [make() for _ in range(4)], torch.randn(4096, 512, device="cuda")
        threads = [threading.Thread(target=train, args=(net, batch)) for net in nets]
        for thread in threads: thread.start()
        for thread in threads: thread.join()
        graph = torch.cuda.CUDAGraph()
        with torch.cuda.stream(torch.cuda.Stream()): step(nets[0], batch); torch.cuda.synchronize()
        with torch.cuda.graph(graph): step(nets[0], batch)
        for _ in range(5): graph.replay()
        print([net(batch).sum().item().hex() for net in nets])
        torch.cuda.empty_cache()
        print([{OWN_FIGURES}])
        """,
        env=env,
    )
    results, own = lab.result.stdout.splitlines()
    assert figures(process) == json.loads(own)
    assert not gaps(process)
    assert lab.python("job.py", env=env).stdout.splitlines()[0] == results


@pytest.mark.gpu
def test_each_backward_pass_belongs_to_the_line_that_waits_for_it(lab):
    process = lab.trace("""
        import threading, torch
        from torch.utils.checkpoint import checkpoint
        grads = []
        def loss(mib, wrap=lambda function, x: function(x)):
            x = torch.empty(mib << 18, device="cuda", requires_grad=True)
            x.register_post_accumulate_grad_hook(lambda x: grads.append(x.grad))
            return wrap(torch.sin, x).sum()
        def first():
            for _ in range(20): loss(2).backward()
        def second():
            for _ in range(20): loss(4).backward()
        def nested():
            for _ in range(20): loss(10, lambda f, x: checkpoint(f, x, use_reentrant=True)).backward()
        threads = [threading.Thread(target=work) for work in (first, second, nested)]
        for thread in threads: thread.start()
        for thread in threads: thread.join()
    """)
    held = by_line(process["spaces"]["TorchCuda"]["at_exit"])
    assert held == {9: 40 * MIB, 11: 80 * MIB, 13: 200 * MIB}


@pytest.mark.gpu
@pytest.mark.parametrize("env", [{}, EXPANDABLE], ids=["plain", "expandable"])
def test_a_scope_after_the_import_and_an_emptied_cache(lab, env):
    lab.write(
        """
        import memtrace, torch
        def empty(mib): return torch.empty(mib << 20, dtype=torch.uint8, device="cuda")
        def check(): assert memtrace.usage()["TorchCuda"].reserved == torch.cuda.memory_reserved() > 0
        older, dropped = empty(40), empty(60)
        with memtrace.trace(quiet=True):
            check()
            del dropped
            empty(200)
            torch.cuda.empty_cache(); check()
            empty(100)
            if hasattr(getattr(torch, "accelerator", None), "empty_cache"):
                torch.accelerator.empty_cache(); check()
        """
    )
    lab.python("job.py", env=env)
    assert lab.sizes("TorchCuda") == [200 * MIB, 0, 100 * MIB, 0]
    assert not gaps(lab.process())


@pytest.mark.gpu
def test_running_out_of_memory(lab):
    process = lab.trace(
        """
        import torch
        x = torch.empty(100 << 18, device="cuda", requires_grad=True)
        try: torch.empty(1 << 40, dtype=torch.uint8, device="cuda")
        except torch.cuda.OutOfMemoryError: pass
        torch.cuda.set_per_process_memory_fraction((250 << 20) / torch.cuda.mem_get_info()[1])
        y = x.sin()
        y.backward(y)
        """,
        status=1,
    )
    assert "memtrace" not in lab.result.stderr.partition("OutOfMemoryError")[0]
    failures = {failure["line"]: failure for failure in process["failures"]}
    assert (failures[3]["bytes"], failures[3]["limit_bytes"] or 0) == (1 << 40, 0)
    last = failures[7]
    assert (last["space"], last["cause"]) == ("TorchCuda", "pool_limit")
    assert (last["bytes"], last["live_bytes"]) == (100 * MIB, 200 * MIB)
    assert last["limit_bytes"] in (250 * MIB, 250 * MIB - 1)
    assert process["died_of_memory"]


@pytest.mark.gpu
def test_cupy_on_the_pool_of_pytorch(lab):
    process = lab.trace("""
        import cupy as cp, torch
        def from_torch(size):
            owner = torch.empty(size, dtype=torch.uint8, device="cuda")
            return cp.cuda.MemoryPointer(cp.cuda.UnownedMemory(owner.data_ptr(), size, owner), 0)
        cp.cuda.set_allocator(from_torch)
        volume = cp.empty(1024 << 20, "u1")
        weights = torch.empty(512 << 20, dtype=torch.uint8, device="cuda")
    """)
    assert figures(process) == [512 * MIB] * 3
    assert by_line(process["spaces"]["Cuda"]["at_exit"]) == {6: 1024 * MIB}
    assert process["gpu_peak_bytes"] == 1536 * MIB
    assert 0 <= process["driver"][0]["last"]["parts"]["other"] <= 128 * MIB


ON_CUPY = """
import ctypes, os, cupy as cp, memtrace, torch
owners = {}
@ctypes.CFUNCTYPE(ctypes.c_size_t, ctypes.c_size_t)
def allocate(size):
    owner = cp.cuda.alloc(size); owners[owner.ptr] = owner
    return owner.ptr
free = ctypes.CFUNCTYPE(None, ctypes.c_size_t)(lambda address: owners.pop(address) and None)
allocator = torch._C._cuda_customAllocator(*(ctypes.cast(f, ctypes.c_void_p).value for f in (allocate, free)))
"""


@pytest.mark.gpu
def test_a_pool_of_pytorch_on_cupy(lab):
    process = lab.trace(f"""{ON_CUPY}
pool = torch.cuda.MemPool(allocator)
with torch.cuda.use_mem_pool(pool):
    shared = torch.empty(64 << 20, dtype=torch.uint8, device="cuda")
own = torch.empty(32 << 20, dtype=torch.uint8, device="cuda")
assert [memtrace.usage()[space].reserved >> 20 for space in ("Cuda", "TorchCuda")] == [64, 32]
del shared, pool
""")
    assert figures(process) == [32 * MIB] * 3
    assert process["spaces"]["Cuda"]["peak_bytes"] == 64 * MIB


@pytest.mark.gpu
@pytest.mark.parametrize(
    ("env", "setup", "cause"),
    [
        ({"PYTORCH_CUDA_ALLOC_CONF": "backend:cudaMallocAsync"}, "", "cudaMallocAsync"),
        ({"PYTORCH_NO_CUDA_MEMORY_CACHING": "1"}, "", "PYTORCH_NO_CUDA_MEMORY_CACHING"),
        (
            {},
            "torch.cuda.init(); torch.cuda.caching_allocator_enable(False)",
            "caching_allocator_enable",
        ),
        ({}, "torch._C._cuda_changeCurrentAllocator(allocator)", "pluggable allocator"),
    ],
    ids=["async", "uncached", "disabled", "pluggable"],
)
def test_an_allocator_that_reports_nothing_is_a_gap(lab, env, setup, cause):
    program = f"{ON_CUPY}{setup}\ntorch.empty(1 << 20, device='cuda')\ncp.empty(1)"
    process = lab.trace(program, env=env)
    (gap,) = gaps(process)
    assert cause in gap
    assert "TorchCuda" not in process["spaces"]


@pytest.mark.gpu
def test_a_forked_worker_inherits_no_reserves(lab):
    lab.write("""
        import multiprocessing, numpy, torch
        held = [torch.empty(64 << 20, dtype=torch.uint8, device="cuda")]
        def work():
            held.clear()
            numpy.empty(1000)
        worker = multiprocessing.get_context("fork").Process(target=work)
        worker.start(); worker.join()
        assert worker.exitcode == 0
    """)
    lab.memtrace("run", "job.py")
    assert sorted("TorchCuda" in process["spaces"] for process in lab.summary()["processes"]) == [
        False,
        True,
    ]


@pytest.mark.gpu
@pytest.mark.parametrize("env", [{}, EXPANDABLE], ids=["plain", "expandable"])
def test_tensors_are_not_listed_again_as_foreign(lab, env):
    program = """
        import cupy as cp, torch
        held = torch.empty(60 << 20, dtype=torch.uint8, device="cuda")
        cp.cuda.runtime.malloc(30 << 20)
    """
    process = lab.trace(program, "--copies", env=env)
    assert figures(process) == [60 * MIB] * 3
    assert by_line(process["libraries"]["Cuda"]["at_exit"]) == {3: 30 * MIB}


@pytest.mark.gpu
def test_the_tools_of_pytorch_go_on_working(lab):
    process = lab.trace(f"""
        import torch
        torch.cuda.memory._record_memory_history(stacks="python")
        with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CPU], profile_memory=True) as profile:
            held = torch.empty(4 << 20, dtype=torch.uint8, device="cuda")
        assert 4 << 20 in [event.device_memory_usage for event in profile.events()]
        assert 4 << 20 in [entry["size"] for entry in torch.cuda.memory._snapshot()["device_traces"][0]]
        net = torch.compile(torch.nn.Linear(512, 512).cuda(), backend="cudagraphs")
        for rows in [64] * 4 + [128] * 4:
            net(torch.ones(rows, 512, device="cuda")).sum().backward()
            net.zero_grad()
        print([{OWN_FIGURES}])
    """)
    assert figures(process) == json.loads(lab.result.stdout)
    assert not gaps(process)


@pytest.mark.gpu
@pytest.mark.parametrize(
    "call",
    ["work()", "t = threading.Thread(target=work); t.start(); t.join()"],
    ids=["main", "thread"],
)
def test_a_peak_between_two_operators_has_its_keepers(lab, call):
    program = f"""
        import threading, torch
        def work():
            x = torch.empty(16 << 20, device="cuda")
            y = x * 2
            z = y + 1
            del x, y, z
        {call}
    """
    lab.trace(program, "--explain")
    at_peaks = [scan.blocks for scan in scans_in(lab.file()) if scan.reason == PEAK]
    assert any({"x", "y"} <= {block.path for block in blocks} for blocks in at_peaks)
