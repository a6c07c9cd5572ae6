"""What this process has that a loader could leak."""

import contextlib
import gc
import os
import threading
import time
from dataclasses import dataclass
from pathlib import Path

import psutil


def workers():
    """multiprocessing keeps one resource tracker for the whole program."""
    found = set()
    for child in psutil.Process().children(recursive=True):
        with contextlib.suppress(psutil.NoSuchProcess):
            if child.status() == "zombie" or "resource_tracker" not in " ".join(child.cmdline()):
                found.add(child.pid)
    return found


def descriptors():
    found = set()
    for fd in os.listdir("/proc/self/fd"):
        with contextlib.suppress(FileNotFoundError):
            found.add((fd, os.readlink(f"/proc/self/fd/{fd}")))
    return found


def mappings():
    lines = Path("/proc/self/maps").read_text().splitlines()
    return {line for line in lines if "paddle_ext-" in line}


def wait_until(condition, seconds=10):
    deadline = time.monotonic() + seconds
    while not (holds := condition()) and time.monotonic() < deadline:
        time.sleep(0.01)
    return holds


def is_running(pid):
    with contextlib.suppress(psutil.NoSuchProcess):
        return psutil.Process(pid).status() != "zombie"
    return False


@dataclass
class Resources:
    processes: set
    threads: set
    descriptors: set
    mappings: set

    @classmethod
    def now(cls):
        return cls(workers(), set(threading.enumerate()), descriptors(), mappings())

    def gained(self):
        now = vars(self.now())
        return {name: now[name] - old for name, old in vars(self).items() if now[name] - old}

    def assert_restored(self):
        if self.gained():
            gc.collect()  # a caught exception's traceback is a cycle
            assert wait_until(lambda: not self.gained(), 3), self.gained()
