import gc
from multiprocessing import resource_tracker

import pytest
from hypothesis import HealthCheck, settings

from support.leftovers import Resources
from support.scripts import warm_server

settings.register_profile(
    "seeded",
    derandomize=True,
    database=None,
    deadline=None,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")


def pytest_addoption(parser):
    parser.addoption(
        "--update-golden", action="store_true", help="rewrite the golden reports and docs/errors.md"
    )


def pytest_collection_finish():
    """Each collection of garbage would otherwise go through all that the tests have imported."""
    gc.collect()
    gc.freeze()


@pytest.fixture
def no_leftovers():
    """Fails the test if it leaves a process, thread, descriptor or mapping behind."""
    resource_tracker.ensure_running()
    warm_server("")
    before = Resources.now()
    yield
    before.assert_restored()
