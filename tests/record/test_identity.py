"""Which processes are ranks, and of which job."""

import pytest
from lab import ON

ONE_ARRAY = "import numpy as np; a = np.empty(1000, 'u1')"
BATCH = {"SLURM_JOB_ID": "77", "SLURM_PROCID": "0", "SLURM_NTASKS": "4"}
TORCHRUN = {"RANK": "5", "WORLD_SIZE": "8", "MASTER_ADDR": "node", "MASTER_PORT": "29500"}


@pytest.mark.parametrize(
    "variables",
    [
        BATCH,
        {**BATCH, "SLURM_STEP_ID": "4294967290"},  # salloc's shell
        {**BATCH, "SLURM_STEP_ID": "0", "SLURM_NTASKS": "1"},  # srun --pty bash
    ],
)
def test_a_batch_script_is_no_rank(lab, variables):
    job = lab.write("""
        import multiprocessing, numpy as np
        context = multiprocessing.get_context("fork")
        together = context.Barrier(3)
        def work(size):
            np.empty(size, "u1")
            together.wait()
        with context.Pool(3) as pool:
            pool.map(work, [1000, 2000, 3000], 1)
    """)
    lab.python(job, env={**ON, **variables})
    assert len(lab.files("*-Host.memspace_usage")) == 3
    summary = lab.summary()
    assert [process["rank"] for process in summary["processes"]] == [None] * 3
    assert [job["missing_ranks"] for job in summary["jobs"]] == [[]]


def test_dask_workers_in_a_batch_script_are_no_ranks(lab):
    pytest.importorskip("distributed")
    job = lab.write("""
        import distributed, memtrace, numpy as np
        with distributed.Client(n_workers=1, processes=False, dashboard_address=None) as client:
            client.register_plugin(plugin := memtrace.DaskPlugin(dir="workers"))
            client.submit(np.zeros, 1000).result()
            plugin.collect(client, ".")
    """)
    lab.python(job, env=BATCH)
    assert lab.process()["rank"] is None


@pytest.mark.parametrize(
    ("variables", "rank", "job"),
    [
        ({**TORCHRUN, "TORCHELASTIC_RUN_ID": "abc"}, 5, "abc"),
        ({**TORCHRUN, "TORCHELASTIC_RUN_ID": "none"}, 5, "node:29500"),
        ({**TORCHRUN, "TORCHELASTIC_RUN_ID": "abc", **BATCH, "SLURM_STEP_ID": "1"}, 5, "77/abc"),
        ({"RANK": "5"}, None, None),
        ({**BATCH, "SLURM_STEP_ID": "0"}, 0, "77.0"),
    ],
)
def test_ranks_of_torchrun_and_srun(lab, variables, rank, job):
    lab.python(lab.write(ONE_ARRAY), env={**ON, **variables})
    process = lab.process()
    assert (process["rank"], process["job"]) == (rank, job)


def test_torchruns_ranks_make_one_job(lab):
    pytest.importorskip("torch")
    torchrun = [
        "-m",
        "torch.distributed.run",
        "--nproc-per-node=2",
        "--standalone",
        "--local-addr=127.0.0.1",
    ]
    lab.python(*torchrun, lab.write(ONE_ARRAY), env=ON)
    ranks = [process for process in lab.summary()["processes"] if process["rank"] is not None]
    assert sorted(process["rank"] for process in ranks) == [0, 1]
    assert len({process["job"] for process in ranks} - {None}) == 1
    assert not any(job["missing_ranks"] for job in lab.summary()["jobs"])
