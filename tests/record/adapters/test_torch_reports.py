"""Patching GOT entries, and what PyTorch's reports become, on a small library of our own."""

import importlib.util
import textwrap
from collections import Counter

import pytest
from lab import MIB, SUPPORT, by_line, compile_library

LOAD = """\
import ctypes, os, threading
from memtrace._record.adapters.torch import patch_allocator
library = ctypes.CDLL("./libc10_cuda.so", os.RTLD_LAZY); library.report.argtypes = [ctypes.c_long] * 4
report, MIB = library.report, 1 << 20
"""


def build(lab, *flags, receiver_flags=()):
    source = SUPPORT / "torch_reports.c"
    receiver = compile_library(source, lab.folder / "receiver.so", "-DRECEIVER", *receiver_flags)
    caller_flags = "-Wl,--no-as-needed", receiver, *flags, *receiver_flags
    compile_library(source, lab.folder / "libc10_cuda.so", *caller_flags)


def trace(lab, program, **options):
    return lab.trace(LOAD + textwrap.dedent(program), **options)


@pytest.mark.parametrize("called_before", [False, True])
@pytest.mark.parametrize(
    "flags", [["-Wl,-z,lazy"], ["-Wl,-z,now,-z,relro"], ["-fno-plt", "-Wl,-z,relro"]], ids=" ".join
)
def test_each_way_of_linking(lab, flags, called_before):
    build(lab, *flags)
    process = trace(
        lab,
        f"""
        def protections():
            return [line.split()[:2] for line in open("/proc/self/maps") if "libc10_cuda" in line]
        if {called_before}: report(0, 0, 0, -1)
        before = protections()
        assert patch_allocator() and patch_allocator()
        assert protections() == before
        report(4096, 512, 2 * MIB, 1)
        report(8192, 1024, 2 * MIB, 1)  # kept
        report(4096, -512, 2 * MIB, 1)
        library.refuse(1000, MIB, 1)  # refused
        print(ctypes.c_long.in_dll(library, "received").value)
        """,
    )
    assert int(lab.result.stdout) == 16384 + 1024 + 7 * MIB + 1000 + 4 * 2
    assert lab.sizes("TorchCuda") == [512, 1536, 1024]
    space = process["spaces"]["TorchCuda"]
    assert by_line(space["at_exit"]) == {lab.line("# kept"): 1024}
    assert (space["reserved_peak_bytes"], space["reserved_bytes"]) == (2 * MIB, MIB)
    (failure,) = process["failures"]
    assert (failure["space"], failure["bytes"]) == ("TorchCuda", 1000)
    assert failure["line"] == lab.line("# refused")


def test_a_library_with_other_parameters_is_left_alone(lab):
    build(lab, receiver_flags=['-DFAILURE_NAME="_ZN3c1027reportOutOfMemoryToProfilerElll"'])
    lab.write(LOAD + "assert not patch_allocator(); report(4096, 512, 2 * MIB, 0)")
    lab.memtrace("run", "job.py")
    assert not lab.files()


@pytest.fixture
def slow_disk(lab):
    """A thread that extends the trace sleeps with the lock held, so others are sure to meet it."""
    library = compile_library(SUPPORT / "slow_disk.c", lab.folder / "slow.so")
    preloaded = f"{lab.environment.get('LD_PRELOAD', '')} {library}"
    return {"LD_PRELOAD": preloaded, "MILLISECONDS_A_PWRITE": "10"}


def test_threads_without_the_gil_beside_one_that_holds_it(lab, slow_disk):
    build(lab)
    process = trace(
        lab,
        """
        patch_allocator()
        def work(library, device):
            ready.wait()
            library.churn(device, 5000)
            report(4096 * (device + 1), 1024, 2 * MIB, device)  # kept
        ready = threading.Barrier(4)
        threads = [threading.Thread(target=work, args=(library, n)) for n in range(3)]
        for thread in threads: thread.start()
        work(ctypes.PyDLL("./libc10_cuda.so"), 3)
        for thread in threads: thread.join()
        """,
        env=slow_disk,
    )
    assert by_line(process["spaces"]["TorchCuda"]["at_exit"]) == {lab.line("# kept"): 4096}
    assert Counter(lab.changes("TorchCuda")) == {512: 20_000, -512: 20_000, 1024: 4}


def test_a_thread_without_the_gil_amid_numpys_events(lab, slow_disk):
    build(lab)
    trace(
        lab,
        """
        import numpy as np
        patch_allocator()
        thread = threading.Thread(target=library.churn, args=(0, 20_000))
        thread.start()
        for _ in range(20_000):
            np.empty(8, "u1")
        thread.join()
        """,
        env=slow_disk,
    )
    assert lab.sizes("TorchCuda") == [512, 0] * 20_000
    assert lab.changes("Host")[-40_000:] == [8, -8] * 20_000


@pytest.mark.hostcuda
@pytest.mark.parametrize("allocator", ["borrow", "cp.cuda.MemoryPool(borrow).malloc"])
def test_a_block_that_cupy_takes_counts_once(lab, allocator):
    build(lab)
    process = trace(
        lab,
        f"""
        import cupy as cp, memtrace
        patch_allocator()
        address = cp.cuda.runtime.malloc(20 * MIB)
        class Block:
            def __init__(self): report(address, 12 * MIB, 20 * MIB, 0)
            def __del__(self): report(address, -12 * MIB, 20 * MIB, 0)
        def borrow(size):
            return cp.cuda.MemoryPointer(cp.cuda.UnownedMemory(address, size, Block()), 0)
        def reserves():
            return [memtrace.usage()[space].reserved / MIB for space in ("Cuda", "TorchCuda")]
        cp.cuda.set_allocator({allocator})
        volume = cp.empty(11 * MIB, "u1")
        report(address + 12 * MIB, 2 * MIB, 20 * MIB, 0)
        assert reserves() == [11, 9], reserves()
        del volume
        assert reserves() == [0, 20], reserves()
        """,
    )
    assert process["spaces"]["Cuda"]["peak_bytes"] == 11 * MIB
    assert lab.sizes("TorchCuda") == [2 * MIB]


@pytest.mark.hostcuda
def test_a_segment_from_cupy_counts_once(lab):
    build(lab)
    trace(
        lab,
        """
        import cupy as cp, memtrace
        patch_allocator()
        segment = cp.cuda.alloc(20 * MIB); address = segment.ptr
        report(address, 4 * MIB, 20 * MIB, 0); report(address + 4 * MIB, MIB, 20 * MIB, 0)
        report(4096, 512, 22 * MIB, 0)
        assert memtrace.usage()["TorchCuda"].reserved == 2 * MIB
        report(address, -4 * MIB, 22 * MIB, 0); report(address + 4 * MIB, -MIB, 22 * MIB, 0)
        del segment
        report(8192, 512, 2 * MIB, 0)
        assert memtrace.usage()["TorchCuda"].reserved == 2 * MIB
        """,
    )
    assert lab.sizes("TorchCuda") == [512, 1024]


def test_mocks_in_the_place_of_the_libraries_are_left_alone(lab):
    lab.write("""
        import sys, memtrace
        from unittest.mock import MagicMock
        mock = sys.modules["torch"] = sys.modules["jax"] = MagicMock()
        with memtrace.trace(quiet=True):
            pass
        assert not mock.mock_calls
    """)
    assert lab.python("job.py").stderr == ""


@pytest.mark.skipif(not importlib.util.find_spec("torch"), reason="needs PyTorch")
def test_the_entries_of_the_real_pytorch_are_found(lab):
    """The CPU build has no libc10_cuda.so, but it has the other two libraries."""
    lab.trace(
        """
        import torch
        from memtrace._record.adapters.torch import _follow_backward, _patch, _core
        assert _patch("libtorch_python.so", {"PyEval_RestoreThread": _core.torch_hooks()[2]})
        _follow_backward(torch)
        weights = torch.ones(3, requires_grad=True)
        (2 * weights).sum().backward()
        print(weights.grad.numpy().copy())
        """,
    )
    assert lab.result.stdout == "[2. 2. 2.]\n"
