"""Jobs of many processes: MPI with the real launcher, and what only several hosts could record."""

import importlib.util
import itertools
import os
import shutil
import sys
from contextlib import closing

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from lab import MEMTRACE, MIB
from traces import TraceWriter

from memtrace._jobs import merging

ONE_ARRAY = "import numpy as np\nheld = np.empty(100, 'u1')"
RANKS = """
    from mpi4py import MPI
    import {} as arrays
    world = MPI.COMM_WORLD
    held = arrays.empty((40 if world.rank == 2 else 10) << 20, "u1")
    world.Barrier()
"""


@pytest.fixture
def mpirun(lab):
    if not shutil.which("mpirun") or not importlib.util.find_spec("mpi4py"):
        pytest.skip("needs mpirun and mpi4py")
    lab.environment.update(
        OMPI_MCA_btl="self,vader", OMPI_MCA_pml="ob1", OMPI_MCA_oob_tcp_if_include="lo"
    )
    as_root = ["--allow-run-as-root"] if os.geteuid() == 0 else []
    return ["mpirun", *as_root, "--oversubscribe", "-n", "4"]


def job_of(lab):
    (job,) = lab.summary()["jobs"]
    return job


def ranks(processes):
    return [process["rank"] for process in processes]


@pytest.mark.parametrize("way", ["run inside", "run outside", "variable"])
def test_mpi(lab, mpirun, way):
    lab.write(RANKS.format("numpy"))
    command = {
        "run inside": [*mpirun, MEMTRACE, "run", "job.py"],
        "run outside": [MEMTRACE, "run", "--", *mpirun, sys.executable, "job.py"],
        "variable": ["env", "MEMTRACE=1", *mpirun, sys.executable, "job.py"],
    }[way]
    assert lab.run(*command).stderr.count("Host peak") == 1
    job = job_of(lab)
    assert ranks(job["processes"]) == [0, 1, 2, 3]
    assert [side["peak_bytes"] // MIB for side in job["spaces"]["Host"].values()] == [10, 10, 40]
    assert job["spaces"]["Host"]["maximum"]["rank"] == 2
    assert job["hosts"][0]["peak_bytes"] == {"Host": 70 * MIB}
    assert len(lab.files("*.memspace_usage")) == 4
    assert (
        "Host: who holds the 40.0 MiB of rank 2 At peak Line Source 40.0 MiB job.py:4" in lab.text()
    )

    lab.run(*command)
    assert [ranks(job["processes"]) for job in lab.summary()["jobs"]] == [[0, 1, 2, 3]] * 2


@pytest.mark.cupy
def test_ranks_that_share_a_gpu(lab, mpirun):
    lab.run(*mpirun, MEMTRACE, "run", lab.write(RANKS.format("cupy")))
    job = job_of(lab)
    (gpu,) = job["gpus"]
    assert (gpu["shared"], ranks(gpu["processes"]), gpu["peak_bytes"]) == (
        True,
        [0, 1, 2, 3],
        70 * MIB,
    )
    assert job["spaces"]["Cuda"]["maximum"]["rank"] == 2
    assert f"Shared GPU: ranks 0-3 share {gpu['uuid']}" in lab.text()


@pytest.mark.gpu
def test_the_uuid_is_nvidia_smis(lab):
    process = lab.trace("import cupy as cp\ncp.empty(1)")
    assert f"(UUID: {process['gpus']['0']})" in lab.run("nvidia-smi", "-L").stdout


@pytest.mark.hostcuda
def test_the_same_device_number_is_not_the_same_gpu(lab):
    lab.write("import cupy as cp\ncp.empty(1)")
    for rank in "01":
        lab.memtrace("run", "job.py", env={"PMI_RANK": rank, "CUDA_VISIBLE_DEVICES": rank})
    assert [gpu["shared"] for gpu in job_of(lab)["gpus"]] == [False, False]


def test_mpi_abort(lab, mpirun):
    lab.write(
        RANKS.format("numpy") + "    world.Abort(5) if world.rank == 1 else world.Barrier()\n"
    )
    lab.memtrace("run", "--", *mpirun, sys.executable, "job.py", status=5)
    job = job_of(lab)
    assert ranks(job["unfinished"]) == [0, 1, 2, 3]
    assert job["hosts"][0]["peak_bytes"] == {"Host": 70 * MIB}
    assert len(lab.files("*.memspace_usage")) == 4
    assert "Did not finish: ranks 0-3." in lab.text()


def test_ranks_that_ended_by_an_exception_are_named(lab):
    lab.write(ONE_ARRAY + "\nimport os\n1 / int(os.environ['PMI_RANK'])")
    for rank in (0, 1):
        lab.memtrace("run", "job.py", env={"PMI_RANK": str(rank)}, status=1 - rank)
    assert "Ended by ZeroDivisionError: rank 0." in lab.text()


def test_ranks_can_be_chosen(lab, mpirun):
    result = lab.run(*mpirun, MEMTRACE, "run", "--ranks=1,3-9", lab.write(RANKS.format("numpy")))
    assert "memtrace: rank 1: Host peak" in result.stderr
    assert (ranks(job_of(lab)["processes"]), job_of(lab)["missing_ranks"]) == ([1, 3], [0, 2])


@pytest.mark.parametrize(
    ("variables", "job"),
    [
        ({"PMI_RANK": "5", "PMI_SIZE": "8"}, None),
        ({"PMIX_RANK": "5", "PMIX_NAMESPACE": "ns"}, "ns"),
        ({"SLURM_PROCID": "5", "SLURM_JOB_ID": "77", "SLURM_STEP_ID": "2"}, "77.2"),
        ({"OMPI_COMM_WORLD_RANK": "5", "SLURM_PROCID": "0", "SLURM_JOB_ID": "77"}, "77"),
    ],
)
def test_rank_and_job_come_from_the_launchers_variables(lab, variables, job):
    lab.python(lab.write(ONE_ARRAY).name, "an argument", env={"MEMTRACE": "1", **variables})
    process = lab.process()
    assert (process["rank"], process["job"], process["parent_pid"]) == (5, job, os.getpid())
    assert process["command"][1:] == ["job.py", "an argument"]


def test_a_first_rank_that_allocates_nothing_still_points_to_the_job(lab):
    result = lab.python("-c", "pass", env={"MEMTRACE": "1", "PMI_RANK": "0", "PMI_SIZE": "4"})
    assert f"memtrace summary {lab.folder}" in result.stderr


def test_separate_runs_stay_apart_and_damage_hides_nothing(lab):
    for _ in range(2):
        lab.memtrace("run", lab.write(ONE_ARRAY))
    shutil.copy(lab.files()[0], lab.folder / "copy.memtrace")
    (lab.folder / "broken-9.memtrace").write_text("?")
    summary = lab.summary()
    assert (len(summary["processes"]), summary["jobs"]) == (2, [])
    assert summary["unreadable"] == ["broken-9.memtrace: not a memtrace trace"]
    assert lab.text().count("who holds the peak") == 2
    assert "Not read broken-9.memtrace" in lab.text()


def test_the_peak_of_the_sum_is_not_the_sum_of_the_peaks(lab):
    lives = [
        ("a", "GPU-1", 100, 0, 10),
        ("a", "GPU-1", 70, 20, 40),
        ("a", "GPU-2", 50, 30, 50),
        ("b", "GPU-3", 9, 0, 50),
    ]
    for rank, (host, gpu, size, start, stop) in enumerate(lives):
        facts = {"rank": rank, "job": "j", "gpus": [gpu], "start": 10**18 + start * 10**9}
        with TraceWriter(lab.folder, host, pid=rank + 1, **facts) as trace:
            trace.add("allocate", size=size, line=1, time=0)
            trace.add("free", size=size, line=1, time=(stop - start) * 10**9)
    job = job_of(lab)
    assert [(gpu["uuid"], gpu["peak_bytes"], gpu["shared"]) for gpu in job["gpus"]] == [
        ("GPU-1", 100, True),
        ("GPU-2", 50, False),
        ("GPU-3", 9, False),
    ]
    assert {host["host"]: host["peak_bytes"]["Cuda"] for host in job["hosts"]} == {"a": 120, "b": 9}
    assert [(side["rank"], side["peak_bytes"]) for side in job["spaces"]["Cuda"].values()] == [
        (3, 9),
        (2, 50),
        (0, 100),
    ]
    if importlib.util.find_spec("matplotlib"):
        lab.write("svg.fonttype: none", "matplotlibrc")
        lab.memtrace("plot", ".", "-o", "job.svg")
        assert "to 100 B (rank 0)" in (lab.folder / "job.svg").read_text()


@given(st.lists(st.lists(st.tuples(st.integers(0, 5), st.integers(-9, 9)), min_size=1), min_size=1))
def test_merging_in_windows_matches_one_sort(monkeypatch, series):
    monkeypatch.setattr(merging, "_MARK_EVERY", 2)
    monkeypatch.setattr(merging, "_MARKS_IN_A_WINDOW", 3)
    steps, everything = [], []
    with closing(merging.StepFile()) as file:
        for rows in series:
            gaps, changes = np.array(rows).T
            steps.append(file.add(np.cumsum(gaps), changes))
            everything += zip(np.cumsum(gaps), changes, strict=True)
        in_order = [change for _, change in sorted(everything, key=lambda row: row[0])]
        assert file.peak_of_sum(steps) == max(itertools.accumulate(in_order, initial=0))
