"""Each way in which a cluster can fail gets its report, or is healed."""

import importlib
import os
import socket
import time

import numpy as np
import pytest
import ray

from cluster import nodes
from paddle_ext.io import DataLoader, LoaderError, WorkerCrashed, WorkerTimeout
from support import faults
from support.data import Samples, Stream, augmented, epochs, plain, report, values


def on_ray(dataset, **options):
    return DataLoader(dataset, **{"num_workers": 2, "start_method": "ray"} | options)


def failing(fault):
    return Samples(lambda index: fault() if index == 5 else index)


def kill_actor():
    os.kill(os.getppid(), 9)
    time.sleep(60)


@pytest.mark.usefixtures("no_actor_stays")
class TestOnHealthyNodes:
    def test_reports_name_the_node(self, tmp_path):
        class Mine(Exception):
            pass

        def own_exception():
            raise Mine("bad sample")

        keeper = on_ray(Samples(int))  # so that the loaders below share its actors
        list(keeper)
        for fault, kind, words in [
            (own_exception, Mine, ["while loading sample 5", "in own_exception", __file__]),
            (faults.segfault, WorkerCrashed, ["SIGSEGV", "sample 5", "in segfault"]),
            (faults.hang, WorkerTimeout, ["is stuck while loading sample 5", "in hang"]),
            (lambda: ray.put(0), LoaderError, ["cannot call Ray"]),
            (kill_actor, WorkerCrashed, ["its Ray actor has died"]),
        ]:
            with pytest.raises(kind) as caught:
                list(on_ray(failing(fault), timeout=3))
            assert all(word in report(caught.value) for word in ["on node node", *words])
        for number, fault in enumerate([faults.sigkill, faults.hang, kill_actor]):
            marker = tmp_path / str(number)
            dataset = failing(lambda: fault() if faults.once(marker) else 5)  # noqa: B023
            loader = on_ray(dataset, timeout=3, max_restarts=1)
            assert values(loader) == list(range(8)) and loader.stats()["restarts"] == 1

    @pytest.mark.parametrize("pinned_by", [None, "resources", "label_selector"])
    def test_a_dead_actor_is_replaced_on_another_node_or_else_on_its_own(
        self, pair, tmp_path, pinned_by
    ):
        def sample(index):
            if index == 5 and faults.once(tmp_path / "killed"):
                (tmp_path / "node").write_text(socket.gethostname())
                kill_actor()
            return os.getppid(), socket.gethostname()

        name = pair[0].name
        (node,) = [each["NodeID"] for each in ray.nodes() if name in each["Resources"]]
        pins = {"resources": {name: 1}, "label_selector": {"ray.io/node-id": node}}
        given = {pinned_by: pins[pinned_by]} if pinned_by else {}
        loader = on_ray(Samples(sample), batch_size=None, max_restarts=1, ray_options=given)
        *_, kept, replaced = [(int(actor), node) for actor, node in loader]
        assert kept != replaced
        assert (replaced[1] == (tmp_path / "node").read_text()) == bool(pinned_by)

    def test_a_module_or_a_file_that_the_nodes_lack(self, monkeypatch):
        (folder := nodes.ONLY_ON_THE_HEAD / "project").mkdir()
        (folder / "data.txt").write_text("7")
        (folder / "reader.py").write_text("def read(_): return int(open('data.txt').read())")
        monkeypatch.syspath_prepend(folder)
        monkeypatch.chdir(folder)
        read = importlib.import_module("reader").read
        for make, kind in [(read, ModuleNotFoundError), (lambda _: open("data.txt"), OSError)]:  # noqa: SIM115
            with pytest.raises(kind) as caught:
                list(on_ray(Samples(make), num_workers=1))
            assert "suspect that node" in report(caught.value)

    def test_options_reach_the_actors_and_secrets_only_through_them(self, pair, monkeypatch):
        monkeypatch.setenv("MY_SECRET", "kept")
        names = "MY_SECRET", "MY_KEY", "CUDA_VISIBLE_DEVICES", "OMP_NUM_THREADS"
        dataset = Samples(lambda _: [socket.gethostname(), *map(os.environ.get, names)], 1)
        given = {"resources": {pair[1].name: 1}, "runtime_env": {"env_vars": {"MY_KEY": "sent"}}}
        loader = on_ray(dataset, num_workers=1, batch_size=None, ray_options=given)
        assert list(loader) == [[pair[1].name, None, "sent", "", "1"]]

    @pytest.mark.parametrize("megabytes", [9, 20])
    def test_a_slow_link_is_blamed_and_not_the_dataset(self, pair, megabytes):
        """The node's own account of its worker gets through behind the smaller batch only."""
        there = {"resources": {pair[0].name: 1}}
        dataset = Samples(lambda _: np.ones(megabytes * 10**6, np.uint8), 1)
        with pair[0].throttled("40mbit"), pytest.raises(WorkerTimeout) as caught:
            list(on_ray(dataset, num_workers=1, timeout=1, ray_options=there))
        assert "network" in str(caught.value) and "dataset" not in str(caught.value)

    def test_too_few_cpus(self):
        with pytest.raises(LoaderError, match=r"(?s)too few free CPUs.*2 of 3 workers.*needs 3"):
            list(on_ray(Samples(int), num_workers=3, ray_options={"num_cpus": 3}))


def slowly(index):
    time.sleep(0.02)
    return *augmented(index), np.full(100_000, index)


def test_a_node_is_killed_in_mid_epoch(pair):
    """Three loaders have workers on it, which have batches ready. The other node is full."""
    healing = {"seed": 0, "max_restarts": 3, "num_workers": 6}
    datasets = Samples(slowly, 240), Stream(slowly, 60)
    expected = [epochs(on_ray(each, start_method="fork", **healing), 2) for each in datasets]
    loaders = [on_ray(each, **healing) for each in datasets]
    got, iterators = [], []
    for loader in [*loaders, on_ray(datasets[0], num_workers=6)]:
        iterators.append(batches := iter(loader))
        got.append([plain(next(batches)) for _ in range(12)])
    pair[0].kill()
    with pytest.raises(WorkerCrashed, match=f"on node {pair[0].name} .* was lost"):
        list(iterators.pop())
    for loader, batches, first, whole in zip(loaders, iterators, got, expected, strict=False):
        assert [first + [plain(batch) for batch in batches], *epochs(loader)] == whole
        assert 0 < loader.stats()["restarts"] <= 3


def test_a_node_is_cut_off(pair):
    """No call fails then, so only the timeout can tell."""
    there = {"resources": {pair[1].name: 1}}  # Ray may still offer the node that was just killed
    batches = iter(on_ray(Samples(slowly, 60), num_workers=1, timeout=2, ray_options=there))
    next(batches)
    pair[1].unplug()
    with pytest.raises(WorkerTimeout, match=f"on node {pair[1].name} .* does not answer"):
        list(batches)
