"""Cures what a worker process would otherwise inherit: signals, thread pools, offsets, devices."""

import contextlib
import ctypes
import functools
import os
import signal
import sys
from collections.abc import Iterable
from typing import Any

import threadpoolctl

from feedline import _core
from feedline.base import affinity
from feedline.pools.process.descriptors import Descriptors

_WORKER_ENVIRONMENT = {
    **{
        f"{kind}_VISIBLE_DEVICES": "" for kind in ("CUDA", "HIP", "ROCR", "XPU", "MLU", "ASCEND_RT")
    },
    "JAX_PLATFORMS": "cpu",
    **{f"{kind}_NUM_THREADS": "1" for kind in ("OMP", "MKL", "OPENBLAS")},
    "OPENCV_FOR_THREADS_NUM": "1",
}

# The parent decides what Ctrl-C means. Outside the terminal's process group, the other two would
# stop a worker whose subprocess (ffmpeg, say) touches the terminal.
_IGNORED_SIGNALS = (signal.SIGINT, signal.SIGTTIN, signal.SIGTTOU)
# Schedulers send these to a whole job. If the parent handles one, it must not kill a worker.
_JOB_SIGNALS = (signal.SIGHUP, signal.SIGUSR1, signal.SIGUSR2)
# A worker inherits no timer, so these come only when its own code has set one, and wants them.
_TIMER_SIGNALS = {signal.SIGALRM, signal.SIGVTALRM, signal.SIGPROF}
_RESET_SIGNALS = sorted(map(int, signal.valid_signals() - _TIMER_SIGNALS))

_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD = -1, -3


def become_worker(parent: int, handled: Iterable[int] = ()) -> None:
    """Ties a new process to its parent, and sets up its signals, which were blocked until now."""
    os.setpgid(0, 0)  # so that whatever it starts can be killed with it
    _core.die_with_parent(parent)
    signal.set_wakeup_fd(-1)
    for number in handled:
        signal.signal(number, signal.SIG_IGN if number in _JOB_SIGNALS else signal.SIG_DFL)
    for number in (signal.SIGTERM, signal.SIGCHLD):  # these may have handlers from C
        signal.signal(number, signal.SIG_DFL)
    for number in _IGNORED_SIGNALS:
        signal.signal(number, signal.SIG_IGN)
    _core.outlive_termination(None)
    _core.unblock_all_signals()


def restrict_environment() -> None:
    os.environ.update(_WORKER_ENVIRONMENT)
    for name in affinity.BINDING_VARIABLES:
        os.environ.pop(name, None)


def keep_freed_memory() -> None:
    """glibc would unmap each large sample, and the next would fault its pages in again."""
    libc = ctypes.CDLL(None)
    libc.mallopt(_M_MMAP_THRESHOLD, 32 << 20)
    libc.mallopt(_M_TRIM_THRESHOLD, 256 << 20)


def give_back_freed_memory() -> None:
    ctypes.CDLL(None).malloc_trim(0)


def limit_thread_pools(libraries: list[Any]) -> None:
    for library in libraries:
        functions = ctypes.CDLL(library.filepath, os.RTLD_NOLOAD)
        if library.prefix == "libgomp":
            # The parent's team of threads is gone, and any region that used it would hang.
            functions.omp_set_max_active_levels(0)
        if library.internal_api == "openblas" and hasattr(functions, "blas_cpu_number"):
            # Its setter would first start a full team of spinning threads.
            ctypes.c_int.in_dll(functions, "blas_cpu_number").value = 1
        else:
            library.set_num_threads(1)
    if opencv := sys.modules.get("cv2"):
        with contextlib.suppress(AttributeError):  # half imported
            opencv.setNumThreads(0)


@functools.lru_cache(maxsize=1)
def _libraries(_changes: int) -> list[Any]:
    """Those with thread pools. The search is slow, so it is redone only when `_changes` moves."""
    return list(threadpoolctl.ThreadpoolController().lib_controllers)


def thread_pools() -> list[Any]:
    """The loaded libraries that limit_thread_pools has work to do on."""
    return [
        library
        for library in _libraries(_core.library_changes())
        if library.prefix == "libgomp" or (library.get_num_threads() or 1) > 1
    ]


class Inheritance:
    """What a forked worker must undo. It is noted just before the fork, and undone in the child."""

    def __init__(self, user_code: list[Any], several_workers: bool) -> None:
        self._thread_pools = thread_pools()
        self.handled_signals = [n for n in _RESET_SIGNALS if callable(signal.getsignal(n))]
        self._cpus = affinity.unpinned_cpus()
        self.descriptors = Descriptors(user_code, several_workers)

    def cure(self) -> None:
        """In the child."""
        affinity.openmp_cpus()  # Intel's OpenMP pins again when first asked, so ask before we unpin
        affinity.run_on(self._cpus)
        restrict_environment()
        limit_thread_pools(self._thread_pools)
        self.descriptors.separate()
