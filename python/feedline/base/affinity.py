"""Undoes OpenMP's pinning of the main thread, which every worker would otherwise inherit."""

import contextlib
import ctypes
import os

import threadpoolctl

BINDING_VARIABLES = ("OMP_PROC_BIND", "OMP_PLACES", "GOMP_CPU_AFFINITY", "KMP_AFFINITY")


def openmp_cpus() -> set[int]:
    """The CPUs of all of OpenMP's places, if it has been told to bind threads to them."""
    cpus: set[int] = set()
    if not any(map(os.environ.get, BINDING_VARIABLES)):
        return cpus
    for library in threadpoolctl.ThreadpoolController().select(user_api="openmp").lib_controllers:
        openmp = ctypes.CDLL(library.filepath, os.RTLD_NOLOAD)
        for place in range(openmp.omp_get_num_places()):
            numbers = (ctypes.c_int * openmp.omp_get_place_num_procs(place))()
            openmp.omp_get_place_proc_ids(place, numbers)
            cpus.update(numbers)
    return cpus


def unpinned_cpus() -> set[int]:
    """The CPUs that this thread had before OpenMP bound it to one of its places."""
    cpus = os.sched_getaffinity(0) | openmp_cpus()
    places_are_listed = "GOMP_CPU_AFFINITY" in os.environ or "{" in os.environ.get("OMP_PLACES", "")
    if len(cpus) == 1 and places_are_listed:
        # The list may name just that core. The program that started us knows what else we had.
        with contextlib.suppress(OSError):
            cpus |= os.sched_getaffinity(os.getppid())
    return cpus


def run_on(cpus: set[int]) -> None:
    """Sets the CPUs of the calling thread, and of the threads that it starts later."""
    if cpus != os.sched_getaffinity(0):
        with contextlib.suppress(OSError):  # a control group has taken them away since
            os.sched_setaffinity(0, cpus)
