"""A fast, reliable drop-in replacement for `paddle.io.DataLoader`: see `paddle_ext.io`.

Paddle is not imported here, so that `python -m paddle_ext run` lets a script set its flags first.
"""

import importlib
import importlib.util
import sys
from typing import Any

from ._versions import HOW_TO_INSTALL, require_supported_paddle

if not sys.modules.get("paddle") and importlib.util.find_spec("paddle") is None:
    raise ModuleNotFoundError(f"paddle_ext needs PaddlePaddle. {HOW_TO_INSTALL}", name="paddle")

__all__ = ["install"]


def install() -> None:
    """Makes `paddle.io.DataLoader` ours, also where Paddle's own modules have bound the name."""
    require_supported_paddle()
    from ._loader import DataLoader, StockDataLoader

    for name, module in list(sys.modules.items()):
        names = getattr(module, "__dict__", {}) if name.partition(".")[0] == "paddle" else {}
        if names.get("DataLoader") is StockDataLoader:
            names["DataLoader"] = DataLoader


def __getattr__(name: str) -> Any:
    if name == "io":
        return importlib.import_module("paddle_ext.io")
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
