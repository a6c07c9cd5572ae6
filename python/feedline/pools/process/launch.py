"""The three ways to start a worker process."""

import contextlib
import functools
import os
import pickle
import socket
from collections.abc import Callable, Iterator
from typing import IO

from feedline import _core
from feedline.base import gate, reports
from feedline.model import Job, shipping
from feedline.pools.process import hygiene, processes, serve, shipped
from feedline.pools.process.fork_server import ForkServer
from feedline.pools.process.serve import Endpoints, Setup
from feedline.pools.protocol import BOOT_SECONDS

Start = Callable[[Setup, Endpoints, socket.socket], processes.Process]

# The same message also carries the endpoints, the setup's file and the job's file.
_MOST_SHIPPED_FDS = shipped.MOST_FDS - len(Endpoints._fields) - 2


class Launcher:
    """Starts one loader's worker processes. Its fork server lives as long as it does."""

    def __init__(self) -> None:
        self._server: ForkServer | None = None
        self.cut_connections = False  # whether the newest workers lost any TCP connection

    @contextlib.contextmanager
    def starting(self, job: Job) -> Iterator[Start]:
        """Does once what all the workers that are about to start have in common."""
        if job.options.start_method == "fork":
            with gate.closed(for_fork=True):
                if not job.iterable and (job.policy.reseeds_copies or job.options.seed is not None):
                    # Found once here, and not in each worker, whose pages the search would copy.
                    _ = job.generators
                several = job.options.num_workers > 1
                note = functools.partial(hygiene.Inheritance, list(job.user_code.values()), several)
                inheritance = _core.uninterrupted(note)  # a Ctrl-C could close a user's socket
                self.cut_connections = bool(inheritance.descriptors.connections)
                yield lambda setup, fds, _: processes.fork(
                    inheritance, lambda: serve.serve(setup, fds, lambda: _inherit(job))
                )
            return
        shipment = shipping.ship(job)
        if len(shipment.fds) > _MOST_SHIPPED_FDS:
            raise reports.too_many_shared_objects(len(shipment.fds), _MOST_SHIPPED_FDS)
        modules = sorted(shipment.modules)
        spawns = job.options.start_method == "spawn"
        server = None if spawns else self._ready_server(modules, job)
        with _memory_file(shipment.data) as job_file:

            def start(setup: Setup, fds: Endpoints, owner_end: socket.socket) -> processes.Process:
                details = pickle.dumps((setup, modules, shipped.surroundings()))
                with _memory_file(details) as setup_file:
                    sent = [*fds, setup_file.fileno(), job_file.fileno(), *shipment.fds]
                    if server:
                        return server.fork(sent)
                    socket.send_fds(owner_end, [b"."], sent)
                    with socket.socket(fileno=os.dup(fds.socket)) as worker_end:
                        return processes.spawn(shipped.run_spawned, worker_end)

            yield start

    def _ready_server(self, modules: list[str], job: Job) -> ForkServer:
        if self._server is None or not self._server.alive():
            self._server = _core.uninterrupted(ForkServer)
        timeout = job.options.timeout
        self._server.preload(modules, timeout + BOOT_SECONDS if timeout else None)
        return self._server


def _inherit(job: Job) -> Job:
    job.framework.enter_process()
    return job


@contextlib.contextmanager
def _memory_file(data: bytes) -> Iterator[IO[bytes]]:
    with open(_core.memory_file("paddle_ext-job"), "wb") as file:
        file.write(data)
        file.flush()
        yield file
