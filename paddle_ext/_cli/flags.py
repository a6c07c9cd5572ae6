"""Makes a flag of each option that `Options` declares for use from outside."""

import argparse
import contextlib
import functools
import json
from typing import Any

from feedline import CHOICES, reports
from paddle_ext._outside import DECLARED, plain

_READERS: dict[str, Any] = {"N": int, "SECONDS": float, "JSON": json.loads}


def add_to(parser: argparse.ArgumentParser) -> None:
    group = parser.add_argument_group(
        "options of the loaders",
        "Each is for every loader that does not give its own, and is passed over where it does not"
        " apply. Only --num-workers overrides the script.",
    )
    for name, field in DECLARED.items():
        takes = field.metadata["takes"]
        how: dict[str, Any] = {"type": functools.partial(_read, name, takes), "metavar": takes}
        if takes == "YES_OR_NO":
            how = {"action": argparse.BooleanOptionalAction}
        elif takes == "CHOICE":
            how["metavar"] = "{" + ",".join(str(each) for each in CHOICES[name] if each) + "}"
        group.add_argument(
            *reports.flag(name), default=argparse.SUPPRESS, help=field.metadata["meaning"], **how
        )


def given(parsed: argparse.Namespace) -> dict[str, Any]:
    return {name: value for name, value in vars(parsed).items() if name in DECLARED}


def _read(name: str, takes: str, text: str) -> Any:
    value = text
    with contextlib.suppress(ValueError):  # the option's own check says what it takes
        value = _READERS.get(takes, str)(text)
    try:
        return plain(name, value)
    except (TypeError, ValueError) as error:
        raise argparse.ArgumentTypeError(str(error)) from None
