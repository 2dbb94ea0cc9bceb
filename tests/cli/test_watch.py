"""`memtrace watch`, beside programs that go one step further for each line of their input."""

import shutil
import subprocess
import sys
import time

import pytest
from lab import MEMTRACE, ON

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
