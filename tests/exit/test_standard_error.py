"""memtrace's messages reach standard error or nothing, and never hold the program up."""

import contextlib
import os
import sys

import numpy as np
import pytest
from lab import MEMTRACE, MIB, ON, SUPPORT, columns, compile_library

PEAK = "memtrace: Host peak "
WAYS_IN = {"variable": [sys.executable], "run": [MEMTRACE, "run"]}
START = """
import ctypes, io, os, resource, sys, memtrace, numpy as np
libc = ctypes.CDLL(None)
held = np.empty(3 << 20, "u1")
"""
FILL_THE_DISK = """
resource.setrlimit(resource.RLIMIT_FSIZE, (100_000, 100_000))
for _ in range(10_000): np.empty(10)
"""
# Each makes memtrace say something in another way. All are followed by the lines at exit.
OCCASIONS = {
    "exit": "",
    "scope": "with memtrace.trace(): np.empty(10)",
    "Python's warning": "os.environ['MEMTRACE_DEEP'] = '1'; memtrace.trace()",
    "C's warning": FILL_THE_DISK,
    "forked child": f"if os.fork(): os.wait()\nelse: exec({FILL_THE_DISK!r}); os._exit(0)",
}
OPENERS = {
    "Python": "data = open('data.npy', 'r+b'); assert data.fileno() == 2",
    "C": "assert libc.open(b'data.npy', os.O_WRONLY | os.O_APPEND) == 2",
}
STREAMS = {
    "wrapper": "sys.stderr = open(2, 'w', closefd=False)",
    "tee": "sys.stderr = type('Tee', (), dict(write=sys.stderr.write, flush=sys.stderr.flush))()",
}


@pytest.fixture
def data(lab):
    """Checks after the test that the program's file is as it was."""
    path = lab.folder / "data.npy"
    np.save(path, np.ones(1000))
    before = path.read_bytes()
    yield
    assert path.read_bytes() == before


@pytest.fixture
def full_pipe():
    """Its two ends. Nobody reads it."""
    reading, writing = os.pipe()
    os.set_blocking(writing, False)
    with contextlib.suppress(BlockingIOError):
        while True:
            os.write(writing, bytes(4096))
    os.set_blocking(writing, True)
    with open(reading, "rb") as reader, open(writing, "wb") as writer:
        yield reader, writer


@pytest.mark.parametrize("opener", OPENERS)
@pytest.mark.parametrize("occasion", OCCASIONS)
def test_a_file_that_takes_descriptor_2_is_left_alone(lab, data, opener, occasion):
    job = lab.write(f"{START}\nos.close(2)\n{OPENERS[opener]}\n{OCCASIONS[occasion]}")
    assert lab.python(job, env=ON).stderr == ""


@pytest.mark.parametrize("stream", STREAMS)
def test_nor_is_it_reached_through_a_replaced_stream(lab, data, stream):
    steps = [START, STREAMS[stream], "os.close(2)", OPENERS["Python"], OCCASIONS["scope"]]
    lab.python(lab.write("\n".join(steps)))


def test_nor_by_a_scope_that_first_loads_memtrace_afterwards(lab, data):
    lab.python(lab.write(f"{START}\nos.close(2)\n{OPENERS['Python']}\n{OCCASIONS['scope']}"))


@pytest.mark.parametrize("way_in", WAYS_IN)
def test_a_process_that_starts_without_standard_error(lab, data, way_in):
    job = lab.write(f"{START}\n{OPENERS['C']}\n{OCCASIONS['scope']}\nos.kill(os.getpid(), 15)")
    lab.run("sh", "-c", 'exec "$@" 2>&-', "sh", *WAYS_IN[way_in], job, env=ON, status=-15)


@pytest.mark.parametrize(
    "redirection",
    [
        "log = open('log', 'w'); os.dup2(log.fileno(), 2)",
        "with open('log', 'a') as log: os.dup2(log.fileno(), 1); os.dup2(log.fileno(), 2)",
    ],
)
def test_a_log_that_the_program_redirects_to_gets_the_messages(lab, redirection):
    job = lab.write(f"{START}\n{redirection}\n{FILL_THE_DISK}")
    assert lab.python(job, env=ON).stderr == ""
    log = (lab.folder / "log").read_text()
    assert log.startswith("memtrace: cannot write the trace")
    assert log.endswith(f"memtrace summary {lab.file()}\n")


def test_standard_error_that_is_put_back_gets_the_messages_again(lab):
    job = lab.write(f"""{START}
saved, log = os.dup(2), open("log", "w")
os.dup2(log.fileno(), 2)
{OCCASIONS["scope"]}
os.dup2(saved, 2), os.close(saved)
""")
    assert f"{PEAK}3.0 MiB" in lab.python(job, env=ON).stderr
    assert f"{PEAK}80 B" in (lab.folder / "log").read_text()


def test_a_pipe_that_the_program_closes_is_closed(lab):
    job = lab.write(f"{START}\nos.close(2)\nsys.stdin.read()")
    with lab.start(sys.executable, job, env=ON, stdin=-1) as running:
        assert running.stderr.read() == ""
        assert running.poll() is None


def test_no_descriptor_of_memtraces_takes_a_standard_number(lab):
    """The limit leaves no room for high numbers, and the lock keeps the source file open."""
    library = compile_library(SUPPORT / "slow_disk.c", lab.folder / "slow.so")
    job = lab.write("""
        import fcntl, os, resource, signal, memtrace, numpy as np
        resource.setrlimit(resource.RLIMIT_NOFILE, (64, 64))
        output, script = os.dup(1), open(__file__, "a")
        fcntl.lockf(script, fcntl.LOCK_EX)
        def look(*_):
            os.write(output, b"%d " % sum(os.path.exists(f"/proc/self/fd/{n}") for n in range(3)))
        signal.signal(signal.SIGALRM, look)
        os.closerange(0, 3)
        with memtrace.trace():
            for _ in range(20_000): np.empty(200)
            look()
            signal.setitimer(signal.ITIMER_REAL, 0.1, 0.1)  # while the timeline is written
        signal.setitimer(signal.ITIMER_REAL, 0)
    """)
    preloaded = f"{lab.environment.get('LD_PRELOAD', '')} {library}"
    counts = lab.python(job, env={"LD_PRELOAD": preloaded, "MILLISECONDS_A_WRITE": "100"}).stdout
    assert counts.startswith("0 0 ")
    assert set(counts.split()) == {"0"}


@pytest.mark.parametrize(
    ("way_in", "steps", "status"),
    [
        ("variable", "\n".join(OCCASIONS.values()), 0),
        ("variable", f"{STREAMS['tee']}\n{OCCASIONS['scope']}", 0),
        ("run", "sys.exit(7)", 7),
        ("run", "os.kill(os.getpid(), 9)", -9),
    ],
    ids=["each message", "tee", "run", "killed"],
)
def test_a_full_pipe_does_not_hang_a_silent_program(lab, full_pipe, way_in, steps, status):
    _, writer = full_pipe
    job = lab.write(f"{START}\n{steps}")
    lab.run(*WAYS_IN[way_in], job, env=ON, stderr=writer, status=status)
    assert os.get_blocking(writer.fileno())
    assert "3.0" in [columns(path)[1][0] for path in lab.files("*.memspace_usage")]


def test_messages_come_again_once_the_pipe_has_drained(lab, full_pipe):
    reader, writer = full_pipe
    job = lab.write(f"{START}\n{OCCASIONS['scope']}\nprint(flush=True)\ninput()")
    with lab.start(sys.executable, job, env=ON, stdin=-1, stderr=writer) as running:
        writer.close()
        running.stdout.readline()
        assert set(os.read(reader.fileno(), MIB)) == {0}
        running.communicate("\n")
    assert reader.read().decode().startswith(f"{PEAK}3.0 MiB")


def test_a_pipe_without_a_reader_does_not_kill_the_program(lab, full_pipe):
    reader, writer = full_pipe
    reader.close()
    default = "import signal; signal.signal(signal.SIGPIPE, signal.SIG_DFL)"
    lab.python(lab.write(f"{START}\n{default}\n{OCCASIONS['scope']}"), stderr=writer)
    assert len(columns(lab.file("*.memspace_usage"))[0]) == 2
