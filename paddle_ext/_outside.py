"""What `install()` and the command line have asked for. It never imports Paddle.

The settings travel in the environment, beside the folder on PYTHONPATH that acts on them, so they
reach every rank and worker, whatever starts it.
"""

import dataclasses
import json
import os
from collections.abc import Mapping, MutableMapping
from typing import Any

from feedline import Options, reports

_VARIABLE = "PADDLE_EXT_SETTINGS"
_STARTUP = os.path.join(os.path.dirname(os.path.abspath(__file__)), "_startup")

# The options that can be set from outside, by their names.
DECLARED = {field.name: field for field in dataclasses.fields(Options) if field.metadata}


@dataclasses.dataclass
class Settings:
    """What holds for every loader of a job. It must survive JSON, and its options are checked."""

    flags: dict[str, Any] = dataclasses.field(default_factory=dict)  # from the command line
    installed: dict[str, Any] = dataclasses.field(default_factory=dict)  # from install()
    announced_in: int | None = None  # under `run`, the process that has said that the switch is on
    stats: bool = False
    doctor: str | None = None  # the path of the socket at which the doctor waits for a loader
    chosen_loader: int | None = None  # counted as they are made; None for the first to be iterated

    @property
    def options(self) -> dict[str, Any]:
        """Flags win, so that a run can be changed without editing its call of install()."""
        return self.installed | self.flags

    def export(self, environment: MutableMapping[str, str]) -> None:
        environment[_VARIABLE] = json.dumps(vars(self))
        path = environment.get("PYTHONPATH")
        others = [entry for entry in path.split(os.pathsep) if entry != _STARTUP] if path else []
        environment["PYTHONPATH"] = os.pathsep.join([_STARTUP, *others])


def plain(name: str, value: Any) -> Any:
    """Checks an option's value, and gives it a form that means the same in any process."""
    if name not in DECLARED:
        raise reports.not_an_outside_option(name, list(DECLARED))
    given, value = value, Options.checked(name, value)
    if value is None:
        return None
    if name == "shared_memory_dir":
        return os.path.abspath(value)
    if isinstance(value, Mapping):
        try:
            return json.loads(json.dumps(value))
        except TypeError as error:
            raise reports.not_plain_data(name, error) from None
    if isinstance(given, str):
        return given  # a size is shown as the user wrote it
    if name == "timeout":
        return int(value) if float(value).is_integer() else float(value)
    return bool(value) if name == "in_order" else value


settings = Settings(**json.loads(os.environ.get(_VARIABLE, "{}")))
