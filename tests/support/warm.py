"""Has imported Paddle, and forks a process for each program that a test runs.

That import takes longer than most programs. The child is its own session, and exits as Python does.
"""

import json
import os
import signal
import socket
import sys
import types

import paddle_ext.io  # noqa: F401


def serve(link):
    """Returns only in a child, with its request."""
    while True:
        request, outputs, _, _ = socket.recv_fds(link, 1 << 16, 2)
        if not request:
            os._exit(0)
        if (pid := os.fork()) == 0:
            os.setsid()
            for standard, fd in enumerate(outputs, 1):
                os.dup2(fd, standard)
        for fd in outputs:
            os.close(fd)
        if pid == 0:
            return json.loads(request)
        link.send(b"%d" % pid)
        link.send(b"%d" % os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1]))


with socket.socket(fileno=int(sys.argv[1])) as link:
    link.send(b"ready")
    source, file, sys.argv = serve(link)
signal.signal(signal.SIGINT, signal.default_int_handler)
this, main = sys.modules["__main__"], types.ModuleType("__main__")
sys.modules["__main__"] = main
try:
    exec(compile(source, file, "exec"), vars(main))
except Exception as error:
    sys.excepthook(type(error), error.with_traceback(error.__traceback__.tb_next), None)
    sys.exit(1)
