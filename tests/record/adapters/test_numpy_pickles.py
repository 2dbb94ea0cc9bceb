"""Unpickled arrays, which NumPy makes over the unpickler's buffers without its allocator."""

import pytest
from advice import put_aside
from lab import MIB, ON, by_line
from scans import FAILURE, scans_in

SIZE = 48_000
KINDS = """
    import copy, io, pickle, memtrace, numpy as np
    class Subclass(np.ndarray):
        base = property(lambda self: 1 / 0)
    def read_only(array):
        array.flags.writeable = False
        return array
    def kinds():
        yield "plain", np.arange(6000.0), 48_000
        yield "small", np.arange(6.0), 48
        yield "fortran", np.arange(6000.0).reshape(60, 100).T, 48_000
        yield "permuted", np.arange(6000.0).reshape(6, 10, 100).transpose(1, 0, 2), 48_000
        yield "strided", np.arange(12_000.0)[::2], 48_000
        yield "swapped", np.arange(6000, dtype=">f8"), 48_000
        yield "read-only", read_only(np.arange(6000.0)), 48_000
        yield "small read-only", read_only(np.arange(6.0)), 48
        yield "subclass", np.arange(6000.0).view(Subclass), 48_000
        yield "masked", np.ma.array(np.ones(6000), mask=np.arange(6000) < 5, fill_value=0), 54_008  # with its fill value
        yield "structured", np.zeros(4000, "i4,f8"), 48_000
        yield "records", np.zeros(4000, "i4,f8").view(np.recarray), 48_000
        yield "dates", np.arange(6000).astype("M8[s]"), 48_000
        yield "objects", np.full(6000, None), 48_000
    def loaders():
        for protocol in range(6):
            yield lambda array: pickle.loads(pickle.dumps(array, protocol))
            yield lambda array: pickle._loads(pickle.dumps(array, protocol))
        for load in (pickle.loads, pickle._loads):
            for kind in (bytes, bytearray, lambda raw: memoryview(bytearray(raw)), lambda raw: pickle.PickleBuffer(bytes(raw))):
                def out_of_band(array):
                    buffers = []
                    data = pickle.dumps(array, 5, buffer_callback=buffers.append)
                    return load(data, buffers=[kind(buffer.raw()) for buffer in buffers])
                yield out_of_band
        yield copy.copy
        yield copy.deepcopy
"""


def large_changes(lab):
    """Leaves out the byte of the empty array that NumPy then fills."""
    return [change for change in lab.changes("Host") if abs(change) > 8]


def test_every_kind_of_array_by_every_protocol(lab):
    lab.trace(
        KINDS
        + """
    def live():
        return memtrace.usage()["Host"][0]
    checked = 0
    for name, array, size in kinds():
        for number, load in enumerate(loaders()):
            if name == "masked" and load in (copy.copy, copy.deepcopy):
                continue  # NumPy decides how often it copies the mask
            before = live()
            loaded = load(array)
            held = live() - before
            assert held == size, (name, number, held)
            view = loaded[1:]
            del loaded
            assert live() - before == held, (name, number)
            del view
            assert live() == before, (name, number)
            checked += 1
    print(checked)
    """
    )
    assert lab.result.stdout == f"{14 * 22 - 2}\n"


def test_the_arrays_are_as_without_tracing(lab):
    job = lab.write(
        KINDS
        + """
    import sys, traceback, weakref, zlib
    known = {np.frombuffer: "found", np.ndarray.__setstate__: "found"}
    def chain(item):
        while item is not None:
            yield type(item).__name__, sys.getrefcount(item), weakref.getweakrefcount(item)
            item = np.ndarray.base.__get__(item) if isinstance(item, np.ndarray) else getattr(item, "obj", None)
    def show():
        for name, array, _ in kinds():
            for load in loaders():
                loaded = load(array)
                print(name, loaded.flags.num, loaded.strides, *chain(loaded), zlib.crc32(pickle.dumps(loaded, 5)))
        rebuild, arguments = np.ones(500).__reduce_ex__(5)
        for fail in (lambda: rebuild(*[b"odd", *arguments[1:]]), lambda: rebuild(*[]), lambda: np.ones(1).__setstate__((1, (9,), np.dtype("f8"), False, b""))):
            try:
                fail()
            except Exception:
                print(traceback.format_exc())
        print(known[np.frombuffer], known[np.ndarray.__setstate__], rebuild.__name__, type(rebuild))
    with memtrace.trace(explain=True) if sys.argv[1:] else io.BytesIO():
        show()
    """
    )
    assert lab.python(job, "traced").stdout == lab.python(job).stdout
    assert max(lab.sizes("Host")) > 2 * SIZE


@pytest.mark.parametrize("protocol", [2, 4, 5])
def test_the_line_and_the_keeper(lab, protocol):
    process = lab.trace(f"""
        import pickle, numpy as np
        data = pickle.dumps(np.ones((64, 128), "f4"), {protocol})
        table = {{"weights": pickle.loads(data)}}
        row = pickle.loads(pickle.dumps(np.ones((64, 256), "f4"), {protocol}))[0]
        try: np.empty(1 << 60, "u1")
        except MemoryError: pass
    """)
    assert by_line(process["spaces"]["Host"]["at_exit"]) == {3: 32 << 10, 4: 64 << 10}
    (scan,) = [scan for scan in scans_in(lab.file()) if scan.reason == FAILURE]
    weights, row = scan.of_kib(32), scan.of_kib(64)
    assert (weights.cause, weights.path, weights.dtype) == (
        "variable",
        "table['weights']",
        "float32",
    )
    assert (row.cause, row.path, row.view_bytes) == ("view", "row", "1024")


@pytest.mark.parametrize("protocol", [4, 5])
def test_the_saving_of_a_copied_view_is_as_measured(lab, protocol):
    source = f"""
        import pickle, numpy as np
        data = pickle.dumps(np.ones((1024, 1024), "f4"), {protocol})
        def top_row():
            return pickle.loads(data)[0]
        rows = [top_row() for _ in range(16)]
    """
    (saving,) = lab.trace(source, "--explain")["savings"]
    assert (saving["cause"], saving["line"]) == ("view", 4)
    put_aside(lab)
    measured = lab.trace(source.replace("[0]", "[0].copy()"))["spaces"]["Host"]["peak_bytes"]
    assert saving["peak_after_bytes"] == pytest.approx(measured, rel=0.02)


def test_the_block_lasts_as_long_as_its_bytes(lab):
    lab.trace("""
        import pickle, numpy as np
        loaded = pickle.loads(pickle.dumps(np.ones(6000), 4))
        other = np.frombuffer(loaded.base)
        del loaded
        np.empty(100, "u1")
        del other
    """)
    assert large_changes(lab) == [SIZE, -SIZE, SIZE, 100, -100, -SIZE]


def test_a_second_setstate_frees_the_first_buffer(lab):
    lab.trace("""
        import numpy as np
        array = np.empty(100, "u1")
        for size in (2000, 3000, 50):
            array.__setstate__((1, (size,), array.dtype, False, bytes(size)))
    """)
    assert lab.changes("Host") == [100, -100, 2000, -2000, 3000, -3000, 50]


@pytest.mark.parametrize("kind", ["bytes", "bytearray"])
def test_arrays_on_one_buffer_count_it_once(lab, kind):
    lab.trace(f"""
        import pickle, numpy as np
        data = pickle.dumps([np.ones(500) for _ in range(3)], 5, buffer_callback=lambda _: None)
        whole = memoryview({kind}(8000))
        arrays = pickle.loads(data, buffers=[whole[:4000], whole[4000:], whole[2000:6000]])
        del whole, arrays[:2]
        np.empty(100, "u1")
        del arrays
    """)
    assert large_changes(lab)[6:] == [8000, 100, -100, -8000]


def test_a_bytearray_that_is_used_again_at_another_size(lab):
    lab.trace("""
        import pickle, numpy as np
        pickles = {size: pickle.dumps(np.empty(size, "u1"), 5, buffer_callback=lambda _: None) for size in (1000, 1 << 20)}
        buffer = bytearray()
        for size, data in pickles.items():
            buffer[:] = bytes(size)
            pickle.loads(data, buffers=[buffer])
    """)
    assert lab.changes("Host")[4:] == [1000, -1000, MIB, -MIB]


def test_memory_that_is_not_new_is_not_counted(lab):
    job = lab.write("""
        import mmap, pickle, memtrace, numpy as np
        def send(array, wrap=lambda buffer: buffer):
            buffers = []
            data = pickle.dumps(array, 5, buffer_callback=buffers.append)
            return pickle.loads(data, buffers=map(wrap, buffers))
        older = pickle.loads(pickle.dumps(np.ones(700), 5))
        with memtrace.trace(), open("file", "w+b") as file:
            file.truncate(5000)
            owned = np.empty(5000, "u1")
            loaded = pickle.loads(pickle.dumps(owned, 5))
            kept = [send(array, wrap) for array in (owned, owned[100:], loaded, older) for wrap in (memoryview, pickle.PickleBuffer, pickle.PickleBuffer.raw)]
            kept.append(send(owned, lambda _: mmap.mmap(file.fileno(), 0)))
            kept.append(send(np.asarray(np.memmap("file"))))
            kept.append(np.frombuffer(bytes(5000), "u1"))
            kept.append(send(owned[:0], bytearray))
            kept.append(send(owned[:1], lambda _: b"x"))
    """)
    lab.python(job)
    assert large_changes(lab) == [5000, 5000]
    assert lab.sizes("Host")[-1] == 10_000


POOLS = {
    "multiprocessing": (
        "from multiprocessing import Pool",
        "with Pool(2) as workers:",
        "workers.map(np.ones, sizes)",
    ),
    "concurrent": (
        "from concurrent.futures import ProcessPoolExecutor",
        "with ProcessPoolExecutor(2) as workers:",
        "list(workers.map(np.ones, sizes))",
    ),
    "joblib": (
        "from joblib import Parallel, delayed",
        "with Parallel(2) as workers:",
        "workers([delayed(np.ones)(size) for size in sizes])",
    ),
}


@pytest.mark.parametrize("package", POOLS)
def test_the_results_of_a_pool_have_the_line_that_waits(lab, package):
    pytest.importorskip(package)
    job = lab.write(
        """
        import sys, memtrace, numpy as np
        {0}
        sys.setswitchinterval(100)  # so that results arrive only while the main thread waits
        if __name__ == "__main__":
            {1}
                sizes = [1]
                {2}  # starts the workers
                with memtrace.trace():
                    sizes = [1 << 17] * 6 + [10] * 4
                    first = {2}
                    sizes = [1 << 18] * 2
                    second = {2}
                    del first[:2]
        """.format(*POOLS[package])
    )
    lab.python(job)
    host = lab.process()["spaces"]["Host"]
    assert by_line(host["at_exit"]) == {
        lab.line("first = "): 4 * MIB + 320,
        lab.line("second = "): 4 * MIB,
    }


@pytest.mark.parametrize(
    ("statement", "growing"),
    [
        ("results = workers.map(np.ones, [1 << 17] * 20, 1)", {}),
        ("for _ in range(20): results += workers.map(np.ones, [1 << 17])", {5: 20 * MIB}),
    ],
)
def test_gathering_results_once_is_not_growth(lab, statement, growing):
    job = lab.write(f"""
        import multiprocessing, sys, memtrace, numpy as np; sys.setswitchinterval(100)
        if __name__ == "__main__":
            with multiprocessing.Pool(1) as workers, memtrace.trace():
                results = []
                {statement}
    """)
    lab.python(job)
    assert by_line(lab.process()["spaces"]["Host"]["growing"]) == growing


def test_results_that_no_line_waits_for_have_none_of_the_users(lab):
    job = lab.write("""
        import multiprocessing, time, memtrace, numpy as np
        if __name__ == "__main__":
            with multiprocessing.Pool(1) as workers, multiprocessing.Manager() as manager, memtrace.trace():
                gate, results = manager.Event(), []
                workers.apply_async(gate.wait)
                workers.apply_async(np.ones, [6000], callback=results.append)
                gate.set()
                while not results: time.sleep(0.01)
    """)
    lab.python(job)
    (holder,) = lab.process()["spaces"]["Host"]["at_exit"]
    assert (holder["bytes"], holder["file"].endswith("multiprocessing/connection.py")) == (
        SIZE,
        True,
    )


@pytest.mark.parametrize(
    ("package", "made", "round_trip"),
    [
        ("pandas", "pandas.DataFrame(np.ones((2000, 3)))", "pickle.loads(pickle.dumps(made, 4))"),
        ("pandas", "pandas.DataFrame(np.ones((2000, 3)))", "pickle.loads(pickle.dumps(made, 5))"),
        (
            "cloudpickle",
            "(lambda a: lambda: a)(np.ones(6000))",
            "pickle.loads(cloudpickle.dumps(made))",
        ),
        ("joblib", "np.ones(6000)", "joblib.load(*joblib.dump(made, 'file'))"),
        ("joblib", "np.ma.array(np.ones(24_000, 'u1'))", "joblib.load(*joblib.dump(made, 'file'))"),
    ],
)
def test_other_packages(lab, package, made, round_trip):
    pytest.importorskip(package)
    job = lab.write(f"""
        import gc, pickle, memtrace, numpy as np, {package}
        made = {made}
        with memtrace.trace():
            loaded = {round_trip}
            gone = {round_trip}
            del gone
            gc.collect()
    """)
    lab.python(job)
    assert by_line(lab.process()["spaces"]["Host"]["at_exit"], 100) == {
        4: pytest.approx(SIZE, abs=8)
    }


def test_each_scope_has_the_blocks_that_began_in_it(lab):
    job = lab.write("""
        import pickle, memtrace, numpy as np
        first, second = (pickle.dumps(np.ones(size, "u1"), 5) for size in (2000, 3000))
        with memtrace.trace(dir="."):
            outer = pickle.loads(first)
            with memtrace.trace(dir="inner"):
                inner = pickle.loads(second)
                del outer
                print(memtrace.usage()["Host"][0])
        del inner
        with memtrace.trace(dir="later"):
            again = pickle.loads(second)
            print(memtrace.usage()["Host"][0])
    """)
    assert lab.python(job).stdout == "3000\n3000\n"
    assert lab.changes("Host") == [2000, 3000, -2000]


def test_a_forked_child_has_only_its_own(lab):
    job = lab.write("""
        import os, pickle, numpy as np
        first, second = (pickle.dumps(np.ones(size, "u1"), 5) for size in (2000, 3000))
        inherited = pickle.loads(first)
        if os.fork():
            os.wait()
        else:
            del inherited
            own = pickle.loads(second)
    """)
    lab.python(job, env=ON)
    hosts = [process["spaces"]["Host"] for process in lab.summary()["processes"]]
    assert sorted(list(by_line(host["at_exit"]).items()) for host in hosts) == [
        [(3, 2000)],
        [(8, 3000)],
    ]


def test_threads_free_each_others_arrays(lab):
    lab.trace("""
        import pickle, queue, sys, threading, numpy as np
        sys.setswitchinterval(1e-5)
        boxes = [queue.SimpleQueue() for _ in range(6)]
        def work(n):
            data = pickle.dumps(np.zeros(2000 + n, "u1"), n)
            for _ in range(200):
                boxes[(n + 1) % 6].put(pickle.loads(data))
                boxes[n].get()
        threads = [threading.Thread(target=work, args=(n,)) for n in range(6)]
        [thread.start() for thread in threads]
        [thread.join() for thread in threads]
    """)
    changes = lab.changes("Host")
    assert [(changes.count(2000 + n), changes.count(-2000 - n)) for n in range(6)] == [
        (201, 201)
    ] * 6
    assert sum(changes) == 0
