"""Words an option as the user can set it: as an argument, through install(), or as a flag."""

import json
import os
import shlex
from collections.abc import Mapping
from typing import Any

# "run" or "install", where the loader was switched on from outside. It is in the environment so
# that workers and ranks inherit it.
SWITCH_VARIABLE = "PADDLE_EXT_SWITCH"


def from_outside() -> bool:
    return SWITCH_VARIABLE in os.environ


def verb(for_an_argument: str) -> str:
    """The verb to put before `option(...)`: the given one, or "use" for a flag or install()."""
    return "use" if from_outside() else for_an_argument


def flag(name: str, value: Any = ...) -> list[str]:
    """The words of `paddle-ext run` that set an option."""
    dashed = name.replace("_", "-")
    if value is ... or isinstance(value, bool):
        return [f"--no-{dashed}" if value is False else f"--{dashed}"]
    return [f"--{dashed}", json.dumps(value) if isinstance(value, Mapping) else str(value)]


def as_argument(name: str, value: Any) -> str:
    return f'{name}="{value}"' if isinstance(value, str) else f"{name}={value!r}"


def option(name: str, value: Any = ...) -> str:
    """To follow "use" or "set": `seed=0`, `paddle_ext.install(seed=0)` or `--seed 0`.

    It serves the keyword-only options, `timeout` and `num_workers`. The value may be left out.
    """
    switch = os.environ.get(SWITCH_VARIABLE)
    if switch == "run":
        return shlex.join(flag(name, value))
    if switch == "install":
        return f"paddle_ext.install({f'{name}=...' if value is ... else as_argument(name, value)})"
    return f"{name}=" if value is ... else as_argument(name, value)


def pass_option(name: str, value: Any = ...) -> str:
    """To begin a sentence: "Pass seed=0 to DataLoader", or the like for the other two ways."""
    form = {"run": "Pass {} to paddle-ext run", "install": "Call {}"}
    switch = os.environ.get(SWITCH_VARIABLE, "")
    return form.get(switch, "Pass {} to DataLoader").format(option(name, value))
