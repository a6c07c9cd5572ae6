"""Real ways for a worker to fail."""

import ctypes
import mmap
import os
import signal
import sys
import tempfile


def exception():
    raise ValueError("bad sample")


def exit_softly():
    sys.exit(3)


def exit_hard():
    os._exit(4)


def segfault():
    ctypes.string_at(0)


def abort():
    os.abort()


def overflow_stack():
    from operator import methodcaller

    chain = iter(())
    for _ in range(2_000_000):
        chain = map(methodcaller("copy"), chain)
    next(chain)  # recursion in C, which Python's limit does not count


def truncated_mapping():
    with tempfile.NamedTemporaryFile(prefix="truncated-") as file:
        file.truncate(1 << 20)
        mapping = mmap.mmap(file.fileno(), 1 << 20)
        file.truncate(0)
    return mapping


def bus_error():
    truncated_mapping()[8192]


def sigkill():
    os.kill(os.getpid(), signal.SIGKILL)


def hang():
    """In C, with the GIL held, through any signal."""
    libc = ctypes.PyDLL(None)
    mutex = ctypes.create_string_buffer(64)
    libc.pthread_mutex_lock(mutex)
    libc.pthread_mutex_lock(mutex)


def once(marker):
    """True for the first caller in any process."""
    try:
        os.close(os.open(marker, os.O_CREAT | os.O_EXCL))
    except FileExistsError:
        return False
    return True
