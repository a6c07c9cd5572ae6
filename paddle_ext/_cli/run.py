"""Starts the user's command with the switch on.

`run` replaces its own process, so the script gets a clean interpreter: the import path, exit code
and signals are Python's own, and neither numpy nor Paddle has read the environment yet.
"""

import dataclasses
import os
import shutil
import signal
import subprocess
import sys
from typing import Any, NoReturn

from feedline import reports
from paddle_ext._outside import settings

PYTHON_OPTIONS = ("-m", "-c", "-u")  # those that may begin a command


def run(command: list[str], flags: dict[str, Any], stats: bool) -> NoReturn:
    flags = settings.flags | flags
    variables = environment(flags=flags, stats=stats or settings.stats, announced_in=os.getpid())
    print(reports.switched_on(flags), file=sys.stderr, flush=True)
    for number in (signal.SIGPIPE, signal.SIGXFSZ):  # Python ignores them, and a shell must not
        signal.signal(number, signal.SIG_DFL)
    try:
        os.execvpe(command[0], command, variables | {reports.SWITCH_VARIABLE: "run"})
    except OSError as error:
        sys.exit(reports.cannot_start(command[0], error))


def environment(**changes: Any) -> dict[str, str]:
    """The command's environment: ours, with these changes to the settings that it carries."""
    variables = {
        name: value
        for name, value in os.environ.items()
        if not (sys.flags.ignore_environment and name.startswith("PYTHON"))
    }
    dataclasses.replace(settings, **changes).export(variables)
    return variables


def command_for(words: list[str]) -> list[str]:
    """The user's words, after the interpreter or shell that the first of them needs, if any.

    Raises FileNotFoundError if the first word names nothing that can be run.
    """
    target = words[0]
    if target in PYTHON_OPTIONS or os.path.isfile(os.path.join(target, "__main__.py")):
        return [*_python(), *words]
    # A folder called `python`, as many projects have, must not hide the program of that name.
    if not os.path.exists(target) or (os.path.isdir(target) and shutil.which(target)):
        if shutil.which(target) is None:
            raise FileNotFoundError(reports.nothing_to_run(target))
        return words
    if target.endswith(".py") or not os.path.isfile(target):  # reading a pipe would use it up
        return [*_python(), *words]
    with open(target, "rb") as file:
        start = file.readline(200)
    not_python = start.startswith(b"#!") and b"python" not in start
    if (not_python or start.startswith(b"\x7fELF")) and os.access(target, os.X_OK):
        return [os.path.abspath(target), *words[1:]]
    return ["bash", *words] if not_python or target.endswith(".sh") else [*_python(), *words]


def _python() -> list[str]:
    """This interpreter, with the options that it was given."""
    given: list[str] = subprocess._args_from_interpreter_flags()  # type: ignore[attr-defined]
    # These would hide the PYTHONPATH that carries the switch. `environment` does the work of -E.
    options = [option for option in given if option not in ("-E", "-I", "-S")]
    if sys.flags.isolated:
        options += ["-s", "-P"] if sys.version_info >= (3, 11) else ["-s"]
    # Paddle's launcher passes -u only to a .py file, so not to a rank that is started through us.
    if getattr(sys.stdout, "write_through", False) or "PADDLE_TRAINER_ID" in os.environ:
        options.append("-u")
    return [sys.executable, *options]
