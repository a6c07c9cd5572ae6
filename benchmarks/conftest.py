import pytest

from catalogue import PARTS


def pytest_addoption(parser):
    parser.addoption("--part", default="all", help=f"all, or some of: {','.join(PARTS)}")


def pytest_collection_modifyitems(config, items):
    given = config.getoption("part")
    chosen = set(PARTS) if given == "all" else set(given.split(","))
    if unknown := chosen - set(PARTS):
        raise pytest.UsageError(f"No such part: {', '.join(unknown)}. Try {', '.join(PARTS)}.")
    items[:] = [item for item in items if item.callspec.params["part"] in chosen]
