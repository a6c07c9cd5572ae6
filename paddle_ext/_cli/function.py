"""The program that `doctor FILE.py:FUNCTION` starts, with that and its socket as arguments."""

import functools
import os
import sys
from pathlib import Path
from types import ModuleType


def _run_as_module(file: str) -> ModuleType:
    sys.path.insert(0, os.path.dirname(os.path.realpath(file)))
    sys.argv = [file]
    # Not as __main__, which would start training. Workers may look its classes up by this name.
    module = ModuleType(Path(file).stem)
    sys.modules.setdefault(module.__name__, module)
    module.__file__ = os.path.abspath(file)
    exec(compile(Path(file).read_bytes(), module.__file__, "exec"), vars(module))
    return module


def main(target: str, doctor: str) -> None:
    file, _, name = target.rpartition(":")
    function = getattr(_run_as_module(file), name, None)
    loader = function() if callable(function) else None
    # Only now, because the file may set flags before it imports numpy or Paddle.
    from feedline import reports
    from paddle_ext._cli.examination import examine
    from paddle_ext._cli.interception import report_to
    from paddle_ext._loader import DataLoader

    if not callable(function):
        sys.exit(reports.no_such_function(file, name))
    if DataLoader not in type(loader).__mro__:  # isinstance would also accept stock's loader
        sys.exit(reports.not_a_loader(target, loader))
    report_to(doctor, functools.partial(examine, loader))


if __name__ == "__main__":
    main(*sys.argv[1:])
