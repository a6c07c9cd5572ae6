"""Runs programs of their own, for what only shows from outside."""

import contextlib
import functools
import json
import os
import signal
import socket
import subprocess
import sys
import tempfile
import textwrap
from pathlib import Path

import pytest

TESTS = Path(__file__).parents[1]
ROOT = TESTS.parent
PRELUDE = """\
import os, signal, sys, time
import numpy as np
import paddle
from paddle_ext.io import *
"""


def environment(**extra):
    path = os.pathsep.join(filter(None, [str(TESTS), os.environ.get("PYTHONPATH")]))
    return os.environ | {"PYTHONPATH": path, "PYTHONWARNINGS": "ignore:No ccache"} | extra


@contextlib.contextmanager
def started(*arguments, prefix=(), cwd=None, **variables):
    with subprocess.Popen(
        [*prefix, sys.executable, *map(str, arguments)],
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        encoding="utf-8",
        cwd=cwd,
        env=environment(**variables),
        start_new_session=True,
        # A test runner in the background of a shell passes on an ignored SIGINT.
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    ) as process:
        try:
            yield process
        finally:
            if process.poll() is None:
                os.killpg(process.pid, signal.SIGKILL)


def python(*arguments, expect=0, **options):
    with started(*arguments, **options) as process:
        out, err = process.communicate(timeout=110)
    assert expect is None or process.returncode == expect, f"{out}\n{err}"
    return subprocess.CompletedProcess(arguments, process.returncode, out, err)


def program(source):
    return "-c", PRELUDE + textwrap.dedent(source)


def run(source, expect=0, **options):
    if options:
        return python(*program(source), expect=expect, **options)
    return run_warm(program(source)[1], "<string>", ["-c"], expect)


@functools.cache
def warm_server(plugins):
    """See warm.py. It ends when this process does. Paddle loads devices' plug-ins on import."""
    near, far = socket.socketpair(type=socket.SOCK_SEQPACKET)
    with far:
        command = [sys.executable, "-m", "support.warm", str(far.fileno())]
        process = subprocess.Popen(
            command,
            pass_fds=[far.fileno()],
            stdin=subprocess.DEVNULL,
            env=environment(**({"CUSTOM_DEVICE_ROOT": plugins} if plugins else {})),
        )
    near.settimeout(110)
    near.recv(20)  # its imports start processes, which a test would take for its own leftovers
    return near, process


def run_warm(source, file, argv, expect, plugins=""):
    link, _ = warm_server(plugins)
    with tempfile.TemporaryFile("a+") as out, tempfile.TemporaryFile("a+") as err:
        request = json.dumps([source, file, argv]).encode()
        socket.send_fds(link, [request], [out.fileno(), err.fileno()])
        pid = int(link.recv(20))
        try:
            code = int(link.recv(20))
        except BaseException:
            os.killpg(pid, signal.SIGKILL)
            link.recv(20)
            raise
        stdout, stderr = (os.pread(each.fileno(), 1 << 24, 0).decode() for each in (out, err))
    assert expect is None or code == expect, f"{stdout}\n{stderr}"
    return subprocess.CompletedProcess(argv, code, stdout, stderr)


@functools.cache
def _can_mount():
    probe = ["unshare", "-rm", "mount", "-t", "tmpfs", "none", "/dev/shm"]
    return subprocess.run(probe, capture_output=True).returncode == 0


def small_shm(size):
    """A command prefix under which /dev/shm is a tmpfs of its own."""
    if not _can_mount():
        pytest.skip("needs unshare -rm, to mount a small tmpfs")
    script = f'mount -t tmpfs -o size={size} none /dev/shm && exec "$@"'
    return "unshare", "-rm", "sh", "-c", script, "sh"
