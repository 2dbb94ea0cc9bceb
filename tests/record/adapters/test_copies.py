"""Copies between spaces, other libraries' allocations, and the bandwidth of the links."""

import json
import signal

import pytest
from lab import MIB, SAMPLES, by_line, causes, codes
from traces import TraceWriter


def copies_by_line(process):
    keys = ("direction", "memory", "count", "bytes")
    return {copies["line"]: tuple(copies[key] for key in keys) for copies in process["copies"]}


@pytest.mark.gpu
def test_round_trip(lab):
    process = lab.trace(
        """
        import cupy as cp
        cells = cp.ones(16 << 20, "f4")
        for _ in range(300):
            fetched = (cells * 2).get()
            cells = cp.asarray(fetched)
        for _ in range(20):
            cells = cells * 2
        """,
        "--copies",
    )
    assert copies_by_line(process) == {
        4: ("DtoH", "pageable", 300, 300 * 64 * MIB),
        5: ("HtoD", "pinned", 300, 300 * 64 * MIB),
    }
    assert "300 times, job.py:4 downloads 64.0 MiB and job.py:5 uploads" in lab.text()


@pytest.mark.gpu
def test_pageable_and_pinned(lab):
    process = lab.trace(
        """
        import cupy as cp, cupyx, numpy as np
        positions = cp.ones(32 << 20, "f4")
        plain, locked = np.ones(32 << 20, "f4"), cupyx.empty_pinned(32 << 20, "f4")
        for _ in range(200):
            positions.get(out=plain)
            positions.get(out=locked)
        """,
        "--copies",
    )
    assert copies_by_line(process) == {
        5: ("DtoH", "pageable", 200, 200 * 128 * MIB),
        6: ("DtoH", "pinned", 200, 200 * 128 * MIB),
    }
    assert all(copies["seconds"] > 0 for copies in process["copies"])
    assert causes(process) == ["pageable_copy"]


@pytest.mark.gpu
def test_the_sample_shows_each_mistake_and_no_fix(lab):
    lab.memtrace("run", "--copies", SAMPLES / "copies.py")
    process, lines = lab.process(), (SAMPLES / "copies.py").read_text().splitlines()
    counts = {(c["direction"], c["memory"], c["count"]) for c in process["copies"]}
    assert counts >= {("DtoH", "pageable", 100), ("DtoH", "pinned", 100), ("HtoD", "pinned", 100)}
    # Which mistakes take enough of the run to be reported depends on the machine and its load.
    for finding in process["findings"]:
        comments = [line for line in lines[: finding["line"]] if line.startswith("#")]
        assert comments[-1].startswith("# Mistake")


@pytest.mark.gpu
def test_scalars_strides_graphs_and_threads(lab):
    process = lab.trace(
        """
        import threading, cupy as cp
        a, b = cp.ones(1000, "f8"), cp.ones(1000, "f8")
        float(a[3])
        b.data.copy_from_device(a.data, 800)
        cp.cuda.runtime.memcpy2D(b.data.ptr, 80, a.data.ptr, 80, 40, 10, cp.cuda.runtime.memcpyDeviceToDevice)
        with cp.cuda.Stream(non_blocking=True) as stream:
            stream.begin_capture()
            b.data.copy_from_device_async(a.data, 1600)
            graph = stream.end_capture()
        graph.launch(), graph.launch()
        thread = threading.Thread(target=lambda: a.get())
        thread.start(), thread.join(), cp.cuda.Device().synchronize()
        """,
        "--copies",
    )
    assert copies_by_line(process) == {
        3: ("DtoH", "pageable", 1, 8),
        4: ("DtoD", "device", 1, 800),
        5: ("DtoD", "device", 1, 400),
        10: ("DtoD", "device", 2, 3200),
        11: ("DtoH", "pageable", 1, 8000),
    }


@pytest.mark.gpu
def test_copies_outlive_a_kill(lab):
    program = "import os, cupy as cp\nfor _ in range(3): cp.empty(500, 'u1').get()\nos.kill(os.getpid(), 9)"
    process = lab.trace(program, "--copies", status=-signal.SIGKILL)
    assert copies_by_line(process) == {2: ("DtoH", "pageable", 3, 1500)}


@pytest.mark.gpu
def test_copies_that_are_in_flight_at_exit(lab):
    program = """
        import cupy as cp
        a, b, stream = cp.ones(1000, "f8"), cp.ones(1000, "f8"), cp.cuda.Stream(non_blocking=True)
        spin = 'extern "C" __global__ void spin() { auto t = clock64(); while (clock64() - t < 3e9); }'
        stream.use(), stream.begin_capture(), b.data.copy_from_device_async(a.data, 1600)
        graph = stream.end_capture()
        cp.RawKernel(spin, "spin")((1,), (1,), ())
        b.data.copy_from_device_async(a.data, 800)
        cp.cuda.runtime.memcpy2DAsync(b.data.ptr, 80, a.data.ptr, 80, 40, 10, 3, stream.ptr)
        graph.launch()
        assert not stream.done
    """
    sizes = {
        line: route[3] for line, route in copies_by_line(lab.trace(program, "--copies")).items()
    }
    assert sizes == {7: 800, 8: 400, 9: 1600}


@pytest.mark.gpu
def test_blocks_can_record_copies_repeatedly(lab):
    lab.write("""
        import cupy as cp, memtrace
        a = cp.ones(100, "u1")
        for folder in ("one", "two"):
            a.get()
            with memtrace.trace(dir=folder, copies=True):
                a.get()
    """)
    lab.python("job.py")
    for folder in ("one", "two"):
        assert copies_by_line(lab.process(folder)) == {6: ("DtoH", "pageable", 1, 100)}


@pytest.mark.gpu
def test_other_libraries_stay_out_of_the_timelines(lab):
    process = lab.trace(
        """
        import cupy as cp
        own = cp.empty((64, 64), "f4")
        raw = cp.cuda.runtime.malloc(30 << 20)
        cp.cuda.runtime.free(cp.cuda.runtime.malloc(1 << 20))
        cp.matmul(own, own, out=own)
        """,
        "--copies",
    )
    held = by_line(process["libraries"]["Cuda"]["at_exit"])
    assert held.keys() == {3, 5}  # line 5 is cuBLAS
    assert held[3] == 30 * MIB
    assert process["driver"][0]["last"]["library_bytes"] == sum(held.values())
    assert max(lab.sizes("Cuda")) < MIB


@pytest.mark.gpu
def test_cupti_in_the_hands_of_another_profiler(lab):
    lab.write("""
        import ctypes, os, cupy as cp, memtrace
        from memtrace._record.adapters.cupti import _candidates
        cupti = ctypes.CDLL(next(path for path in _candidates() if os.path.isabs(path) and os.path.exists(path)))
        callback = ctypes.CFUNCTYPE(None)(lambda: None)
        assert cupti.cuptiSubscribe(ctypes.byref(ctypes.c_void_p()), callback, None) == 0
        with memtrace.trace(copies=True, quiet=True):
            cp.empty(100, "u1").get()
    """)
    (warning,) = lab.python("job.py").stderr.splitlines()
    assert "another profiler" in warning
    assert lab.sizes("Cuda") == [100, 0]


@pytest.mark.hostcuda
def test_without_cupti_there_is_one_warning(lab):
    program = "import cupy as cp\ncp.empty(100, 'u1').get()"
    process = lab.trace(program, "--copies", "--quiet")
    if not process["warnings"]:
        pytest.skip("CUPTI works here")
    assert lab.result.stderr == f"memtrace: {process['warnings'][0]}\n"
    assert "Copies are not recorded, but allocations are: CUPTI" in lab.result.stderr
    assert lab.sizes("Cuda") == [100, 0]


@pytest.mark.cupy
def test_cupti_is_not_loaded_unless_asked_for(lab):
    lab.trace(
        "import cupy as cp\ncp.empty(9).get()\nprint('libcupti' in open('/proc/self/maps').read())"
    )
    assert lab.result.stdout == "False\n"


def test_totals_rates_and_advice(lab):
    with TraceWriter(lab.folder) as trace:
        for step in range(9000):  # several batches
            trace.copy("DtoH", "Host", 8 * MIB, line=1, nanoseconds=2**21)
            trace.copy("DtoH", "Host", 8, line=2)
            trace.copy("HtoD", "CudaHostPinned", 8 * MIB, line=3, nanoseconds=step % 2 * 2**18)
        trace.copy("PtoP", "Cuda", 4096, line=4, target=3)
    process = lab.process()
    assert copies_by_line(process) == {
        1: ("DtoH", "pageable", 9000, 72_000 * MIB),
        2: ("DtoH", "pageable", 9000, 72_000),
        3: ("HtoD", "pinned", 9000, 72_000 * MIB),
        4: ("PtoP", "device", 1, 4096),
    }
    assert {c["line"]: c["bytes_per_second"] for c in process["copies"]} == {
        1: 4e9,
        2: None,
        3: 32e9,
        4: None,
    }
    assert causes(process) == ["round_trip", "pageable_copy", "tiny_reads"]
    assert "9,000 times, job.py:1 downloads 8.0 MiB and job.py:3 uploads" in lab.text()
    assert "PtoP GPU 0 to 3" in lab.text()


@pytest.mark.parametrize(
    ("spaces", "remedy"),
    [
        (["Cuda"], "cupyx.empty_pinned() and use get(out=buffer)"),
        (["TorchCuda"], "pin_memory=True) and use buffer.copy_(tensor)"),
        (["NumbaCuda"], "pinned_array() and use copy_to_host(buffer)"),
        (["Cuda", "TorchCuda"], "Make one pinned buffer on the host"),
    ],
)
def test_the_remedy_for_pageable_copies_fits_the_library(lab, spaces, remedy):
    with TraceWriter(lab.folder) as trace:
        for space in spaces:
            trace.add("allocate", space, 100 * MIB, line=1)
        for _ in range(3):
            trace.copy("DtoH", "Host", 100 * MIB, line=2)
    (advice,) = lab.process()["advice"]
    assert remedy in advice["text"]


@pytest.mark.parametrize(("seconds", "expected"), [(10, ["pageable_copy", "tiny_reads"]), (99, [])])
def test_speed_comes_after_memory_and_only_where_the_time_matters(lab, seconds, expected):
    with TraceWriter(lab.folder) as trace:
        for step in range(20_000):
            trace.copy("DtoH", "Host", 8, line=1)
            if step < 10:
                trace.copy("DtoH", "Host", 900 * MIB, line=2, nanoseconds=10**8)
                trace.add("allocate", size=MIB, address=(step + 1) * MIB, line=3)
        trace.time = seconds * 10**9
    assert codes(lab.process()) == ["growing", *expected]


@pytest.mark.parametrize(
    ("source", "inside", "expected"),
    [
        ("x.get()", None, ["pageable_copy"]),
        ("cp.asnumpy(x)", ("cupy/__init__.py", "asnumpy"), ["pageable_copy"]),
        ("print(x)", None, []),
        ("repr(x)", ("torch/_tensor_str.py", "_str"), []),
        ("torch.save(x, path)", ("torch/serialization.py", "save"), []),
    ],
)
def test_only_copies_that_the_user_can_change_get_advice(lab, source, inside, expected):
    with TraceWriter(lab.folder) as trace:
        trace.define(1, source, inside)
        for _ in range(10):
            trace.copy("DtoH", "Host", 100 * MIB, line=1)
    assert codes(lab.process()) == expected


def test_one_upload_and_a_few_downloads_get_no_advice(lab):
    with TraceWriter(lab.folder) as trace:
        trace.copy("HtoD", "CudaHostPinned", 900 * MIB, line=1)
        for _ in range(10):
            trace.copy("DtoH", "CudaHostPinned", 900 * MIB, line=2)
            trace.copy("DtoH", "Host", 8, line=3)
    assert causes(lab.process()) == []


@pytest.mark.cupy
def test_bandwidth_over_sizes_and_memories(lab):
    measurements = json.loads(lab.memtrace("bandwidth", "--json", "--max-size=5KiB").stdout)[
        "measurements"
    ]
    on_first = [m for m in measurements if m["device"] == m["target_device"] == 0]
    links = [
        ("HtoD", "pageable"),
        ("HtoD", "pinned"),
        ("DtoH", "pageable"),
        ("DtoH", "pinned"),
        ("DtoD", "device"),
    ]
    assert [(m["direction"], m["memory"], m["bytes"]) for m in on_first] == [
        (*link, size) for link in links for size in (1024, 2048, 4096)
    ]
    assert "HtoD pageable" in lab.memtrace("bandwidth", "--max-size=1KiB").stdout


@pytest.mark.hostcuda
def test_bandwidth_is_the_median_after_a_warm_up(lab):
    lab.write("""
        import itertools, cupy, hostcuda, memtrace._cli.main
        nanoseconds = itertools.cycle([900_000, 1000, 9000, 4000, 3000, 7000])
        hostcuda.nanoseconds_between = lambda start, end: next(nanoseconds)
        memtrace._cli.main.main()
    """)
    result = lab.python("job.py", "bandwidth", "--json", "--max-size=2KiB")
    figures = {
        (m["bytes"], round(m["seconds"], 9), round(m["bytes_per_second"], -3))
        for m in json.loads(result.stdout)["measurements"]
    }
    assert figures == {(1024, 4e-6, 256e6), (2048, 4e-6, 512e6)}


@pytest.mark.hostcuda
def test_bandwidth_pairs_every_gpu_with_every_gpu(lab):
    lab.write("""
        import json, sys, cupy, hostcuda, memtrace._cli.main
        memtrace._cli.main.main()
        print(json.dumps([hostcuda.peer_copies, list(hostcuda.peer_access)]), file=sys.stderr)
    """)
    result = lab.python("job.py", "bandwidth", "--json", "--max-size=1KiB")
    made, left_enabled = json.loads(result.stderr)
    pairs = {(a, b, False) for a in range(3) for b in range(3)} | {(0, 1, True), (1, 0, True)}
    reported = [m for m in json.loads(result.stdout)["measurements"] if m["memory"] == "device"]
    assert sorted((m["device"], m["target_device"], m["peer_access"]) for m in reported) == sorted(
        pairs
    )
    assert {(source, target, access) for source, target, _, access in made} == pairs
    assert left_enabled == []


def test_bandwidth_without_a_gpu(lab):
    result = lab.memtrace("bandwidth", env={"CUDA_VISIBLE_DEVICES": ""}, status=2)
    assert result.stderr.startswith("memtrace: bandwidth needs a GPU")
