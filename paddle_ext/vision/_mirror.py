"""Gives our modules all the names and submodules of Paddle's that we do not replace."""

import sys
from collections.abc import Callable
from typing import Any

import paddle.vision

_OURS, _STOCK = "paddle_ext.vision", paddle.vision.__name__


def mirror(namespace: dict[str, Any]) -> tuple[Callable[[str], Any], Callable[[], list[str]]]:
    """A `__getattr__` and a `__dir__` for the module of ours whose globals these are."""
    ours = namespace["__name__"]
    stock = sys.modules[_STOCK + ours.removeprefix(_OURS)]

    def attribute(name: str) -> Any:
        if hasattr(stock, name) and (name == "__all__" or not name.startswith("__")):
            return getattr(stock, name)
        raise AttributeError(f"module {ours!r} has no attribute {name!r}")

    return attribute, lambda: sorted({*namespace, *dir(stock)})


def share_other_submodules() -> None:
    """Makes `paddle_ext.vision.models` and the like other names for Paddle's own modules."""
    for name, module in list(sys.modules.items()):
        if name.startswith(_STOCK + "."):
            sys.modules.setdefault(_OURS + name.removeprefix(_STOCK), module)
