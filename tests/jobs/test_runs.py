"""Which ranks make one run under SLURM, whose variables differ between a launcher's hosts."""

import pytest
from lab import ON
from traces import TraceWriter

SCRIPT = {"SLURM_JOB_ID": "77", "SLURM_PROCID": "0", "SLURM_NTASKS": "4"}


def step(number, tasks=1):
    return {**SCRIPT, "SLURM_STEP_ID": str(number), "SLURM_NTASKS": str(tasks)}


def open_mpi(rank, launch):
    name = f"prterun-node-{launch}@1"
    ranks = {"OMPI_COMM_WORLD_RANK": str(rank), "OMPI_COMM_WORLD_SIZE": "2"}
    return {**ranks, "PMIX_RANK": str(rank), "PMIX_NAMESPACE": name}


def hydra(rank, launch):
    return {"PMI_RANK": str(rank), "PMI_SIZE": "2"}


def torchrun(rank, launch):
    meeting = {"MASTER_ADDR": "node", "MASTER_PORT": "29500", "TORCHELASTIC_RUN_ID": "none"}
    return {"RANK": str(rank), "WORLD_SIZE": "2", **meeting}


def pids_by_run(lab):
    return [[process["pid"] for process in job["processes"]] for job in lab.summary()["jobs"]]


@pytest.mark.parametrize(
    ("launcher", "local"),
    [(open_mpi, SCRIPT), (hydra, SCRIPT), (hydra, step(0)), (torchrun, SCRIPT)],
    ids=["Open MPI", "hydra", "hydra in srun's shell", "torchrun"],
)
def test_two_launches_on_two_hosts_are_two_runs(lab, launcher, local):
    lab.write("import os, numpy as np\nheld = np.empty(100, 'u1')\nprint(os.getpid())")
    expected = []
    for launch in (1, 2):
        places = [local, step(launch, tasks=launch)]
        order = (0, 1) if launch == 1 else (1, 0)
        pids = {
            rank: int(lab.python("job.py", env=ON | places[rank] | launcher(rank, launch)).stdout)
            for rank in order
        }
        expected.append([pids[0], pids[1]])
    assert pids_by_run(lab) == expected


@pytest.mark.parametrize(
    ("ranks", "runs"),
    [
        ("0=77/ns 1=77.0/ns 1=77.1/other 0=77/other", [[1, 2], [4, 3]]),
        ("0=77.0/ns 1=77.1/ns", [[1, 2]]),
        ("0=77 1=77.0 1=77.1 0=77", [[1, 2], [4, 3]]),
        ("0=77.4294967290 1=77.0", [[1, 2]]),
        ("0=77/4051 1=4051", [[1, 2]]),
        ("0=77 1=", [[1, 2]]),
        ("0=77.0 1=77.1 1=77.0 0=77.1", [[1, 3], [4, 2]]),
        ("0=77 0=78 1=77.0 1=78.0", [[1, 3], [2, 4]]),
        ("0=77/ns 1=78/ns", []),
        ("0=77.0 1=77.1", []),
        ("0=77/ns 1=77.0", []),
    ],
    ids=[
        "two mpiruns",
        "mpirun in srun's shell",
        "two of hydra",
        "hydra in salloc's shell",
        "Open MPI 4 over ssh",
        "hydra over ssh",
        "two sruns at once",
        "two batch jobs at once",
        "one name in two batch jobs",
        "two sruns that each lack a rank",
        "mpirun and srun that each lack a rank",
    ],
)
def test_stored_traces_are_grouped_by_what_their_jobs_share(lab, ranks, runs):
    for pid, entry in enumerate(ranks.split(), 1):
        rank, job = entry.split("=")
        notes = {"rank": rank, "size": 2, "leader": pid} | ({"job": job} if job else {})
        with TraceWriter(lab.folder, f"node{rank}", pid, start=10**18 + pid, **notes) as trace:
            trace.add("allocate", size=1, line=1)
    assert pids_by_run(lab) == runs
