"""A fast, reliable drop-in replacement for `paddle.io.DataLoader`: see `paddle_ext.io`.

Paddle is not imported here, so that the command line starts without it.
"""

import importlib
import importlib.util
import os
import sys
from typing import Any

from ._versions import HOW_TO_INSTALL

if not sys.modules.get("paddle") and importlib.util.find_spec("paddle") is None:
    raise ModuleNotFoundError(f"paddle_ext needs PaddlePaddle. {HOW_TO_INSTALL}", name="paddle")

__all__ = ["install"]


def install(**options: Any) -> None:
    """Makes `paddle.io.DataLoader` ours, here and in the interpreters that this one starts.

    It does the same for `Compose`, `DatasetFolder` and `ImageFolder` of `paddle.vision`.

    Args:
        **options: Any keyword-only argument of `DataLoader`, or `timeout`, for each loader that is
            made from now on and does not give its own. `num_workers` overrides the loader's. An
            option that does not apply to a loader is passed over for it. Later calls add to these.
    """
    from feedline import reports

    from ._outside import plain, settings
    from ._switch import switch_on

    checked = {name: plain(name, value) for name, value in options.items()}
    switch_on()
    settings.installed |= checked
    settings.export(os.environ)
    os.environ.setdefault(reports.SWITCH_VARIABLE, "install")


def __getattr__(name: str) -> Any:
    if name in ("io", "vision"):
        return importlib.import_module(f"paddle_ext.{name}")
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
