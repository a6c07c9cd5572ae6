import pytest

from support.scripts import TESTS, python


@pytest.mark.parametrize(("epochs", "workers"), [(120, 2), (20, 16)])
@pytest.mark.long
def test_a_short_soak(epochs, workers):
    out = python(TESTS / "soak.py", "--epochs", epochs, "--workers", workers).stdout
    assert f"{epochs} epochs with {workers} workers" in out
