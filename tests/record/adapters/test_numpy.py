"""Host memory: exact on all threads, and against a plain model."""

import gc
import tempfile

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from lab import MIB, SUPPORT, by_line, columns, compile_library

import memtrace
from memtrace._report.summary_json import summary_json


def test_malloc_calloc_and_realloc(lab):
    lab.trace("""
        import numpy as np
        a = np.empty(1000, "u1")
        b = np.zeros((10, 10))
        a.resize(5000, refcheck=False)
        view = a[::2]
        del a, b
    """)
    assert lab.changes("Host") == [1000, 800, -1000, 5000, -800]


def test_realloc_without_the_gil_still_has_its_line(lab):
    process = lab.trace("""
        import numpy as np
        parsed = np.fromstring("1.5 " * 100_000, sep=" ")
    """)
    assert by_line(process["spaces"]["Host"]["at_exit"]) == {2: 800_000}


def test_a_failed_realloc_keeps_its_block(lab):
    process = lab.trace("""
        import numpy as np
        a = np.empty(5000, "u1")
        try:
            a.resize(1 << 60, refcheck=False)
        except MemoryError:
            del a
    """)
    assert lab.changes("Host") == [5000, -5000]
    assert [(f["line"], f["bytes"]) for f in process["failures"]] == [(4, 1 << 60)]


def test_others_can_allocate_during_a_realloc(lab):
    """NumPy 2.5 waits for the GIL there, and its holder may be given the block's old address."""
    compile_library(SUPPORT / "displace.c", lab.folder / "displace.so")
    job = lab.write("""
        import ctypes, memtrace, numpy as np
        core = np._core if np.__version__ > "2" else np.core
        tool = ctypes.PyDLL("./displace.so")
        tool.replace_default_handler(ctypes.py_object(core._multiarray_umath._ARRAY_API))
        others = []
        allocate = ctypes.CFUNCTYPE(None)(lambda: others.append(np.empty(50_000, "u1")))
        ctypes.c_void_p.in_dll(tool, "within_realloc").value = ctypes.cast(allocate, ctypes.c_void_p).value
        with memtrace.trace():
            a = np.empty(50_000, "u1")
            a.resize(64 << 20, refcheck=False)
            del a
            others.clear()
    """)
    lab.python(job)
    assert lab.changes("Host") == [50_000, 50_000, -50_000, 64 * MIB, -64 * MIB, -50_000]


def test_sixteen_threads_free_each_others_arrays(lab):
    lab.trace("""
        import queue, sys, threading, numpy as np
        sys.setswitchinterval(1e-5)
        boxes = [queue.SimpleQueue() for _ in range(16)]
        def work(n):
            for _ in range(1000):
                boxes[(n + 1) % 16].put(np.zeros(2000 + n, "u1"))
                boxes[n].get()
            kept.append(np.empty(n + 1, "u1"))
        kept = []
        threads = [threading.Thread(target=work, args=(n,)) for n in range(16)]
        [thread.start() for thread in threads]
        [thread.join() for thread in threads]
    """)
    changes = lab.changes("Host")
    for n in range(16):
        assert changes.count(2000 + n) == changes.count(-2000 - n) == 1000
    assert len(changes) == 32_016
    assert sum(changes) == sum(range(1, 17))


def test_threads_without_the_gil_beside_forks_and_dying_code(lab):
    """Everything that takes the recorder's lock, at once. A deadlock ends in the lab's timeout."""
    lab.trace("""
        import os, threading, warnings, numpy as np
        warnings.simplefilter("ignore", DeprecationWarning)
        def parse(n):
            for _ in range(50):
                kept[n] = np.fromstring("1 " * (20_000 + n), sep=" ")
        kept = {}
        threads = [threading.Thread(target=parse, args=(n,)) for n in range(4)]
        [thread.start() for thread in threads]
        for _ in range(50):
            exec("np.empty(7, 'u1')")
            if not (child := os.fork()):
                exec("pass")
                os._exit(0)
            assert os.waitpid(child, 0)[1] == 0
        [thread.join() for thread in threads]
    """)
    changes = lab.changes("Host")
    assert changes.count(7) == changes.count(-7) == 50
    assert [changes.count(8 * (20_000 + n)) for n in range(4)] == [50] * 4
    assert sum(changes) == 8 * (80_000 + 6)


def allocate(line, size):
    if line == 0:
        return np.empty(size, "u1")
    if line == 1:
        return np.zeros(size, "u1")
    return np.empty((1, size), "u1")


STEPS = st.lists(
    st.tuples(st.integers(0, 2), st.integers(1, 5000)) | st.integers(0, 50),
    min_size=1,
    max_size=150,
)


@pytest.mark.parametrize("max_size", ["1GiB", 1, 12_000])
@settings(max_examples=60)
@given(steps=STEPS)
def test_any_sequence_matches_a_plain_model(max_size, steps):
    """A pair allocates on one of three lines; a number frees one of the live blocks."""
    live, levels, at_peak = [], [], {}

    def held():
        sizes = {}
        for line, array in live:
            number = allocate.__code__.co_firstlineno + (2, 4, 5)[line]
            sizes[number] = sizes.get(number, 0) + array.size
        return sizes

    gc.collect(0)
    with tempfile.TemporaryDirectory() as folder:
        with memtrace.trace(dir=folder, quiet=True, max_size=max_size, depth=1):
            for step in [(0, 1), *steps]:
                if isinstance(step, tuple):
                    live.append((step[0], allocate(*step)))
                elif live:
                    del live[step % len(live)]
                else:
                    continue
                levels.append(sum(held().values()))
                at_peak = held() if levels[-1] > sum(at_peak.values()) else at_peak
            assert memtrace.usage()["Host"][:2] == (levels[-1], max(levels))
        (process,) = summary_json([folder], stacks=False)["processes"]
        sizes = memtrace.read(folder).timeline("Host").size.tolist()

    host = process["spaces"]["Host"]
    assert (host["peak_bytes"], host["live_bytes"]) == (max(levels), levels[-1])
    assert by_line(host["at_peak"]) == at_peak
    assert by_line(host["at_exit"]) == held()
    if process["coarse"]:
        assert set(sizes) <= set(levels)
        assert max(sizes) == max(levels)
    else:
        assert sizes == levels


def test_timelines_round_as_printf_does(lab):
    sizes = [256 << 10, 768 << 10, 52_428, 52_429, 10 * MIB - 1, 1_048_523_571]
    lab.trace(f"import numpy as np\nfor size in {sizes}: np.empty(size, 'u1')")
    printed = columns(lab.file("*.memspace_usage"))[1][::2]
    assert printed == tuple(f"{size / MIB:.1f}" for size in sizes)
    assert printed[:2] == ("0.2", "0.8")


def test_max_rss_follows_the_process(lab):
    process = lab.trace("""
        import time, numpy as np
        block = np.empty(200 << 20, "u1")
        memoryview(block)[::4096] = bytes(200 << 8)
        time.sleep(0.02)
        del block
        print(open("/proc/self/status").read().split("VmHWM:")[1].split()[0])
    """)
    before, after = memtrace.read(lab.file()).timeline("Host").process_high_water
    assert 199 * MIB <= after - before <= 230 * MIB
    assert abs(process["max_rss_bytes"] - 1024 * int(lab.result.stdout)) <= 2 * MIB


def test_a_failed_allocation_is_recorded_and_raised(lab):
    process = lab.trace("""
        import numpy as np
        held = np.empty(500, "u1")
        try:
            np.empty(1 << 60, "u1")
        except MemoryError as error:
            print(type(error).__name__, error.shape)
    """)
    assert lab.result.stdout.endswith(f"MemoryError ({1 << 60},)\n")
    (failure,) = process["failures"]
    assert (failure["line"], failure["bytes"], failure["space"]) == (4, 1 << 60, "Host")
    assert (failure["cause"], failure["live_bytes"]) == ("host", 500)


def test_no_array_frame_or_code_is_kept_alive(lab):
    process = lab.trace("""
        import weakref, numpy as np
        kept = []
        for number in range(1, 200):
            source = "\\n" * number + f"local = np.empty(9, 'u1'); kept.append(np.empty({number}, 'u1'))"
            code, names = compile(source, "made.py", "exec"), {"np": np, "kept": kept}
            exec(code, names)
            references = weakref.ref(code), weakref.ref(names["local"])
            del code, names
            assert [reference() for reference in references] == [None, None]
    """)
    # Each new code object is likely to get the address of the last, but must not get its line.
    assert by_line(process["spaces"]["Host"]["at_exit"]) == {n + 1: n for n in range(1, 200)}


def test_numpy_looks_untouched(lab):
    lab.write("""
        import signal, threading, numpy as np
        core = np._core if np.__version__ > "2" else np.core
        print(core.multiarray.get_handler_name(np.empty(3)), type(np.__loader__), list(vars(np.__loader__)))
        print([signal.getsignal(number) for number in range(1, 32)], threading.active_count())
        print([row for row in open("/proc/self/status") if row.startswith(("SigCgt", "SigBlk", "Threads"))])
        print(open(__file__).fileno())
    """)
    assert lab.memtrace("run", "job.py").stdout == lab.python("job.py").stdout


@pytest.mark.parametrize("displace", ["set_own_handler", "replace_default_handler"])
def test_displacement_is_reported(lab, displace):
    compile_library(SUPPORT / "displace.c", lab.folder / "displace.so")
    process = lab.trace(f"""
        import ctypes, numpy as np
        seen = np.empty(10, "u1")
        core = np._core if np.__version__ > "2" else np.core
        ctypes.PyDLL("./displace.so").{displace}(ctypes.py_object(core._multiarray_umath._ARRAY_API))
        unseen = np.empty(1000, "u1")
    """)
    assert process["spaces"]["Host"]["peak_bytes"] == 10
    (warning,) = process["warnings"]
    assert "NumPy" in warning
    assert warning in lab.result.stderr
    assert warning in lab.text()
