"""Carries the switch into each interpreter of a job. This folder is put first on PYTHONPATH.

It acts only once the program itself has imported Paddle, because scripts set CUDA_VISIBLE_DEVICES
and FLAGS_* before that. Any Python 3 that the job starts runs this file, so it uses no recent
syntax, and imports nothing that start-up has not loaded already.
"""

import os
import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any


def _switch_on() -> None:
    try:
        import paddle_ext  # noqa: F401
    except ImportError as error:
        # This cannot be worded in feedline's reports, which this interpreter lacks as well.
        sys.stderr.write(
            f"paddle_ext: {sys.executable} runs Paddle's own DataLoader, with none of the options"
            f" ({error}). Install paddle_ext for that interpreter too.\n"
        )
        return
    from paddle_ext._switch import switch_on

    switch_on()


class _SwitchWithPaddle:
    """An import hook that switches as soon as Paddle is imported, and then removes itself.

    If one of our own modules is what imports Paddle, as in a spawned worker, the hook waits for
    that module to finish, since switching needs it whole.
    """

    def __init__(self) -> None:
        self._unfinished = 0

    def find_spec(self, name: str, path: "Any" = None, target: "Any" = None) -> "Any":
        if name != "paddle" and not name.startswith("paddle_ext."):
            return None
        for finder in sys.meta_path[sys.meta_path.index(self) + 1 :]:
            spec = finder.find_spec(name, path, target) if hasattr(finder, "find_spec") else None
            if spec is not None:
                if spec.origin:  # a folder that merely has this name has none
                    self._follow(spec.loader)
                return spec
        return None

    def _follow(self, loader: "Any") -> None:
        execute = loader.exec_module

        def execute_and_switch(module: "Any") -> None:
            self._unfinished += 1
            try:
                execute(module)
            finally:
                self._unfinished -= 1
            if not self._unfinished and "paddle" in sys.modules and self in sys.meta_path:
                sys.meta_path.remove(self)
                _switch_on()

        loader.exec_module = execute_and_switch


if "PADDLE_EXT_SETTINGS" in os.environ:
    if "paddle" in sys.modules:  # a .pth file has imported it
        _switch_on()
    else:
        sys.meta_path.insert(0, _SwitchWithPaddle())

# Step aside for the sitecustomize that this one hides. If there is none, `site` expects the error.
_HERE = os.path.dirname(os.path.abspath(__file__))
sys.path[:] = [entry for entry in sys.path if entry != _HERE]
del sys.modules["sitecustomize"]
__import__("sitecustomize")
