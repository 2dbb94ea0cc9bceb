"""What keeps the memory of PyTorch, Numba and CuPy's own machinery."""

import importlib.util
import textwrap

import pytest
from lab import KIB
from scans import EXIT, FAILURE, scans_in

# Without a GPU, tensors lie in NumPy's blocks.
TENSORS = {
    "cpu": "torch.from_numpy(numpy.empty(shape, 'f4'))",
    "cuda": "torch.empty(shape, device='cuda')",
}


def needs(name):
    return pytest.mark.skipif(not importlib.util.find_spec(name), reason=f"needs {name}")


def last_scan(lab, source, reason=EXIT, **options):
    lab.memtrace("run", lab.write(source), **options)
    return [scan for scan in scans_in(lab.file()) if scan.reason == reason][-1]


def facts(scan, mib):
    block = scan.of_kib(mib * KIB)
    return block.cause, block.path, block.shape, block.dtype


@needs("torch")
@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
def test_tensors_have_keepers_and_shapes_and_no_function_mode_is_called(lab, device):
    source = f"""
        import gc, numpy, torch

        def new(*shape):
            return {TENSORS[device]}

        class Listening(torch.overrides.TorchFunctionMode):
            def __torch_function__(self, function, types, args=(), kwargs=None):
                print(function)

        class Net(torch.nn.Module):
            def __init__(self):
                super().__init__()
                self.layers = torch.nn.Sequential(torch.nn.Module())
                self.layers[0].weight = torch.nn.Parameter(new(3, 1 << 20))
                self.register_buffer("mask", new(1, 1, 1, 1, 2, 2, 1 << 20))

        net = Net()
        optimiser = torch.optim.SGD(net.parameters())
        rows = [new(5, 1 << 20)[1] for _ in range(2)]
        leaf = torch.empty(1, device="{device}").expand(6, 1 << 20).requires_grad_()
        leaf.grad = new(6, 1 << 20)
        halves = new(7, 1 << 20).view(torch.bfloat16)
        storage = new(8, 1 << 20).untyped_storage()
        saved = new(10, 1 << 20)
        loss = (saved * torch.ones(1, device="{device}", requires_grad=True)).sum()
        gc.disable()
        loop = [new(9, 1 << 20)[0]]
        loop.append(loop)
        del loop
        Listening().__enter__()
    """
    result = lab.memtrace("run", lab.write(source))
    (scan,) = scans_in(lab.file())
    assert [facts(scan, mib) for mib in range(12, 40, 4)] == [
        ("variable", "net.layers[*].weight", "3,1048576", "float32"),
        ("variable", "net.mask", "1,1,1,1,2,2,1048576", "float32"),
        ("view", "rows[*]", "5,1048576", "float32"),
        ("variable", "leaf.grad", "6,1048576", "float32"),
        ("variable", "halves", "7,2097152", "bfloat16"),
        ("variable", "storage", None, None),
        ("garbage", "list → list", "9,1048576", "float32"),
    ]
    assert scan.of_kib(20 * KIB).view_bytes == str(4 << 20)
    assert [scan.of_kib(mib * KIB).also for mib in (16, 20, 28, 40)] == [[], [], [], [("?",)]]
    assert result.stdout == ""


@needs("torch")
@pytest.mark.gpu
def test_pytorchs_failure_finds_the_frames_still_running(lab):
    source = """
        import torch
        torch.cuda.set_per_process_memory_fraction(0.01)
        def step():
            inputs = torch.empty(32 << 20, dtype=torch.uint8, device="cuda")
            return inputs.repeat(1000)
        step()
    """
    scan = last_scan(lab, source, FAILURE, status=1)
    assert facts(scan, 32) == ("variable", "inputs", str(32 << 20), "uint8")


@needs("torch")
@pytest.mark.gpu
def test_a_scan_that_pytorch_defers_names_the_peak(lab):
    source = """
        import torch
        def main():
            history = []
            for _ in range(10):
                history.append(torch.empty(4 << 20, device="cuda"))
            print(len(history))
        main()
    """
    kept = lab.trace(source, "--explain")["spaces"]["TorchCuda"]["kept_at_peak"]
    assert (kept[0]["path"], kept[0]["shape"]) == ("history[*]", [4 << 20])
    assert kept[0]["count"] >= 9


@needs("numba")
@pytest.mark.gpu
def test_numbas_arrays_have_keepers_and_shapes(lab):
    source = """
        import numpy
        numpy.row_stack = numpy.vstack  # which numba-cuda needs, and NumPy 2.5 lacks
        from numba import cuda
        tiles = [cuda.device_array((8, 1 << 20), "f8") for _ in range(2)]
        row = cuda.device_array((8, 1 << 20), "f4")[3]
    """
    scan = last_scan(lab, source)
    assert facts(scan, 64) == ("variable", "tiles[*]", "8,1048576", "float64")
    assert facts(scan, 32)[:2] == ("view", "row")


@pytest.mark.cupy
def test_pointers_pinned_arrays_and_managed_memory_have_keepers(lab):
    source = """
        import cupy as cp, cupyx
        pointer = cp.cuda.alloc(16 << 20)
        pinned = {"frame": cupyx.empty_pinned((8, 1 << 20), "f4")}
        row = cupyx.empty_pinned((8, 1 << 20), "f8")[0]
        managed = cp.ndarray((3, 1 << 20), "c8", cp.cuda.malloc_managed(24 << 20))
    """
    scan = last_scan(lab, source)
    assert [facts(scan, mib) for mib in (16, 32, 24)] == [
        ("variable", "pointer", None, None),
        ("variable", "pinned['frame']", "8,1048576", "float32"),
        ("variable", "managed", "3,1048576", "complex64"),
    ]
    assert facts(scan, 64)[:2] == ("view", "row")


@pytest.mark.gpu
def test_the_work_area_of_a_cached_fft_plan_is_a_cache(lab):
    source = """
        import cupy as cp
        cp.fft.fft(cp.ones((64, 100_003), "c16"))
        (node,) = dict(cp.fft.config.get_plan_cache()).values()
        print(node.memsize)
        del node
    """
    result = lab.memtrace("run", lab.write(textwrap.dedent(source)))
    (block,) = scans_in(lab.file())[-1].blocks
    assert (block.cause, block.path) == ("cache", "cupy.fft.config.get_plan_cache()")
    assert int(result.stdout) - 512 < block.bytes <= int(result.stdout)
