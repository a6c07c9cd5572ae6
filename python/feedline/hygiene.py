"""Cures what a worker process would otherwise inherit: signals, thread pools, offsets, devices."""

import contextlib
import ctypes
import fcntl
import gc
import io
import os
import signal
import stat
import sys
from dataclasses import dataclass
from typing import Any

import threadpoolctl

from . import _core, holdings

_WORKER_ENVIRONMENT = {
    **{
        f"{kind}_VISIBLE_DEVICES": "" for kind in ("CUDA", "HIP", "ROCR", "XPU", "MLU", "ASCEND_RT")
    },
    "JAX_PLATFORMS": "cpu",
    **{f"{kind}_NUM_THREADS": "1" for kind in ("OMP", "MKL", "OPENBLAS")},
    "OPENCV_FOR_THREADS_NUM": "1",
}

ALL_SIGNALS = frozenset(map(int, signal.valid_signals()))
# The parent decides what Ctrl-C means. Outside the terminal's process group, the other two would
# stop a worker whose subprocess (ffmpeg, say) touches the terminal.
_IGNORED_SIGNALS = (signal.SIGINT, signal.SIGTTIN, signal.SIGTTOU)
# Schedulers send these to a whole job. If the parent handles one, it must not kill a worker.
_JOB_SIGNALS = (signal.SIGHUP, signal.SIGUSR1, signal.SIGUSR2)

_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD = -1, -3
_MOST_OBJECTS_FOR_FILES = 2_000


def become_worker(parent: int) -> None:
    """The first thing that a new process does. Its signals are blocked until now."""
    os.setpgid(0, 0)  # so that whatever it starts can be killed with it
    _core.die_with_parent(parent)
    signal.set_wakeup_fd(-1)
    for number in ALL_SIGNALS:
        if callable(signal.getsignal(number)):
            signal.signal(number, signal.SIG_IGN if number in _JOB_SIGNALS else signal.SIG_DFL)
    for number in (signal.SIGTERM, signal.SIGCHLD):  # these may have handlers from C
        signal.signal(number, signal.SIG_DFL)
    for number in _IGNORED_SIGNALS:
        signal.signal(number, signal.SIG_IGN)
    signal.pthread_sigmask(signal.SIG_SETMASK, ())
    restrict_environment()


def restrict_environment() -> None:
    os.environ.update(_WORKER_ENVIRONMENT)


def keep_freed_memory() -> None:
    """glibc would unmap each large sample, and the next would fault its pages in again."""
    libc = ctypes.CDLL(None)
    libc.mallopt(_M_MMAP_THRESHOLD, 32 << 20)
    libc.mallopt(_M_TRIM_THRESHOLD, 256 << 20)


def limit_thread_pools(libraries: list[Any]) -> None:
    for library in libraries:
        if library.prefix == "libgomp":
            # The parent's team of threads is gone, and any region that used it would hang.
            library.dynlib.omp_set_max_active_levels(0)
        if library.internal_api == "openblas" and hasattr(library.dynlib, "blas_cpu_number"):
            # Its setter would first start a full team of spinning threads.
            ctypes.c_int.in_dll(library.dynlib, "blas_cpu_number").value = 1
        else:
            library.set_num_threads(1)
    if opencv := sys.modules.get("cv2"):
        with contextlib.suppress(AttributeError):  # half imported
            opencv.setNumThreads(0)


def thread_pools() -> list[Any]:
    """The loaded libraries that limit_thread_pools has work to do on."""
    return [
        library
        for library in threadpoolctl.ThreadpoolController().lib_controllers
        if library.prefix == "libgomp" or (library.get_num_threads() or 1) > 1
    ]


@dataclass
class _OpenFile:
    fd: int
    flags: int
    offset: int
    inode: int


def _readable_files() -> list[_OpenFile]:
    files = []
    for fd in map(int, os.listdir("/proc/self/fd")):
        with contextlib.suppress(OSError):  # closed since the listing
            facts, flags = os.fstat(fd), fcntl.fcntl(fd, fcntl.F_GETFL)
            if stat.S_ISREG(facts.st_mode) and flags & os.O_ACCMODE != os.O_WRONLY:
                files.append(_OpenFile(fd, flags, os.lseek(fd, 0, os.SEEK_CUR), facts.st_ino))
    return files


def _reopen(file: _OpenFile) -> None:
    with contextlib.suppress(OSError):
        if os.fstat(file.fd).st_ino != file.inode:
            return
        fresh = os.open(f"/proc/self/fd/{file.fd}", file.flags & ~(os.O_TMPFILE | os.O_NOFOLLOW))
        try:
            os.lseek(fresh, file.offset, os.SEEK_SET)
            os.dup2(fresh, file.fd, inheritable=os.get_inheritable(file.fd))
        finally:
            os.close(fresh)


def _held_for_reading(user_code: dict[str, Any]) -> dict[int, int]:
    """The files with data in them that user code holds, each with the flags to add."""
    fds = {}
    for _, file in holdings.find(user_code, (io.IOBase,), _MOST_OBJECTS_FOR_FILES):
        with contextlib.suppress(OSError, ValueError):
            if os.fstat(file.fileno()).st_size:
                # Text may be a log, whose writers must not overwrite each other.
                fds[file.fileno()] = os.O_APPEND if isinstance(file, io.TextIOBase) else 0
    return fds


class Inheritance:
    """Made just before forking, when the parent cannot yet have moved an offset."""

    def __init__(self, user_code: dict[str, Any]) -> None:
        self._thread_pools = thread_pools()
        self._files = []
        held = None
        for file in _readable_files():
            # Writers that share an offset take turns; with their own they would overwrite.
            if file.flags & os.O_ACCMODE == os.O_RDWR and not file.flags & os.O_APPEND:
                if file.fd <= 2 or "paddle_ext-" in _name(file.fd):
                    continue
                held = _held_for_reading(user_code) if held is None else held
                if file.fd not in held:
                    continue
                file.flags |= held[file.fd]
            self._files.append(file)

    def cure(self) -> None:
        """In the child."""
        gc.freeze()  # the parent's garbage has finalizers too
        limit_thread_pools(self._thread_pools)
        for file in self._files:
            _reopen(file)


def _name(fd: int) -> str:
    try:
        return os.readlink(f"/proc/self/fd/{fd}")
    except OSError:
        return ""
