"""The program that `doctor FILE.py:FUNCTION` starts, with that and its socket as arguments."""

import functools
import os
import sys
from collections.abc import Callable
from pathlib import Path
from types import ModuleType
from typing import Any


def _find(target: str) -> Callable[[], Any]:
    file, _, name = target.rpartition(":")
    sys.path.insert(0, os.path.dirname(os.path.realpath(file)))
    sys.argv = [file]
    # Not as __main__, which would start training. Workers may look its classes up by this name.
    module = ModuleType(Path(file).stem)
    sys.modules.setdefault(module.__name__, module)
    module.__file__ = os.path.abspath(file)
    exec(compile(Path(file).read_bytes(), module.__file__, "exec"), vars(module))
    function: Callable[[], Any] | None = getattr(module, name, None)
    if not callable(function):
        sys.exit(f"{file} has no function named {name!r}")
    return function


def main(target: str, doctor: str) -> None:
    loader = _find(target)()
    # Only now, because the file may set flags before it imports numpy or Paddle.
    from paddle_ext._cli.examination import examine
    from paddle_ext._cli.interception import report_to
    from paddle_ext._loader import DataLoader

    if DataLoader not in type(loader).__mro__:
        sys.exit(f"{target} must return a DataLoader, not a {type(loader).__name__}")
    report_to(doctor, functools.partial(examine, loader))


if __name__ == "__main__":
    main(*sys.argv[1:])
