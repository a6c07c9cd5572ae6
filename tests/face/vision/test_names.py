"""paddle_ext.vision has every name of paddle.vision, and its classes can take over stock's names."""

import copy
import importlib
import inspect
import pickle
import pkgutil
import sys
import types

import paddle.vision
import pytest
from paddle.vision import transforms as T

from paddle_ext.vision._switch import REPLACEMENTS
from support.images import noise

SUBMODULES = [each.name for each in pkgutil.walk_packages(paddle.vision.__path__, "paddle.vision.")]


def test_every_name_of_every_submodule():
    assert len(SUBMODULES) > 20
    for name in ["paddle.vision", *SUBMODULES]:
        stock = importlib.import_module(name)
        ours = importlib.import_module(name.replace("paddle", "paddle_ext", 1))
        starred = {}
        exec(f"from {name.replace('paddle', 'paddle_ext', 1)} import *", starred)
        assert set(getattr(stock, "__all__", ())) <= set(starred)
        assert set(dir(stock)) - {"__annotations__", "__warningregistry__"} <= set(dir(ours))
        for key, value in vars(stock).items():
            if isinstance(value, type):
                assert getattr(ours, key) is REPLACEMENTS.get(value, value)
            elif inspect.isfunction(value):
                assert getattr(ours, key) is value


@pytest.mark.parametrize("stock", REPLACEMENTS)
def test_the_same_arguments(stock):
    names = [
        list(inspect.signature(kind.__init__).parameters) for kind in (stock, REPLACEMENTS[stock])
    ]
    assert names[0] == names[1]


@pytest.mark.parametrize("stock", REPLACEMENTS)
def test_taking_over_a_name(stock, monkeypatch, tmp_path):
    (tmp_path / "class").mkdir()
    (tmp_path / "class" / "a.jpg").touch()
    ours = REPLACEMENTS[stock]
    argument = [T.Transpose()] if stock is T.Compose else str(tmp_path)
    older, child = stock(argument), types.new_class("Child", (ours[int],))
    assert not isinstance(older, ours) and type(copy.copy(older)) is stock

    monkeypatch.setattr(sys.modules[stock.__module__], stock.__name__, ours)
    assert isinstance(older, ours) and issubclass(type("Older", (stock,), {}), ours)
    assert isinstance(child(argument), stock) and not isinstance(older, child)
    assert not isinstance(3, ours) and not isinstance(3, stock)
    for each in (older, ours(argument)):
        twin = pickle.loads(pickle.dumps(each))
        assert twin(noise(4, 5, 3)).shape == (3, 4, 5) if callable(twin) else len(twin) == 1
