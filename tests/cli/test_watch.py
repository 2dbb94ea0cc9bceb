"""`memtrace watch`, beside programs that go one step further for each line of their input."""

import shutil
import subprocess
import sys
import time

import pytest
from lab import MEMTRACE, MIB, ON, SUPPORT, compile_library
from traces import TraceWriter

STEPPING = """
    import os, sys, time, numpy as np
    held = []
    for order in sys.stdin:
        exec(order)
"""
GROW = "held.append(np.empty(8 << 20, 'u1'))"


@pytest.fixture
def start(lab):
    lab.write(STEPPING)
    started = []

    def start(*command, **env):
        command = command or (sys.executable, "job.py")
        env = {**ON, "MEMTRACE_DIR": "out", **env} if command[0] == sys.executable else env
        started.append(lab.start(*command, env=env, stdin=subprocess.PIPE))
        return started[-1]

    yield start
    for process in started:
        with process:
            process.kill()


def order(job, statement):
    print(statement, file=job.stdin, flush=True)


def wait_for(watch, text):
    assert any(text in line for line in watch.stdout), f"watch ended without {text!r}"


@pytest.mark.parametrize(
    ("last", "ending"),
    [
        ("sys.exit()", "exited"),
        ("os.kill(os.getpid(), 9)", "the process was killed"),
        ("1 / 0", "raised ZeroDivisionError"),
        ("np.empty(1 << 58)", "died of a lack of memory"),
    ],
)
def test_it_waits_follows_and_says_how_the_job_ended(start, last, ending):
    watch = start(MEMTRACE, "watch", "out")
    assert watch.stderr.readline() == "memtrace: waiting for a trace in out\n"
    job = start()
    order(job, GROW)
    wait_for(watch, "Host 8.0 MiB, peak 8.0 MiB, top holder job.py:4 with 8.0 MiB")
    order(job, f"{GROW}; held.pop(); held.append(np.empty(1 << 20, 'u1'))")
    wait_for(watch, "Host 9.0 MiB, peak 16.0 MiB")
    order(job, last)
    rest = watch.stdout.read()
    assert rest.splitlines()[-1].startswith(f"The job has ended: {ending}")
    assert "\x1b" not in rest
    assert watch.wait() == 0


def test_it_says_when_a_line_has_stopped_growing(start):
    watch, job = start(MEMTRACE, "watch", "out"), start()
    order(job, "for _ in range(12): held.append(np.empty(1 << 20, 'u1'))")
    wait_for(watch, "job.py:4 grows in Host by")
    order(job, "for _ in range(12): held[0] = np.empty(1 << 20, 'u1')")
    wait_for(watch, "job.py:4 has stopped growing in Host")


def test_it_survives_the_turn_to_coarse(start):
    watch, job = start(MEMTRACE, "watch", "out"), start(MEMTRACE_MAX_SIZE="16KiB")
    order(job, GROW)
    wait_for(watch, "Host 8.0 MiB")
    order(job, "for _ in range(5000): np.empty(10)")
    wait_for(watch, "is coarse from there")
    for step in (2, 3, 4):
        order(job, GROW)
        wait_for(watch, f"Host {8 * step}.0 MiB, peak {8 * step}.0 MiB")


def test_it_picks_up_new_ranks_and_leaves_old_runs_out(lab, start):
    lab.memtrace("run", "--dir=out", "job.py", input="np.empty(99 << 20, 'u1')")
    first = start(PMI_RANK="0", PMI_SIZE="2")
    order(first, f"{GROW}; print(flush=True)"), first.stdout.readline()
    watch = start(MEMTRACE, "watch", "out")
    assert "rank 0: Host 8.0 MiB" in watch.stdout.readline()
    second = start(PMI_RANK="1", PMI_SIZE="2")
    order(second, f"{GROW}; {GROW}")
    wait_for(watch, "rank 1: Host 16.0 MiB")
    order(first, "sys.exit()"), second.kill()
    rest = watch.stdout.read()
    assert "1 of 2: exited" in rest
    assert "1 of 2: the process was killed" in rest


def test_a_file_that_is_no_trace(lab):
    lab.write("words", "notes.txt")
    assert "not a memtrace trace" in lab.memtrace("watch", "notes.txt", status=2).stderr


@pytest.mark.skipif(not shutil.which("tmux"), reason="needs tmux")
def test_in_a_real_terminal(lab, start):
    def tmux(*words):
        return lab.run("tmux", "-u", "-S", "tmux", *words, env={"LC_ALL": "C.UTF-8"}).stdout

    def screen_with(*texts):
        for _ in range(600):
            screen = " ".join(tmux("capture-pane", "-p").split())
            if all(text in screen for text in texts):
                return screen
            time.sleep(0.1)
        pytest.fail(screen)

    job = start()
    tmux(
        "new-session",
        "-d",
        "-x",
        "80",
        "-y",
        "24",
        f"'{MEMTRACE}' watch out; echo status $?; sleep 99",
    )
    try:
        order(job, "import threading; stop = threading.Event()")
        order(
            job,
            f"threading.Thread(target=lambda: [{GROW} for _ in iter(lambda: stop.wait(0.2), True)]).start()",
        )
        screen = screen_with("running", "Space Now Peak History", "MiB/s Host <string>:1", "\u2588")
        assert screen.count("Top holders") == 1
        order(job, "stop.set(); sys.exit()")
        assert screen_with("The job has ended: exited. status 0").count("Top holders") == 1
    finally:
        tmux("kill-server")


def on_another_host(lab, *flags):
    library = compile_library(SUPPORT / "other_host.c", lab.folder / "other_host.so", *flags)
    return {"LD_PRELOAD": f"{lab.environment.get('LD_PRELOAD', '')} {library}".strip()}


@pytest.mark.parametrize(
    ("last", "codes"), [("sys.exit()", []), ("os.kill(os.getpid(), 9)", ["killed"])]
)
def test_a_job_on_another_host_is_followed_to_its_end(lab, start, last, codes):
    job = start(MEMTRACE, "run", "--dir=out", "job.py", **on_another_host(lab))
    order(job, f"{GROW}; print(flush=True)"), job.stdout.readline()
    watch = start(MEMTRACE, "watch", "out")
    wait_for(watch, "Host 8.0 MiB")
    assert lab.process("out")["warning_codes"] == ["end_unknown"]
    order(job, GROW)
    wait_for(watch, "Host 16.0 MiB")
    order(job, last)
    assert watch.wait(timeout=120) == 0
    assert lab.process("out")["warning_codes"] == codes


def test_a_lock_that_was_seen_shows_a_kill_on_another_host(lab, start):
    job = start(**on_another_host(lab, "-DSHARES_LOCKS"))
    order(job, f"{GROW}; print(flush=True)"), job.stdout.readline()
    watch = start(MEMTRACE, "watch", "out")
    wait_for(watch, "Host 8.0 MiB")
    assert lab.process("out")["warning_codes"] == ["running"]
    job.kill()
    assert watch.wait(timeout=120) == 0


def test_a_first_process_on_another_host_may_start_more_workers(lab, start):
    job = start(**on_another_host(lab))
    order(job, "import multiprocessing; Process = multiprocessing.get_context('fork').Process")
    work = "worker = Process(target=np.empty, args=[{} << 17]); worker.start(); worker.join()"
    watch = start(MEMTRACE, "watch", "out")
    watch.stderr.readline()
    for mib in (1, 2, 3):
        order(job, work.format(mib))
        wait_for(watch, f"peak {mib}.0 MiB")
    order(job, "sys.exit()")
    assert watch.wait(timeout=120) == 0


def test_pages_from_another_host_may_arrive_late_and_in_any_order(lab, start):
    with TraceWriter(lab.folder, host="far", spaces="Host") as trace:
        for _ in range(512):
            trace.add("allocate", "Host", size=MIB, line=1)
    whole = trace.path.read_bytes()
    trace.path.write_bytes(whole[:24] + bytes(len(whole)))
    watch = start(MEMTRACE, "watch", ".")
    watch.stderr.readline()
    with trace.path.open("r+b", buffering=0) as file:
        file.write(whole[:4096] + bytes(4096) + whole[8192:-24])
        wait_for(watch, "Host")
        assert lab.process()["warning_codes"] == ["end_unknown"]
        file.seek(0), file.write(whole)
    wait_for(watch, "Host 512.0 MiB")
    assert watch.wait(timeout=120) == 0
