"""Runs a script as `python` would, and calls install() as soon as the script has imported Paddle.

Importing Paddle first would be too early: scripts set CUDA_VISIBLE_DEVICES and FLAGS_* before that.
"""

import builtins
import importlib.abc
import importlib.util
import os
import runpy
import sys
from collections.abc import Sequence
from importlib.machinery import ModuleSpec
from pathlib import Path
from types import ModuleType
from typing import Any

from paddle_ext import install


class _InstallWithPaddle(importlib.abc.MetaPathFinder):
    """Waits for the first import of Paddle, calls install() after it, and removes itself."""

    def __init__(self) -> None:
        self._searching = False

    def find_spec(
        self, name: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        if name != "paddle" or self._searching:
            return None
        self._searching = True
        try:
            spec: Any = importlib.util.find_spec(name)
        finally:
            self._searching = False
        execute = spec.loader.exec_module

        def execute_and_install(module: ModuleType) -> None:
            execute(module)
            sys.meta_path.remove(self)
            install()

        spec.loader.exec_module = execute_and_install
        found: ModuleSpec = spec
        return found


def install_with_paddle() -> None:
    if "paddle" in sys.modules:
        install()
    else:
        sys.meta_path.insert(0, _InstallWithPaddle())


def run(target: str, arguments: list[str], as_module: bool) -> None:
    """The script stays `__main__`, since its threads and exit handlers outlive its last line."""
    install_with_paddle()
    sys.argv = [target, *arguments]
    main = sys.modules["__main__"] = ModuleType("__main__")
    if as_module:
        runpy._run_module_as_main(target)  # type: ignore[attr-defined]  # what `python -m` calls
        return
    try:
        source = Path(target).read_bytes()
    except OSError as error:
        print(f"python -m paddle_ext run: {error}", file=sys.stderr)
        sys.exit(2)
    main.__file__ = os.path.abspath(target)
    if not getattr(sys.flags, "safe_path", False):
        sys.path[0] = os.path.dirname(os.path.realpath(target))
    vars(main).update(__builtins__=builtins, __cached__=None)
    exec(compile(source, main.__file__, "exec"), vars(main))
