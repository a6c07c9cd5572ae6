"""One cluster serves all the tests. They run through tests/support/isolated: see `make cluster`."""

import gc

import pytest

from support.leftovers import wait_until

ray, nodes = map(pytest.importorskip, ["ray", "cluster.nodes"])

CPUS_PER_NODE = 3


@pytest.fixture(scope="session")
def head():
    nodes.start_head()
    ray.init(nodes.ADDRESS)
    yield
    ray.shutdown()


@pytest.fixture(scope="module")
def pair(head):
    with nodes.running(2, CPUS_PER_NODE) as started:
        yield started


@pytest.fixture
def no_actor_stays(pair):
    """Fails the test unless its loaders' actors end with them, and give their CPUs back."""
    yield
    gc.collect()
    assert wait_until(lambda: not any(node.workers() for node in pair))
    assert wait_until(lambda: ray.available_resources().get("CPU", 0) >= 2 * CPUS_PER_NODE)
