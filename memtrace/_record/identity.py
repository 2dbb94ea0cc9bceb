"""Which process this is, and which run and job it is part of. Never imports or calls MPI."""

from __future__ import annotations

import os
import sys

RUN_VARIABLE = "MEMTRACE_RUN_ID"
LEADER_VARIABLE = "MEMTRACE_LEADER"

# MPI's own variables come first: under mpirun in a SLURM batch, SLURM's describe the batch.
_LAUNCHERS = (
    ("OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE"),
    ("PMI_RANK", "PMI_SIZE"),
    ("PMIX_RANK", "SLURM_NTASKS"),
    ("SLURM_PROCID", "SLURM_NTASKS"),
)
_JOB_VARIABLES = ("PMIX_NAMESPACE", "OMPI_MCA_ess_base_jobid", "PMI_KVSNAME", "PMI_JOBID")

_blocks = 0


class Identity:
    def __init__(self, run: str, **more: object) -> None:
        self.run = run
        self.rank, self.size = _rank_and_size()
        self.job = _job()
        self.leader = os.getpid()  # the first traced process of this run, or of this rank
        self.is_block = "block" in more
        self._more = more

    def is_among(self, ranks: list[range]) -> bool:
        return self.rank is None or any(self.rank in span for span in ranks)

    def speaks(self, ranks: list[range]) -> bool:
        """Whether this process is the one of its job that prints the lines at exit."""
        return self.leader == os.getpid() and speaks_for_job(self.rank, ranks)

    def notes(self) -> list[tuple[str, object]]:
        facts = {
            "run": self.run,
            "leader": self.leader,
            "rank": self.rank,
            "size": self.size,
            "job": self.job,
            **self._more,
        }
        return [
            *((key, value) for key, value in facts.items() if value is not None),
            *(("argument", argument[:1000]) for argument in sys.orig_argv[:200]),
            *(("alias", f"In[{number}] {file}") for file, number in _cells().items()),
            ("library", os.path.dirname(os.__file__)),
            ("library", os.path.join(sys.prefix, "bin")),
            ("library", os.path.dirname(os.path.dirname(__file__))),
        ]


def speaks_for_job(rank: int | None, ranks: list[range]) -> bool:
    return rank in (None, min(span.start for span in ranks))


def new_run() -> str:
    return os.urandom(8).hex()


def of_process() -> Identity:
    """Joins the run of the process that started this one, or begins one for children to join."""
    identity = Identity(os.environ.setdefault(RUN_VARIABLE, new_run()))
    place = f"{identity.job}/{identity.rank}"
    leaders_place, _, leader = os.environ.get(LEADER_VARIABLE, "").rpartition("/")
    if leaders_place == place and leader.isdecimal():
        identity.leader = int(leader)
    os.environ[LEADER_VARIABLE] = f"{place}/{identity.leader}"
    return identity


def of_worker(run: str, name: str) -> Identity:
    return Identity(run, worker=name)


def of_block() -> Identity:
    """Each traced block is a run of its own, but the nth blocks of a job's ranks go together.

    Its id begins with that of the run around it, whose launcher thereby finds it after a kill.
    """
    global _blocks
    _blocks += 1
    return Identity(f"{os.environ.get(RUN_VARIABLE, '')}/{new_run()}", block=_blocks)


def _cells() -> dict[str, int]:
    """Under IPython: the numbers of the cells, by the file names that their code has."""
    shell = getattr(sys.modules.get("IPython"), "get_ipython", lambda: None)()
    return getattr(getattr(shell, "compile", None), "_filename_map", {})


def _number(variable: str) -> int | None:
    text = os.environ.get(variable, "")
    return int(text) if text.isdecimal() else None


def _rank_and_size() -> tuple[int | None, int | None]:
    for rank, size in _LAUNCHERS:
        if _number(rank) is not None:
            return _number(rank), _number(size)
    return None, None


def _job() -> str | None:
    slurm = ".".join(filter(None, map(os.environ.get, ("SLURM_JOB_ID", "SLURM_STEP_ID"))))
    mpi = next(filter(None, map(os.environ.get, _JOB_VARIABLES)), "")
    return "/".join(filter(None, (slurm, mpi))) or None
