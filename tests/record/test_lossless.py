"""Whatever happens to the process or the disk, the program runs on and the trace stays."""

import json
import os
import signal
import sys

import numpy as np
import pytest
from lab import HOST, MEMTRACE, MIB, ON, SUPPORT, by_line, columns, compile_library

import memtrace

DEATHS = {
    "os.kill(os.getpid(), signal.SIGKILL)": -signal.SIGKILL,
    "os.kill(os.getpid(), signal.SIGTERM)": -signal.SIGTERM,
    "ctypes.string_at(0)": -signal.SIGSEGV,
    "os._exit(3)": 3,
    "os.execv('/bin/true', ['true'])": 0,
}
DYING = (
    "import ctypes, os, signal, numpy as np\nheld = [np.empty(1 << 20, 'u1') for _ in range(5)]\n"
)
BUSY = """
    import numpy as np
    {}
    for size in range(1, 20_001):
        np.empty(size, "u1")
    print("done")
"""
BUSY_SIZES = [level for size in range(1, 20_001) for level in (size, 0)]


@pytest.fixture
def fault(lab, tmp_path_factory):
    library = compile_library(SUPPORT / "faults.c", tmp_path_factory.mktemp("faults") / "faults.so")

    def install(name):
        preloaded = lab.environment.get("LD_PRELOAD", "")
        lab.environment.update(FAULT=name, LD_PRELOAD=f"{preloaded} {library}")

    return install


@pytest.mark.parametrize("death", DEATHS)
def test_run_writes_what_a_dead_program_left(lab, death):
    process = lab.trace(DYING + death, status=DEATHS[death])
    assert not process["complete"]
    assert by_line(process["spaces"]["Host"]["at_exit"]) == {2: 5 * MIB}
    assert columns(lab.file("*.memspace_usage"))[1] == ("1.0", "2.0", "3.0", "4.0", "5.0")
    assert "incomplete: the process was killed" in lab.result.stderr


def test_export_recovers_the_timelines(lab):
    lab.python(lab.write(DYING + next(iter(DEATHS))), env=ON, status=-signal.SIGKILL)
    assert lab.files("*.memspace_usage") == []
    lab.memtrace("export", lab.file(), "--to", "memspace_usage")
    assert columns(lab.file("*-Host.memspace_usage"))[1][-1] == "5.0"


@pytest.mark.cupy
def test_a_killed_gpu_job(lab):
    program = "import os, cupy as cp\nkept = [cp.empty(1 << 26, 'u1') for _ in range(8)]\nos.kill(os.getpid(), 9)"
    assert not lab.trace(program, status=-signal.SIGKILL)["complete"]
    assert columns(lab.file("*-Cuda.memspace_usage"))[1][-1] == "512.0"


@pytest.mark.parametrize(("kills", "max_size"), [(200, "1GiB"), (60, "2KiB")])
def test_kills_at_random_moments_lose_no_finished_event(lab, kills, max_size):
    """Each child notes in shared memory how far it has come; block n has n bytes."""
    lab.write(f"""
        import json, mmap, os, random, time, numpy as np
        random.seed(3)
        finished = {{}}
        for _ in range({kills}):
            counter = memoryview(mmap.mmap(-1, 8)).cast("q")
            child = os.fork()
            while not child:
                np.empty(counter[0] + 1, "u1")
                counter[0] += 1
            while not counter[0]:
                time.sleep(0.0002)
            time.sleep(random.uniform(0, 0.01))
            os.kill(child, 9)
            os.waitpid(child, 0)
            finished[child] = counter[0]
        print(json.dumps(finished))
    """)
    finished = json.loads(lab.python("job.py", env={**ON, "MEMTRACE_MAX_SIZE": max_size}).stdout)
    assert len(finished) == kills
    for pid, count in finished.items():
        trace = memtrace.read(lab.folder / f"{HOST}-{pid}.memtrace")
        sizes = trace.timeline("Host").size
        assert not trace.complete
        assert "the process was killed" in trace.warnings[0]
        assert sizes.max() in (count, count + 1)
        if max_size == "1GiB":
            assert np.array_equal(sizes[: 2 * count : 2], np.arange(1, count + 1))
            assert len(sizes) >= 2 * count
            assert not sizes[1::2].any()


@pytest.mark.parametrize("file_system", ["local", "cluster"])
def test_a_running_process_can_be_read(lab, fault, file_system):
    fault(file_system)
    lab.write("import numpy as np\nheld = np.empty(4321, 'u1')\nprint(flush=True)\ninput()")
    with lab.start(sys.executable, "job.py", env=ON, stdin=-1) as running:
        running.stdout.readline()
        process = lab.process()
        running.communicate("\n")
    assert (process["complete"], process["spaces"]["Host"]["live_bytes"]) == (False, 4321)
    assert "still running" in process["warnings"][0]
    assert lab.process()["complete"]


def test_the_program_dies_with_a_killed_launcher(lab):
    lab.write("import time\nprint(flush=True)\ntime.sleep(100)")
    with lab.start(MEMTRACE, "run", "job.py") as launcher:
        launcher.stdout.readline()
        launcher.kill()
        assert launcher.communicate(timeout=30) == ("", "")


@pytest.mark.parametrize("method", ["fork", "spawn", "forkserver", "subprocess", "os.fork"])
def test_children_have_their_own_files_and_rss(lab, method):
    lab.write("""
        import multiprocessing, os, subprocess, sys, numpy as np
        def child():
            globals().pop("inherited", None)
            np.empty(222, "u1")
        if __name__ == "__main__":
            method = sys.argv[1]
            inherited = np.empty(1000, "u1")
            len(b"x" * (300 << 20))
            if method == "subprocess":
                subprocess.run([sys.executable, "-c", "import numpy; numpy.empty(222, 'u1')"], cwd="/")
            elif method == "os.fork":
                os.wait() if os.fork() else sys.exit(child())
            else:
                worker = multiprocessing.get_context(method).Process(target=child)
                worker.start(), worker.join()
            np.empty(5, "u1")
            print(os.getpid())
    """)
    result = lab.python("job.py", method, env=ON)
    traces = [memtrace.read(path) for path in lab.files()]
    child, parent = sorted(traces, key=lambda trace: trace.pid == int(result.stdout))
    assert parent.timeline("Host").size.tolist() == [1000, 1005, 1000]
    assert child.timeline("Host").size.tolist() == [222, 0]
    assert child.complete
    assert (
        child.timeline("Host").process_high_water[-1]
        < parent.timeline("Host").process_high_water[-1] - 150 * MIB
    )
    assert len(lab.files("*.memspace_usage")) == 2
    assert result.stderr.count("Host peak") == 1
    assert "1 other process of this run" in result.stderr
    assert len(lab.summary()["jobs"]) == 1


def test_a_workers_threads_are_waited_for(lab):
    process = lab.trace("""
        import multiprocessing, threading, numpy as np
        def work():
            threading.Timer(0.2, np.empty, [1000, "u1"]).start()
        worker = multiprocessing.get_context("fork").Process(target=work)
        worker.start(), worker.join()
    """)
    assert (process["complete"], process["spaces"]["Host"]["peak_bytes"]) == (True, 1000)


def test_run_replaces_an_early_export_and_finds_killed_blocks(lab):
    lab.write(f"""
        import os, subprocess, memtrace, numpy as np
        with memtrace.trace():
            np.empty(1 << 20, "u1")
            subprocess.run([{MEMTRACE!r}, "export", ".", "--to", "memspace_usage"], check=True)
            np.empty(9 << 20, "u1"), os.kill(os.getpid(), 9)
    """)
    lab.memtrace("run", "job.py", status=-signal.SIGKILL)
    assert [columns(path)[1][-1] for path in lab.files("*.memspace_usage")] == ["9.0", "9.0"]


def test_a_death_by_memory_is_told_once(lab):
    lab.trace("import numpy as np\nnp.empty(1 << 60, 'u1')", status=1)
    assert lab.result.stderr.count("the last ended the program") == 1


def test_a_failure_that_was_caught_is_not_blamed_for_a_later_death(lab):
    program = """
        import numpy as np
        try:
            np.empty(1 << 60, "u1")
        except MemoryError:
            bytearray(1 << 60)
    """
    lab.trace(program, status=1)
    assert "1 failed allocation" in lab.result.stderr
    assert "ended the program" not in lab.result.stderr + lab.text()
    assert "The program ran out of memory. What failed was no traced allocation" in lab.text()


@pytest.mark.parametrize("way_in", [[MEMTRACE, "run"], [sys.executable]], ids=["run", "variable"])
def test_terminated_workers_get_their_timelines(lab, way_in):
    lab.write("""
        import multiprocessing, time, numpy as np
        def work(ready):
            held = np.empty(1 << 20, "u1")
            ready.set(), time.sleep(60)
        ready = multiprocessing.get_context("fork").Event()
        worker = multiprocessing.get_context("fork").Process(target=work, args=(ready,))
        worker.start(), ready.wait(), worker.terminate(), worker.join()
    """)
    lab.run(*way_in, "job.py", env=ON)
    assert columns(lab.file("*.memspace_usage"))[1] == ("1.0",)


def test_a_block_writes_for_a_child_that_left_without_doing_so(lab):
    job = lab.write("""
        import os, memtrace, numpy as np
        with memtrace.trace():
            if not os.fork():
                np.empty(1 << 20, "u1"), os._exit(0)
            os.wait()
    """)
    assert "1 other process of this run" in lab.python(job).stderr
    assert columns(lab.file("*.memspace_usage"))[1] == ("1.0",)


def test_a_repeated_process_id_overwrites_nothing(lab):
    lab.write("""
        import os, socket, sys, numpy as np
        if len(sys.argv) == 1:
            open(f"{socket.gethostname()}-{os.getpid()}-Host.memspace_usage", "w").write("earlier")
        held = np.empty(len(sys.argv), "u1")
        if len(sys.argv) == 1:
            os.execv(sys.executable, [sys.executable, "job.py", "again"])
        print(os.getpid())
    """)
    pid = int(lab.memtrace("run", "job.py").stdout)
    assert (lab.folder / f"{HOST}-{pid}-Host.memspace_usage").read_text() == "earlier"
    for repeat, size in ((2, 1), (3, 2)):
        assert memtrace.read(lab.folder / f"{HOST}+{repeat}-{pid}.memtrace").timeline(
            "Host"
        ).size == [size]
        text = memtrace.read(lab.folder / f"{HOST}+{repeat}-{pid}-Host.memspace_usage")
        assert (text.host, text.pid) == (HOST, pid)


@pytest.mark.parametrize("reason", ["No space left on device", "File too large"])
def test_a_disk_that_fills_up(lab, fault, reason):
    limit = (
        "import resource, signal; signal.signal(signal.SIGXFSZ, signal.SIG_DFL);"
        " resource.setrlimit(resource.RLIMIT_FSIZE, (70_000, 70_000))"
    )
    fault("full")
    lab.write(BUSY.format(limit if "large" in reason else ""))
    result = lab.python("-B", "job.py", env={**ON, "MEMTRACE_QUIET": "1", "MEMTRACE_EVENTS": "1"})
    assert result.stdout == "done\n"
    (warning,) = result.stderr.splitlines()
    assert reason in warning
    sizes = lab.sizes("Host")
    assert len(sizes) > 2500
    assert sizes == BUSY_SIZES[: len(sizes)]
    assert reason in lab.process()["warnings"][0]
    assert lab.files(".*") == []
    assert len(lab.files("*.mem_events")) == ("large" not in reason)


def test_a_file_system_without_mappings_or_locks(lab, fault):
    fault("cluster")
    check = "assert '.memtrace' not in open('/proc/self/maps').read(); import os; os.kill(os.getpid(), 9)"
    lab.trace(BUSY.format("").replace('print("done")', check), status=-signal.SIGKILL)
    assert lab.sizes("Host") == BUSY_SIZES
    assert len(lab.files("*.memspace_usage")) == 1


@pytest.mark.parametrize("when", ["before the first event", "midway", "at the end"])
def test_a_deleted_folder(lab, when):
    delete = "import shutil; shutil.rmtree('out')"
    first = "np.empty(7, 'u1');"
    program = {
        "before the first event": BUSY.format(f"{delete}; {first}"),
        "midway": BUSY.format(first + delete),
        "at the end": BUSY.format(first).replace('print("done")', delete),
    }[when]
    lab.memtrace("run", "--dir", "out/deep", lab.write(program))
    trace = memtrace.read(lab.file("out/deep/*.memtrace"))
    assert trace.complete
    assert trace.timeline("Host").size.tolist() == [7, 0, *BUSY_SIZES]


def test_a_program_that_closes_and_reuses_every_descriptor(lab):
    reuse = (
        "np.empty(7, 'u1'); import os; os.closerange(3, 400);"
        " own = os.open('own', os.O_RDWR | os.O_CREAT); [os.dup2(own, n) for n in range(10, 300)]"
    )
    lab.trace(BUSY.format(reuse))
    assert lab.sizes("Host") == [7, 0, *BUSY_SIZES]
    assert os.path.getsize(lab.folder / "own") == 0


def test_a_coarse_trace_stays_small_and_keeps_its_peak(lab):
    process = lab.trace(
        """
        import memtrace, numpy as np
        kept = []
        for step in range(100_000):
            with memtrace.region("step"):
                passing = np.empty(1000 + step, "u1")
                if step == 77_777:
                    spike = np.empty(5 << 20, "u1")
                    del spike
                del passing
                if step % 1000 == 0:
                    kept.append(np.empty(100, "u1"))
        """,
        "--max-size=16KiB",
        "--events",
    )
    host = process["spaces"]["Host"]
    assert by_line(host["at_peak"]) == {7: 5 * MIB, 5: 78_777, 11: 7800}
    assert by_line(host["at_exit"]) == {11: 10_000}
    assert max(lab.sizes("Host")) == host["peak_bytes"] == 5 * MIB + 78_777 + 7800
    assert process["coarse"]
    assert process["complete"]
    assert "MEMTRACE_MAX_SIZE" in lab.result.stderr
    assert lab.file().stat().st_size < 200_000
    assert memtrace.read(lab.file("*.mem_events")).timeline("Host").size[:2].tolist() == [1000, 0]


@pytest.mark.cupy
def test_a_coarse_trace_keeps_reserves_and_failures(lab):
    process = lab.trace(
        """
        import cupy as cp
        pool = cp.get_default_memory_pool()
        for step in range(1, 300):
            cp.empty(512 * step, "u1").size, pool.free_all_blocks()
        held = cp.empty(1000, "u1")
        pool.set_limit(1 << 20)
        cp.empty(2 << 20, "u1")
        """,
        "--max-size=1",
        status=1,
    )
    assert process["spaces"]["Cuda"]["reserved_peak_bytes"] == 512 * 299
    assert process["failures"][0]["live_bytes"] == 1000
