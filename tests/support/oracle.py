"""Asks stock Paddle in a process of its own, because it leaks workers and now and then hangs."""

import os
import pickle
import select
import signal
import tempfile
import traceback

PATIENCE_SECONDS = 20
ATTEMPTS = 4


def from_stock(compute):
    for _ in range(ATTEMPTS):
        near, far = os.pipe()
        with tempfile.TemporaryFile() as answer:
            if (pid := os.fork()) == 0:
                _answer(compute, answer, far)
            os.setpgid(pid, pid)
            answered, _, _ = select.select([near], [], [], PATIENCE_SECONDS)
            os.killpg(pid, signal.SIGKILL)
            os.waitpid(pid, 0)
            os.close(near)
            os.close(far)
            if answered:
                answer.seek(0)
                result, failure = pickle.load(answer)
                assert not failure, failure
                return result
    raise AssertionError(f"stock Paddle hung {ATTEMPTS} times")


def _answer(compute, file, done):
    try:
        os.setpgid(0, 0)
        try:
            outcome = compute(), None
        except Exception:
            outcome = None, traceback.format_exc()
        pickle.dump(outcome, file)
        file.flush()
        os.write(done, b".")
    finally:
        os._exit(0)
