"""Programs with threads, forks, locks and odd streams end as they would untraced."""

import sys

import pytest
from lab import ON, columns


def test_a_worker_forked_while_another_thread_imports(lab):
    """The thread is held up within shlex, so the worker would hang if its end imported that."""
    job = lab.write("""
        import multiprocessing, sys, threading, types, warnings, numpy as np
        warnings.simplefilter("ignore", DeprecationWarning)
        importing, forked = threading.Event(), threading.Event()
        def hold_up(module):
            importing.set(), forked.wait()
            raise ImportError
        loader = types.SimpleNamespace(create_module=lambda spec: None, exec_module=hold_up)
        def find_spec(name, *rest):
            return type(np.__spec__)(name, loader) if name == "shlex" and not forked.is_set() else None
        sys.modules.pop("shlex", None)
        sys.meta_path.insert(0, types.SimpleNamespace(find_spec=find_spec))
        threading.excepthook = id
        thread = threading.Thread(target=__import__, args=["shlex"])
        thread.start(), importing.wait()
        worker = multiprocessing.get_context("fork").Process(target=np.empty, args=[1 << 20, "u1"])
        worker.start(), forked.set(), thread.join(), worker.join(60)
        print(worker.exitcode), worker.kill()
    """)
    assert lab.python(job, env=ON).stdout == "0\n"
    assert columns(lab.file("*.memspace_usage"))[1] == ("1.0", "0.0")


def test_a_workers_error_is_printed_before_its_threads_are_waited_for(lab):
    job = lab.write("""
        import multiprocessing, os, sys, threading
        def leave_when_waited_for():
            threading.main_thread().join(), os._exit(0)
        def work():
            threading.Thread(target=leave_when_waited_for).start()
            raise ValueError("the reason")
        worker = multiprocessing.get_context("fork").Process(target=work)
        worker.start(), worker.join()
    """)
    assert "ValueError: the reason" in lab.python(job, env=ON).stderr


def test_a_block_that_begins_while_another_thread_imports_numpy(lab):
    job = lab.write("""
        import sys, threading, time, memtrace
        block = memtrace.trace()
        threading.Thread(target=__import__, args=["numpy"]).start()
        while "numpy" not in sys.modules:
            time.sleep(0.0001)
        with block:
            __import__("numpy").empty(1000, "u1")
    """)
    lab.python(job)
    assert lab.sizes("Host") == [1000, 0]


def test_a_lock_on_the_script_is_kept(lab):
    lab.trace("""
        import fcntl, subprocess, sys, numpy as np
        guard = open(__file__, "a")
        fcntl.lockf(guard, fcntl.LOCK_EX)
        np.empty(1000, "u1")
        np.empty(2000, "u1")
        second = f"import fcntl; fcntl.lockf(open({__file__!r}, 'a'), fcntl.LOCK_EX | fcntl.LOCK_NB)"
        print(subprocess.run([sys.executable, "-c", second]).returncode)
    """)
    assert lab.result.stdout == "1\n"
    assert lab.sizes("Host") == [1000, 0, 2000, 0]
    assert lab.process()["spaces"]["Host"]["at_peak"][0]["source"] == 'np.empty(2000, "u1")'


def test_without_standard_error_no_warning_lands_in_the_programs_file(lab):
    lab.write("""
        import resource, numpy as np
        resource.setrlimit(resource.RLIMIT_FSIZE, (100_000, 100_000))
        with open("result.txt", "w") as result:
            [np.empty(10) for _ in range(10_000)]
            print(result.fileno(), file=result)
    """)
    lab.run("sh", "-c", '"$0" job.py 2>&-', sys.executable, env=ON)
    assert (lab.folder / "result.txt").read_text() == "2\n"


@pytest.mark.skipif(sys.version_info < (3, 14), reason="needs concurrent.interpreters")
def test_a_thread_without_the_gil_after_a_subinterpreter(lab):
    job = lab.write("""
        import threading, time, memtrace, numpy as np
        from concurrent import interpreters
        interpreters.create().close()
        text = "1 " * 3_000_000
        exec(compile("def parse(): print(len(np.fromstring(text, sep=' ')))", "<cell>", "exec"))
        thread = threading.Thread(target=parse)
        thread.start(), time.sleep(0.02)
        with memtrace.trace(quiet=True):
            thread.join()
    """)
    result = lab.python(job, env={**ON, "MEMTRACE_QUIET": "1"})
    assert (result.stdout, result.stderr) == ("3000000\n", "")
