"""Real Ray nodes on one machine, each with a network, processes, name and /dev/shm of its own."""

import contextlib
import json
import os
import subprocess
import sys
from pathlib import Path

import psutil
import ray

from support.leftovers import wait_until
from support.scripts import environment

HEAD = "10.14.0.1"
ADDRESS = f"{HEAD}:6379"
STORE_BYTES = 1 << 30
# The head's /dev/shm is not a node's, so a file there is one that the nodes lack.
ONLY_ON_THE_HEAD = Path("/dev/shm")

_START = f"{sys.executable} -m ray.scripts.scripts start --disable-usage-stats"
_NODE = """
ip link set lo up; hostname {name}; mount -t tmpfs none /dev/shm
echo; read _
ip addr add {address}/24 dev eth0; ip link set eth0 up
{start} --address {head} --node-ip-address {address} --num-cpus {cpus} --resources '{resources}' \
    --object-store-memory {store} > /dev/shm/log 2>&1 || cat /dev/shm/log >&2
echo; read _
"""

_killed = set()


def ip(*commands):
    subprocess.run(["ip", "-batch", "-"], input="\n".join(commands), text=True, check=True)


def start_head():
    """The training machine, which offers no CPUs, so that every batch crosses the network."""
    assert os.environ.get("ISOLATED"), "run this through tests/support/isolated"
    ip("link add name hub type bridge", f"addr add {HEAD}/24 dev hub", "link set hub up")
    flags = f"--head --node-ip-address {HEAD} --num-cpus 0 --include-dashboard false"
    command = f"{_START} {flags} --object-store-memory {STORE_BYTES}"
    subprocess.run(command.split(), check=True, stdout=subprocess.DEVNULL)


class Node:
    """It has a resource that bears its name, so that a test can put workers on it."""

    _count = 1

    def __init__(self, cpus, **variables):
        Node._count += 1
        self.name, self.address = f"node{Node._count}", f"10.14.0.{Node._count}"
        script = _NODE.format(
            **vars(self),
            start=_START,
            head=ADDRESS,
            cpus=cpus,
            resources=json.dumps({self.name: cpus}),
            store=STORE_BYTES,
        )
        spaces = "--net --uts --mount --pid --fork --kill-child --mount-proc"
        self._process = subprocess.Popen(
            ["unshare", *spaces.split(), "sh", "-ec", script],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            bufsize=0,
            cwd="/",
            # Ray would start a worker for each CPU at once, and these CPUs are make-believe.
            env=environment(RAY_enable_worker_prestart="0", **variables),
        )
        self._process.stdout.readline()
        ip(
            f"link add name {self.name} type veth peer name eth0 netns {self._process.pid}",
            f"link set {self.name} master hub up",
        )
        self._process.stdin.write(b"\n")

    def wait(self):
        self._process.stdout.readline()
        return self

    def processes(self):
        return psutil.Process(self._process.pid).children(recursive=True)

    def workers(self):
        """Our actors, and the processes that they have forked."""
        found = []
        for process in self.processes():
            with contextlib.suppress(psutil.NoSuchProcess):
                found += [process] if "ray::DataLoader" in " ".join(process.cmdline()) else []
        return found

    def memory_files(self, prefix):
        """The inodes of those that our processes have open."""
        links = [link for each in self.workers() for link in Path(f"/proc/{each.pid}/fd").iterdir()]
        found = set()
        for link in links:
            with contextlib.suppress(FileNotFoundError):
                found |= {link.stat().st_ino} if prefix in os.readlink(link) else set()
        return found

    def received_bytes(self):
        return psutil.net_io_counters(pernic=True)[self.name].bytes_sent

    def unplug(self):
        ip(f"link set {self.name} down")

    @contextlib.contextmanager
    def throttled(self, rate):
        """Limits what it can send, to a rate such as "100mbit"."""
        queue = f"nsenter -t {self._process.pid} -n tc qdisc %s dev eth0 root"
        subprocess.run(
            f"{queue % 'add'} tbf rate {rate} burst 256kb latency 20ms".split(), check=True
        )
        try:
            yield
        finally:
            subprocess.run((queue % "del").split(), check=True)

    def kill(self):
        if self._process.poll() is None:
            everything = self.processes()
            _killed.add(self.name)
            with self._process:
                self._process.kill()
            assert wait_until(lambda: not any(map(psutil.Process.is_running, everything)))

    @contextlib.contextmanager
    def delayed(self, seconds):
        """In each direction. The link goes through delay.py, since not every kernel has netem."""
        near, far, side = (f"{self.name}-{part}" for part in ("near", "far", "side"))
        command = [sys.executable, Path(__file__).with_name("delay.py"), near, far, str(seconds)]
        with subprocess.Popen(command, stdout=subprocess.PIPE) as relay:
            try:
                relay.stdout.readline()
                ip(
                    f"link add name {side} up type bridge",
                    f"link set {near} master hub up",
                    f"link set {far} master {side} up",
                    f"link set {self.name} master {side}",
                )
                yield
            finally:
                ip(f"link set {self.name} master hub", f"link del {side}")
                relay.kill()


@contextlib.contextmanager
def running(count, cpus, **variables):
    """Ray goes on offering the CPUs of a killed node for a while, so that is waited out first."""
    assert wait_until(lambda: not _killed & ray.cluster_resources().keys(), 90)
    started = [Node(cpus, **variables) for _ in range(count)]
    try:
        names = {node.wait().name for node in started}
        assert wait_until(lambda: names <= ray.available_resources().keys(), 30)
        yield started
    finally:
        for node in started:
            node.kill()
