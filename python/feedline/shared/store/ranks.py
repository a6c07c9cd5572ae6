"""Finds the circle of this job's ranks on this machine, from what their launcher has told them.

It sends no message, so ranks need not make the same loaders, nor be alive at the same time.
"""

import functools
import os
import sys
from pathlib import Path
from typing import NamedTuple

from feedline.shared.store.circle import Circle, parent_of


class _Launcher(NamedTuple):
    """The environment variables by which one kind of launcher numbers the ranks."""

    rank: str
    size: str


_FRAMEWORK_SIZE = "PADDLE_TRAINERS_NUM"
# One may start another, so the innermost comes first. The last is for ranks that were spawned, or
# started by hand: a script may also derive these variables from MPI's or Slurm's.
_LAUNCHERS = (
    _Launcher("PADDLE_GLOBAL_RANK", "PADDLE_GLOBAL_SIZE"),
    _Launcher("OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE"),
    _Launcher("PMI_RANK", "PMI_SIZE"),
    _Launcher("SLURM_PROCID", "SLURM_NTASKS"),
    _Launcher("PADDLE_TRAINER_ID", _FRAMEWORK_SIZE),
)
# These are the same in all ranks of a job, and may differ between the jobs of one parent.
_JOB_VARIABLES = (
    "PADDLE_TRAINER_ENDPOINTS", "PADDLE_MASTER", "PADDLE_JOB_ID", "PMIX_NAMESPACE",
    "OMPI_MCA_ess_base_jobid", "SLURM_JOB_ID", "SLURM_STEP_ID",
)  # fmt: skip

# In a worker or a fork server, which has its rank's environment but is not that rank.
is_helper = False


def circle() -> Circle | None:
    """None unless this process is one of several ranks."""
    for launcher in () if is_helper else _LAUNCHERS:
        rank, size = (os.environ.get(name, "") for name in launcher)
        numbered = rank.isdecimal() and size.isdecimal() and int(size) > 1
        if numbered and os.environ.get(_FRAMEWORK_SIZE, size) == size:
            job = size, *map(os.environ.get, _JOB_VARIABLES), *sys.argv[:1]
            return _circle(launcher, rank, size, ascii(job))
    return None


@functools.cache
def _circle(launcher: _Launcher, rank: str, size: str, job: str) -> Circle:
    """Its root is the launcher: the nearest ancestor that was not itself started as this rank."""
    marks = {f"{launcher.rank}={rank}".encode(), f"{launcher.size}={size}".encode()}
    root = os.getppid()
    try:
        while marks <= set(Path(f"/proc/{root}/environ").read_bytes().split(b"\0")):
            root = parent_of(root)
    except OSError:  # it is another user's, as Slurm's daemon is
        pass
    return Circle(job, root, (int(rank), os.getpid()))
