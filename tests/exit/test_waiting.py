"""While a long trace's files are written, nothing of the program's is at stake."""

import os
import shlex
import shutil
import signal
import sys
import time
from contextlib import suppress

import psutil
import pytest
from lab import MEMTRACE, MIB, ON, SUPPORT, columns, compile_library

ROWS = 200_000
LONG = f"for _ in range({ROWS // 2}): np.empty(200)"
JOB = f"""
    import sys, numpy as np
    result = open("result.txt", "w")
    result.write("42")
    {LONG}
    sys.exit(7)
"""
ANNOUNCED = "memtrace: finishing its files. Ctrl-C skips that, and keeps the trace.\n"
RECOVERY = "memtrace: interrupted before the timelines were written. The trace is intact: "


@pytest.fixture(scope="module")
def slow_disk(tmp_path_factory):
    return compile_library(SUPPORT / "slow_disk.c", tmp_path_factory.mktemp("slow") / "slow.so")


@pytest.fixture
def lab(lab, slow_disk):
    """The timeline takes half a minute, so that no test has to hit a moment."""
    preloaded = f"{lab.environment.get('LD_PRELOAD', '')} {slow_disk}"
    lab.environment.update(LD_PRELOAD=preloaded, MILLISECONDS_A_WRITE="1000")
    return lab


def undo_nohup():
    signal.signal(signal.SIGHUP, signal.SIG_DFL)


def interrupted(lab, number, *command, env=ON):
    """Signals the job's group once it says that it waits. Gives its status, output and last words."""
    with lab.start(*command, env=env, start_new_session=True, preexec_fn=undo_nohup) as job:
        assert ANNOUNCED in job.stderr
        os.killpg(job.pid, number)
        errors, output = job.stderr.read(), job.stdout.read()
    lab.environment["MILLISECONDS_A_WRITE"] = "0"
    lines = [
        line for line in errors.splitlines() if line.split()[1] not in ("Host", "files:", "more:")
    ]
    return job.returncode, output, lines


def names(lab):
    return {path.suffix or path.name for path in lab.folder.iterdir()}


@pytest.mark.parametrize(
    ("number", "way_in", "env"),
    [
        (signal.SIGTERM, [sys.executable], ON),
        (signal.SIGINT, [sys.executable], ON),
        (signal.SIGINT, [MEMTRACE, "run"], {}),
        (signal.SIGHUP, [sys.executable], {**ON, "NAMED_FILES_ONLY": "1"}),
    ],
)
def test_an_interruption_leaves_the_result_the_status_and_one_line(lab, number, way_in, env):
    status, _, (line,) = interrupted(lab, number, *way_in, lab.write(JOB), env=env)
    assert status == 7
    assert (lab.folder / "result.txt").read_text() == "42"
    assert names(lab) == {".py", ".txt", ".memtrace"}
    assert line.startswith(RECOVERY)
    lab.memtrace(*shlex.split(line.removeprefix(RECOVERY))[1:], env=env)
    assert len(columns(lab.file("*.memspace_usage"))[0]) == ROWS
    assert names(lab) == {".py", ".txt", ".memtrace", ".memspace_usage"}


def test_a_kill_leaves_no_draft(lab):
    env = {**ON, "MEMTRACE_EVENTS": "1"}
    status, _, _ = interrupted(lab, signal.SIGKILL, sys.executable, lab.write(JOB), env=env)
    assert status == -signal.SIGKILL
    assert (lab.folder / "result.txt").read_text() == "42"
    assert names(lab) == {".py", ".txt", ".memtrace"}


def test_the_files_of_compiled_code_are_closed_first(lab):
    source = """
        #include <stdio.h>
        __attribute__((destructor)) static void leave(void) { fputs("late", fopen("c.txt", "w")); }
    """
    compile_library(lab.write(source, "late.c"), lab.folder / "late.so")
    job = lab.write(f"import ctypes, numpy as np\nctypes.CDLL('./late.so')\n{LONG}")
    interrupted(lab, signal.SIGKILL, sys.executable, job)
    assert (lab.folder / "c.txt").read_text() == "late"


@pytest.mark.skipif(not shutil.which("gfortran"), reason="needs gfortran")
def test_a_fortran_file_is_closed_first(lab):
    source = """
        subroutine work() bind(c)
            open(10, file="fortran.txt")
            write(10, "(a)") "unflushed"
        end
    """
    compile_library(
        lab.write(source, "work.f90"), lab.folder / "work.so", "-Wl,--no-as-needed", "-lgfortran"
    )
    job = lab.write(f"import ctypes, numpy as np\nctypes.CDLL('./work.so').work()\n{LONG}")
    interrupted(lab, signal.SIGKILL, sys.executable, job)
    assert (lab.folder / "fortran.txt").read_text() == "unflushed\n"


def is_running(process):
    with suppress(psutil.NoSuchProcess):
        return process.status() != psutil.STATUS_ZOMBIE
    return False


@pytest.mark.parametrize("opening", ["if True:", "with memtrace.trace():"])
def test_the_reporter_dies_with_the_program(lab, opening):
    """Left alone, it would finish the events file."""
    job = lab.write(f"import memtrace, numpy as np\n{opening}\n    {LONG}")
    env = {"MEMTRACE": str(int(opening == "if True:")), "MEMTRACE_EVENTS": "1"}
    with lab.start(sys.executable, job, env=env) as running:
        assert ANNOUNCED in running.stderr
        helpers = psutil.Process(running.pid).children(recursive=True)
        running.kill()
    assert helpers
    while any(map(is_running, helpers)):
        time.sleep(0.01)
    assert names(lab) == {".py", ".memtrace"}


@pytest.mark.no_sanitizer
def test_the_programs_memory_is_not_counted_twice(lab):
    job = lab.write(f"""
        import ctypes, numpy as np
        ctypes.pythonapi.Py_IncRef(ctypes.py_object(b"x" * (300 << 20)))
        {LONG}
    """)
    with lab.start(sys.executable, job, env={**ON, "MEMTRACE_EVENTS": "1"}) as running:
        assert ANNOUNCED in running.stderr
        program = psutil.Process(running.pid)
        own, *helpers = (p.memory_info().rss for p in [program, *program.children(recursive=True)])
        running.kill()
    assert own > 300 * MIB
    assert 0 < sum(helpers) < 150 * MIB


def test_a_child_that_ends_during_a_scopes_wait_is_still_signalled(lab):
    job = lab.write(f"""
        import signal, subprocess, memtrace, numpy as np
        signal.signal(signal.SIGCHLD, lambda *_: print("SIGCHLD"))
        child = subprocess.Popen(["sh", "-c", "read line"])
        with memtrace.trace():
            {LONG}
        child.wait()
    """)
    with lab.start(sys.executable, job, env={"MILLISECONDS_A_WRITE": "50"}, stdin=-1) as running:
        assert ANNOUNCED in running.stderr
        assert running.communicate("\n")[0] == "SIGCHLD\n"


def test_a_worker_flushes_its_output_first_and_keeps_its_status(lab):
    job = lab.write(f"""
        import multiprocessing, os, signal, numpy as np
        def work():
            {LONG}
            print("worked")
        worker = multiprocessing.get_context("fork").Process(target=work)
        worker.start(), signal.signal(signal.SIGTERM, signal.SIG_IGN), worker.join()
        print(worker.exitcode, flush=True), os._exit(0)
    """)
    _, output, (line,) = interrupted(lab, signal.SIGTERM, sys.executable, job)
    assert output == "worked\n0\n"
    assert line.startswith(RECOVERY)


@pytest.mark.parametrize(
    ("number", "ending"),
    [(signal.SIGINT, (0, "caught\n")), (signal.SIGTERM, (-signal.SIGTERM, ""))],
)
def test_a_signal_at_the_end_of_a_scope_is_still_the_programs(lab, number, ending):
    job = lab.write(f"""
        import memtrace, numpy as np
        try:
            with memtrace.trace():
                {LONG}
        except KeyboardInterrupt:
            print("caught")
    """)
    status, output, (line,) = interrupted(lab, number, sys.executable, job, env={})
    assert (status, output) == ending
    assert line.startswith(RECOVERY)
    assert names(lab) == {".py", ".memtrace"}


def test_a_timeout_while_a_scope_writes_a_short_timeline_reaches_the_program(lab):
    job = lab.write("""
        import glob, signal, memtrace, numpy as np
        def expire_once_a_draft_exists(*_):
            if glob.glob("*.part"):
                signal.setitimer(signal.ITIMER_REAL, 0)
                raise TimeoutError
        signal.signal(signal.SIGALRM, expire_once_a_draft_exists)
        try:
            with memtrace.trace():
                for _ in range(20_000): np.empty(200)
                signal.setitimer(signal.ITIMER_REAL, 0.05, 0.05)
        except TimeoutError:
            print("caught")
    """)
    result = lab.python(job, env={"NAMED_FILES_ONLY": "1"})
    assert result.stdout == "caught\n"
    assert result.stderr.startswith(RECOVERY)
    assert names(lab) == {".py", ".memtrace"}


def test_a_reporter_that_is_killed_leaves_the_status_and_one_line(lab):
    with lab.start(sys.executable, lab.write(JOB), env=ON) as running:
        assert ANNOUNCED in running.stderr
        (reporter,) = psutil.Process(running.pid).children()
        reporter.kill()
        (line,) = running.stderr
    assert running.returncode == 7
    assert line.startswith("memtrace: stopped early, so its text files may be missing.")


@pytest.mark.parametrize(
    ("last_line", "status"),
    [
        ("", 0),
        ("raise KeyboardInterrupt", -signal.SIGINT),
        ("raise ValueError", 1),
    ],
)
def test_the_files_exist_when_the_process_has_exited(lab, last_line, status):
    job = lab.write(f"import numpy as np\n{LONG}\n{last_line}")
    env = {**ON, "MILLISECONDS_A_WRITE": "0", "MEMTRACE_EVENTS": "1"}
    with (lab.folder / "errors").open("w") as errors:  # a pipe would be waited for too
        lab.python(job, env=env, status=status, stdout=errors, stderr=errors)
    assert len(columns(lab.file("*.memspace_usage"))[0]) == ROWS
    assert lab.file("*.mem_events").read_text().count("\n") == 2 + ROWS
    said = (lab.folder / "errors").read_text().replace(ANNOUNCED, "")  # as on a busy machine
    assert said.endswith(f"memtrace summary {lab.file()}\n")


def test_a_warning_signal_does_not_end_the_wait(lab):
    env = {**ON, "MILLISECONDS_A_WRITE": "50"}
    status, _, lines = interrupted(lab, signal.SIGUSR1, sys.executable, lab.write(JOB), env=env)
    assert (status, lines) == (7, [])
    assert len(columns(lab.file("*.memspace_usage"))[0]) == ROWS


def test_the_first_process_makes_up_for_a_worker_that_is_ended_as_it_writes(lab):
    job = lab.write("""
        import glob, multiprocessing, time, numpy as np
        worker = multiprocessing.get_context("fork").Process(target=np.empty, args=[1 << 20, "u1"])
        worker.start()
        while not glob.glob("*.memspace_usage"):
            time.sleep(0.001)
        worker.terminate(), worker.join()
    """)
    errors = lab.python(job, env={**ON, "MEMTRACE_EVENTS": "1", "MEMTRACE_QUIET": "1"}).stderr
    assert errors == ""
    assert lab.file("*.mem_events").read_text().count("1048576") == 2


@pytest.mark.parametrize("crash", ["*(volatile int *)nothing = 1", "abort()"])
def test_a_thread_that_outlives_its_library_does_not_change_the_status(lab, crash):
    source = f"""
        #include <pthread.h>
        #include <stdlib.h>
        #include <unistd.h>
        static void *work(void *nothing) {{ usleep(300000); {crash}; return nothing; }}
        __attribute__((destructor)) static void leave(void)
        {{ pthread_create(&(pthread_t){{0}}, NULL, work, NULL); }}
    """
    compile_library(lab.write(source, "late.c"), lab.folder / "late.so")
    job = lab.write(f"import ctypes, numpy as np\nctypes.CDLL('./late.so')\n{LONG}\nexit(7)")
    assert interrupted(lab, signal.SIGTERM, sys.executable, job)[0] == 7
