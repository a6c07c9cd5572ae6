"""How a worker that is not a fork of its loader gets its descriptors, surroundings and job."""

import os
import pickle
import socket
import sys

from feedline.model import shipping
from feedline.pools.process import hygiene, serve
from feedline.pools.process.serve import Endpoints
from feedline.shared.store import ranks

MOST_FDS = 253  # the kernel's limit for one message


def _read(fd: int) -> bytes:
    with open(f"/proc/self/fd/{fd}", "rb") as file:  # reopened, since workers share its offset
        os.close(fd)
        return file.read()


def surroundings() -> tuple[str, list[str], dict[str, str]]:
    return os.getcwd(), sys.path, dict(os.environ)


def adopt(directory: str, path: list[str], environment: dict[str, str]) -> None:
    """Takes over the training process's `surroundings`, as a fork would have."""
    os.chdir(directory)
    sys.path[:] = path
    for name in os.environ.keys() - environment.keys():
        del os.environ[name]
    os.environ.update(environment)
    hygiene.restrict_environment()
    ranks.is_helper = True


def receive_fds(link: socket.socket) -> list[int]:
    return socket.recv_fds(link, 1, MOST_FDS)[1]


def run_spawned(link: socket.socket) -> None:
    with link:
        fds = receive_fds(link)
    run(fds)


def run(fds: list[int]) -> None:
    """Serves as a worker. `fds` has the endpoints, the setup, the job, and then the job's own."""
    count = len(Endpoints._fields)
    setup_fd, job_fd, *shipped_fds = fds[count:]
    setup, modules, context = pickle.loads(_read(setup_fd))
    adopt(*context)
    shipping.import_all(modules)
    endpoints = Endpoints(*fds[:count])
    serve.serve(setup, endpoints, lambda: shipping.receive(_read(job_fd), shipped_fds))
