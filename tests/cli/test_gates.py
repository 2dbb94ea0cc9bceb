"""`memtrace compare --max-growth` never passes wrongly, and passes healthy jobs steadily."""

import json

import pytest
from lab import HOST, MIB, ON
from traces import TraceWriter

NEW_KEYS = {"warning_codes", "warning_spaces", "traced_spaces", "size", "pooled"}


def record(lab, name, *arguments, **options):
    lab.memtrace("run", "--quiet", "--dir", name, *arguments, **options)


def save(lab, name, as_released=False):
    def strip(entry):
        return {k: v for k, v in entry.items() if not (as_released and k in NEW_KEYS)}

    summary = json.loads(lab.memtrace("summary", name, "--json").stdout, object_hook=strip)
    return lab.write(json.dumps(summary), f"{name}.json")


def gate(lab, before, after, status, as_released=False):
    """The comparison, which must be the same from the traces and from their saved summaries."""
    saved = [save(lab, name, as_released) for name in (before, after)]
    first, second = (
        json.loads(
            lab.memtrace("compare", *sides, "--json", "--max-growth=5%", status=status).stdout
        )
        for sides in ((before, after), saved)
    )
    assert (peaks(first), sums(first)) == (peaks(second), sums(second))
    return first


def peaks(comparison):
    return {name: (s["before_bytes"], s["after_bytes"]) for name, s in comparison["spaces"].items()}


def sums(comparison):
    return {
        (s["per"], s["space"]): (s["before_bytes"] // MIB, s["after_bytes"] // MIB)
        for s in comparison["sums"]
    }


def codes(lab, name):
    return sorted(code for p in lab.summary(name)["processes"] for code in p["warning_codes"])


def write(lab, name, mib=10, space="Cuda", **facts):
    (lab.folder / name).mkdir(exist_ok=True)
    with TraceWriter(lab.folder / name, **facts) as trace:
        trace.add("allocate", space, size=mib * MIB, line=1)
        trace.add("free", space, size=mib * MIB, line=1, time=10**9)


@pytest.mark.no_sanitizer
def test_only_the_failures_that_the_baseline_survived_pass(lab):
    lab.write("""
        import sys, numpy as np
        held = np.empty(1 << 20, "u1")
        for power in sys.argv[1:]:
            try:
                np.empty(1 << int(power), "u1")
            except MemoryError:
                pass
    """)
    for name, powers in {"none": [], "probe": [58], "more": [58, 58], "other": [57]}.items():
        record(lab, name, "job.py", *powers)
    gate(lab, "none", "probe", 2, as_released=True)
    gate(lab, "probe", "probe", 0, as_released=True)
    gate(lab, "more", "probe", 0)
    gate(lab, "probe", "more", 2)
    gate(lab, "probe", "other", 2)
    fatal = lab.write("import numpy as np\nx = np.empty(1 << 20, 'u1')\nnp.empty(1 << 58, 'u1')")
    record(lab, "died", fatal, status=1)
    gate(lab, "died", "probe", 2)


@pytest.mark.cupy
def test_a_space_that_was_not_traced_does_not_fall_to_zero(lab):
    lab.write("""
        import sys, cupy as cp, numpy as np
        held = np.empty(1 << 20, "u1"), sys.argv[1:] or cp.empty(2 << 20, "u1")
    """)
    record(lab, "both", "job.py")
    record(lab, "untraced", "--spaces=Host", "job.py")
    record(lab, "unused", "job.py", "on the host")
    assert peaks(gate(lab, "both", "untraced", 2))["Cuda"] == (2 * MIB, None)
    assert peaks(gate(lab, "untraced", "both", 2))["Cuda"] == (None, 2 * MIB)
    assert peaks(gate(lab, "both", "unused", 0))["Cuda"] == (2 * MIB, 0)
    assert peaks(gate(lab, "unused", "both", 1))["Cuda"] == (0, 2 * MIB)
    gate(lab, "untraced", "untraced", 0)
    assert " 0 B" not in lab.memtrace("compare", "both", "untraced").stdout
    lab.memtrace("compare", "both", save(lab, "untraced", True), "--max-growth=5%", status=2)


@pytest.mark.parametrize(("size", "status"), [(2, 0), (8, 2)])
def test_ranks_that_were_not_traced_pass_only_if_the_baseline_left_them_out_too(lab, size, status):
    job = lab.write("import numpy as np\nheld = np.empty(1 << 20, 'u1')")
    for name, ranks in (("before", 2), ("after", size)):
        record(lab, name, "--ranks=0", job, env={"PMI_RANK": "0", "PMI_SIZE": str(ranks)})
    gate(lab, "before", "after", status)


@pytest.mark.parametrize(
    ("text", "code", "status"),
    [
        (
            "What PyTorch allocates after caching_allocator_enable(False) is missing.",
            "torch_cache_disabled",
            2,
        ),
        ("This CuPy cannot be traced, so its memory is missing (x).", "cupy_unsupported", 2),
        (
            "NVML was slow, so samples were left out: the driver's figures may be stale.",
            "nvml_slow",
            0,
        ),
        ("No release wrote this.", "unknown", 2),
    ],
)
def test_the_warnings_of_released_versions_get_their_codes(lab, text, code, status):
    write(lab, "before"), write(lab, "after", gap=text)
    assert codes(lab, "after") == [code]
    gate(lab, "before", "after", status, as_released=True)


@pytest.mark.parametrize(("heading", "status"), [("new_code", 0), ("new_code Host Cuda", 2)])
def test_a_warning_counts_by_its_spaces_and_not_by_its_text(lab, heading, status):
    write(lab, "before"), write(lab, "after", warning=heading, gap="Cuda is missing.")
    process = lab.process("after")
    assert [*process["warning_codes"], *process["warning_spaces"][0]] == heading.split()
    gate(lab, "before", "after", status)


@pytest.mark.gpu
def test_turning_off_the_caching_allocator_of_pytorch_does_not_pass(lab):
    pytest.importorskip("torch")
    lab.write("""
        import sys, torch
        first = torch.empty(1 << 20, device="cuda")
        if sys.argv[1:]:
            torch.cuda.caching_allocator_enable(False)
        second = torch.empty(1 << 20, device="cuda")
    """)
    record(lab, "before", "job.py"), record(lab, "after", "job.py", "off")
    assert "torch_cache_disabled" in codes(lab, "after")
    gate(lab, "before", "after", 2)


@pytest.mark.parametrize(
    ("places", "status", "changed"),
    [
        (["x1", "x2", "y3", "y4"], 0, {("host", "Cuda"): (20, 20)}),
        (["x1", "x2", "x3", "x4"], 1, {("host", "Cuda"): (20, 40)}),
        (["x1", "x1", "y3", "y4"], 1, {("host", "Cuda"): (20, 20), ("gpu", "Gpu"): (10, 20)}),
    ],
)
def test_sums_are_compared_whatever_the_hosts_and_gpus_are_called(lab, places, status, changed):
    for name, seats in (("before", ["a5", "a6", "b7", "b8"]), ("after", places)):
        for rank, (host, gpu) in enumerate(seats):
            write(lab, name, host=host, gpus=[gpu], pid=rank + 1, rank=rank, size=4, job="j")
    assert sums(gate(lab, "before", "after", status, as_released=True)) == changed


def test_more_processes_in_text_files_cannot_be_checked(lab):
    for name, count in (("before", 1), ("after", 2)):
        for pid in range(count):
            rows = "# Memory Events\n0.1 0x1000 4096 Cuda Allocate u\n"
            lab.write(rows, f"{name}/node-{pid + 1}.mem_events")
    gate(lab, "before", "after", 2)
    gate(lab, "after", "after", 0)


POOL = """
    import multiprocessing, sys, numpy as np
    def start(*shared):
        global together, turn
        together, turn = shared
    def keep(_):
        global kept
        kept = np.empty(8 << 20, "u1")
        together.wait()
    def overlap(_):
        held = np.empty(8 << 20, "u1")
        together.wait()
    def take_turns(_):
        with turn:
            np.empty(8 << 20, "u1")
    def take_all(number):
        for _ in range(0 if number else 3):
            take_turns(number)
    if __name__ == "__main__":
        method, task, workers, tasks, own = sys.argv[1:]
        context = multiprocessing.get_context(method)
        held = np.empty(int(own) << 20, "u1") if int(own) else None
        shared = context.Barrier(min(int(workers), int(tasks))), context.Lock()
        with context.Pool(int(workers), start, shared) as pool:
            pool.map(globals()[task], range(int(tasks)), 1)
"""


def record_pool(lab, name, task, workers, tasks, own=0, method="fork"):
    record(lab, name, lab.write(POOL), method, task, workers, tasks, own)


@pytest.mark.parametrize("method", ["fork", "spawn", "forkserver"])
def test_a_healthy_pool_passes_and_a_larger_one_does_not(lab, method):
    for name, workers in (("one", 1), ("two", 2), ("again", 2)):
        record_pool(lab, name, "keep", workers, workers, method=method)
    assert set(codes(lab, "two")) <= {"terminated"}
    assert sums(gate(lab, "two", "again", 0)) == {("host", "Host"): (16, 16)}
    assert sums(gate(lab, "one", "two", 1)) == {("host", "Host"): (8, 16)}


def test_a_pool_fails_by_what_it_does_and_not_by_how_its_tasks_overlap(lab):
    record_pool(lab, "apart", "take_turns", 3, 3)
    record_pool(lab, "together", "overlap", 3, 3)
    assert sums(gate(lab, "apart", "together", 0)) == {("host", "Host"): (8, 24)}
    record_pool(lab, "fewer workers", "overlap", 1, 3)
    gate(lab, "fewer workers", "together", 1)
    record_pool(lab, "fewer tasks", "overlap", 3, 1)
    gate(lab, "fewer tasks", "together", 1)
    record_pool(lab, "parent holds some", "overlap", 3, 3, own=4)
    gate(lab, "together", "parent holds some", 1)


def test_a_pool_passes_whichever_workers_get_its_tasks(lab):
    record_pool(lab, "one is busy", "take_all", 3, 3)
    record_pool(lab, "all are busy", "overlap", 3, 3)
    assert sums(gate(lab, "one is busy", "all are busy", 0)) == {("host", "Host"): (8, 24)}
    assert sums(gate(lab, "all are busy", "one is busy", 0)) == {("host", "Host"): (24, 8)}
    record_pool(lab, "a smaller pool", "take_all", 2, 2)
    gate(lab, "a smaller pool", "all are busy", 1)


@pytest.mark.parametrize(
    ("package", "run"),
    [
        ("concurrent.futures", "list(package.ProcessPoolExecutor(2).map(work, range(4)))"),
        ("joblib", "package.Parallel(2)(package.delayed(work)(n) for n in range(4))"),
        (
            "torch.utils.data",
            "loader = package.DataLoader(range(4), num_workers=2, collate_fn=work, persistent_workers=True); list(loader)",
        ),
    ],
    ids=["executor", "joblib", "loader"],
)
def test_other_healthy_workers_pass(lab, package, run):
    pytest.importorskip(package.partition(".")[0])
    job = lab.write(f"""
        import numpy as np, {package} as package
        def work(_):
            return len(np.empty(8 << 20, "u1"))
        if __name__ == "__main__":
            {run}
    """)
    record(lab, "before", job), record(lab, "after", job)
    gate(lab, "before", "after", 0)


WORKER = """
    import multiprocessing, os, signal, sys, time, numpy as np
    context = multiprocessing.get_context("fork")
    ready = context.Event()
    def work():
        held = np.empty(8 << 20, "u1")
        ready.set()
        time.sleep(600) if sys.argv[1] == "healthy" else exec(sys.argv[1])
    worker = context.Process(target=work, daemon=True)
    worker.start()
    ready.wait()
    if sys.argv[1] != "healthy":  # which is terminated at exit, as a daemon
        os.waitid(os.P_PID, worker.pid, os.WEXITED | os.WNOWAIT)
        worker.terminate(), worker.join()
"""


@pytest.mark.no_sanitizer
@pytest.mark.parametrize(
    ("arguments", "expected"),
    [
        (["os.kill(os.getpid(), signal.SIGKILL)"], ["killed"]),
        (["os.kill(os.getpid(), signal.SIGTERM)"], ["killed"]),  # as earlyoom does
        (["bytearray(1 << 58)"], ["worker_failed"]),
        (["try: np.empty(1 << 58, 'u1')\nexcept MemoryError: pass"], []),
    ],
    ids=["SIGKILL", "SIGTERM", "untraced", "caught"],
)
def test_a_worker_that_ran_out_of_memory_does_not_pass(lab, arguments, expected):
    job = lab.write(WORKER)
    lab.python(job, "healthy", env={**ON, "MEMTRACE_DIR": "before"})
    record(lab, "after", job, *arguments)
    assert (codes(lab, "before"), codes(lab, "after")) == (["terminated"], expected)
    gate(lab, "before", "before", 0)
    gate(lab, "before", "after", 2)


@pytest.mark.parametrize(
    ("in_worker", "in_parent", "expected"),
    [
        ("os.kill(os.getpid(), 9)", "pass", ["worker_failed"]),
        ("sys.exit(1)", "pass", ["worker_failed"]),
        ("time.sleep(600)", "worker.kill()", []),
        ("time.sleep(600)", "worker.terminate()", []),
        ("pass", "pass", []),
    ],
)
def test_a_worker_that_dies_before_it_allocates_does_not_pass(lab, in_worker, in_parent, expected):
    job = lab.write(f"""
        import multiprocessing, os, sys, time, numpy as np
        held = np.empty(1 << 20, "u1")
        worker = multiprocessing.get_context("fork").Process(target=lambda: exec({in_worker!r}))
        worker.start()
        {in_parent}
        worker.join()
    """)
    record(lab, "out", job)
    assert codes(lab, "out") == expected
    gate(lab, "out", "out", 2 if expected else 0)


def test_a_worker_that_was_terminated_as_it_made_its_file_leaves_none(lab):
    job = lab.write(f"""
        import multiprocessing, time, numpy as np
        held = np.empty(1 << 20, "u1")
        worker = multiprocessing.get_context("fork").Process(target=time.sleep, args=[600])
        worker.start()
        open(f"out/{HOST}-{{worker.pid}}.memtrace", "w").close()
        worker.terminate(), worker.join()
    """)
    record(lab, "out", job)
    assert len(lab.files("out/*.memtrace")) == 1


@pytest.mark.parametrize(("workers", "status"), [(2, 0), (3, 2)])
def test_a_pool_that_a_released_version_recorded_is_a_baseline(lab, workers, status):
    (lab.folder / "before").mkdir()
    for pid in (2, 3):
        with TraceWriter(
            lab.folder / "before", pid=pid, complete=False, run="r", leader=1
        ) as trace:
            trace.add("allocate", "Host", size=8 * MIB, line=1)
            trace.add("allocate", "Host", size=1, line=1, time=10**9)
    record_pool(lab, "after", "keep", workers, workers)
    for before in ("before", save(lab, "before", as_released=True)):
        lab.memtrace("compare", before, "after", "--max-growth=5%", status=status)
        lab.memtrace("compare", "after", before, "--max-growth=100%", status=2)
