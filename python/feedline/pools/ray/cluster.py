"""This process's connection to Ray.

The program may have made it, and may end it at any time. If we make it, the program's handler for
SIGTERM and its exception hook stay as they were.
"""

import contextlib
import copy
import ctypes
import functools
import importlib
import logging
import os
import queue
import signal
import socket
import sys
import threading
from collections.abc import Callable, Iterator, Mapping
from concurrent import futures
from typing import Any

from feedline.base import lifetime, reports
from feedline.pools.ray import greeter

_KNOCK_SECONDS = 5
CONNECT_SECONDS = 60
_CODE = ("working_dir", "py_modules", "excludes")
# A Ray that we start would keep an idle process for each core, of a kind that we cannot use.
_WHILE_CONNECTING = {"RAY_enable_worker_prestart": "0", "RAY_prestart_worker_first_driver": "0"}
_SIGACTION_BYTES = 256  # more than the C structure takes

_connecting = threading.Lock()
_current: "Cluster | None" = None
_inherited = False  # whether this process is a fork of one that was connected


class Cluster:
    """One connection, from ray.init to ray.shutdown. No call may reach Ray once it has ended."""

    def __init__(self, ray: Any, is_ours: bool, code: dict[str, Any]) -> None:
        self.ray = ray
        self.code = code  # the part of a runtime environment that we have given to ray.init
        self.is_ours = is_ours  # whether it is a Ray on this machine that we have started
        self._process, self._session = lifetime.process, self._session_now()
        ray.cloudpickle.register_pickle_by_value(greeter)
        self.actor_class = ray.remote(greeter.DataLoaderActor)
        _chores()  # now, because Python may refuse a new thread at exit, when actors are ended

    def _session_now(self) -> object:
        context = self.ray.get_runtime_context()
        return context.get_node_id(), context.get_job_id()

    @property
    def connected(self) -> bool:
        """Any other call would have Ray start anew, or hang in a forked child."""
        usable = self._process is lifetime.process and self.ray.is_initialized()
        return bool(usable and self._session_now() == self._session)


def connect(runtime_env: Mapping[str, Any]) -> Cluster:
    """Ray uploads local folders only as it connects, so we pass on those of `runtime_env`."""
    global _current
    if _inherited:
        raise reports.ray_inherited()
    with _connecting:
        if _current is None or not _current.connected:
            _current = _connect({name: runtime_env[name] for name in _CODE if name in runtime_env})
        return _current


def _connect(code: dict[str, Any]) -> Cluster:
    hook = sys.excepthook
    try:
        ray = importlib.import_module("ray")
    except ModuleNotFoundError as error:
        raise reports.ray_missing() if error.name == "ray" else error from None
    finally:
        sys.excepthook = hook
    if ray.is_initialized():
        return Cluster(ray, is_ours=False, code={})
    address = os.environ.get("RAY_ADDRESS") or "local"
    try:
        _knock(address)
        in_background(functools.partial(_init, ray, address, code)).result(CONNECT_SECONDS)
    except Exception as error:
        raise reports.no_cluster(address, error) from None
    return Cluster(ray, is_ours=address == "local", code=code)


def _knock(address: str) -> None:
    """Ray itself would go on trying for many minutes."""
    host, _, port = address.rpartition("://")[2].rpartition(":")
    if port.isdecimal():
        socket.create_connection((host.strip("[]"), int(port)), _KNOCK_SECONDS).close()


def _init(ray: Any, address: str, code: dict[str, Any]) -> None:
    """Off the main thread, Ray sets no Python handler for SIGTERM."""
    if not ray.is_initialized():  # an attempt that the caller has stopped waiting for may succeed
        with _while_connecting():
            local = {"include_dashboard": False} if address == "local" else {}
            ray.init(address, runtime_env=copy.deepcopy(code) or None, **local)


@contextlib.contextmanager
def _while_connecting() -> Iterator[None]:
    def is_news(record: logging.LogRecord) -> bool:
        return "SIGTERM handler is not set" not in record.getMessage()

    with contextlib.ExitStack() as undo:
        # Ray's native handler would abort a program that handles SIGTERM, before it has saved.
        libc, action = ctypes.CDLL(None), ctypes.create_string_buffer(_SIGACTION_BYTES)
        libc.sigaction(signal.SIGTERM, None, action)
        undo.callback(libc.sigaction, signal.SIGTERM, action, None)
        for name in _WHILE_CONNECTING.keys() - os.environ.keys():
            os.environ[name] = _WHILE_CONNECTING[name]
            undo.callback(os.environ.pop, name, None)
        logger = logging.getLogger("ray._private.worker")
        logger.addFilter(is_news)
        undo.callback(logger.removeFilter, is_news)
        yield


def in_background(chore: Callable[[], object]) -> futures.Future[object]:
    """For calls that wait for Ray. A finalizer cannot make them: it may run on Ray's own thread."""
    done = futures.Future[object]()
    _chores().put((chore, done))
    return done


@functools.cache
def _chores() -> queue.SimpleQueue[Any]:
    """Their thread never ends, because the processes that ray.init starts would end with it."""
    chores = queue.SimpleQueue[Any]()

    def do(chore: Callable[[], object], done: futures.Future[object]) -> None:
        try:
            done.set_result(chore())
        except Exception as error:
            done.set_exception(error)

    def work() -> None:
        while True:
            do(*chores.get())

    threading.Thread(target=work, name="DataLoader Ray", daemon=True).start()
    return chores


def _note_fork() -> None:
    global _inherited
    is_initialized = getattr(sys.modules.get("ray"), "is_initialized", bool)
    _inherited = _inherited or is_initialized()


os.register_at_fork(after_in_child=_note_fork)
