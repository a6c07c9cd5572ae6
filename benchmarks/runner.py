"""Starts a consumer's process, asks it for epochs, and watches its memory."""

import contextlib
import json
import os
import signal
import subprocess
import sys
import threading

import psutil

import consumer
import corpora


class Runner:
    """The handle of one consumer. Leaving its `with` block ends all that the consumer started."""

    def __init__(self, contender, workload, workers):
        self.name = f"{contender} on {workload}"
        ffmpeg = {"LD_LIBRARY_PATH": corpora.ffmpeg_path()} if "FFmpeg" in contender else {}
        self.process = subprocess.Popen(
            [sys.executable, consumer.__file__, contender, workload, str(workers)],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            text=True,
            start_new_session=True,
            env=os.environ | ffmpeg | {"PYTHONWARNINGS": "ignore:No ccache"},
        )
        self.root = psutil.Process(self.process.pid)
        self.shared_bytes = 0  # how much the machine's shared memory grew during its requests

    def __enter__(self):
        return self

    def __exit__(self, *_):
        with contextlib.suppress(BrokenPipeError):
            self.process.stdin.close()
        with contextlib.suppress(subprocess.TimeoutExpired):
            self.process.wait(10)
        with contextlib.suppress(ProcessLookupError):
            os.killpg(self.process.pid, signal.SIGKILL)
        self.process.wait()
        self.process.stdout.close()

    def answer(self):
        """The next answer. The first says that the imports are done and the dataset is made."""
        if not (line := self.process.stdout.readline()):
            raise RuntimeError(f"{self.name} failed")
        return json.loads(line)

    def ask(self, request, seed):
        before = _shared_memory()
        print(request, seed, file=self.process.stdin, flush=True)
        answer = self.answer()
        self.shared_bytes += _shared_memory() - before
        return answer

    def check(self):
        """The digests of an epoch's first batches, and the peak of memory meanwhile."""
        peak, done, others = 0, threading.Event(), _shared_memory() - self.shared_bytes

        def watch():
            nonlocal peak
            while not done.wait(0.03):
                peak = max(peak, self._private_memory() + _shared_memory() - others)

        watcher = threading.Thread(target=watch)
        watcher.start()
        try:
            digests = self.ask("check", 0)
        finally:
            done.set()
            watcher.join()
        return digests, peak

    def _private_memory(self):
        total = 0
        for process in [self.root, *self.root.children(recursive=True)]:
            with contextlib.suppress(OSError):
                total += _field(f"/proc/{process.pid}/smaps_rollup", "Pss_Anon")
        return total


def _shared_memory():
    """All of the machine's, because a process's own figures leave out what it has not mapped."""
    return _field("/proc/meminfo", "Shmem")


def _field(file, name):
    with open(file) as lines:
        return sum(1024 * int(line.split()[1]) for line in lines if line.startswith(f"{name}:"))
