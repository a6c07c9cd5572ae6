"""What a worker on another machine takes over of the directory, import path and environment."""

import contextlib
import os
import re
import site
import sys
from pathlib import Path
from typing import NamedTuple

from feedline.pools.process import hygiene

# These describe a machine or an installation.
_LOCAL = re.compile(
    r"RAY_|LD_|PYTHON|CONDA|XDG_|SSH_|(PATH|HOME|TMPDIR|VIRTUAL_ENV)$|.*_PROXY$", re.I
)
# These leave the machine only if the user names them in a runtime environment. The start of a word
# does not count, as in NUM_KEYPOINTS, but its end does, as in PGPASSWORD.
_SECRET = re.compile(
    r".*(KEYS?|SECRETS?|(?<!BY)PASS(WORDS?|WD|PHRASE)?|CREDENTIALS?|AUTH(ORIZATION)?|TOKEN)(?![A-Z])",
    re.I,
)
# These tell a dataset its rank and the program's settings, so a node's own values must not count.
_OF_THE_JOB = re.compile(r"PADDLE_|FLAGS_|(RANK|LOCAL_RANK|WORLD_SIZE)$")


class Surroundings(NamedTuple):
    """Those of the training process, less what holds only for its machine."""

    directory: str | None  # None where Ray has given the actor a copy of one
    path: list[str]
    defaults: dict[str, str]  # variables that count unless the node has them too
    settings: dict[str, str]  # variables that count anyway

    @classmethod
    def here(cls, has_working_dir: bool, variables_given: set[str]) -> "Surroundings":
        at_start = set(Path("/proc/self/environ").read_bytes().split(b"\0"))
        defaults, settings = dict[str, str](), dict[str, str]()
        for name, value in dict(os.environ).items():
            if not (_LOCAL.match(name) or _SECRET.match(name) or name in variables_given):
                is_set_by_program = os.fsencode(f"{name}={value}") not in at_start
                (settings if is_set_by_program or _OF_THE_JOB.match(name) else defaults)[name] = (
                    value
                )
        return cls(None if has_working_dir else os.getcwd(), program_path(), defaults, settings)


def program_path() -> list[str]:
    """The entries of sys.path that are not the interpreter's own, such as the script's folder."""
    installed = [*site.getsitepackages(), site.getusersitepackages(), os.path.dirname(os.__file__)]
    entries = [os.path.abspath(entry) for entry in sys.path if isinstance(entry, str)]
    return [entry for entry in entries if not any(map(Path(entry).is_relative_to, installed))]


class NodeSurroundings:
    """Those that an actor started with. Each epoch's are laid over them afresh."""

    def __init__(self) -> None:
        self._directory, self._path, self._variables = os.getcwd(), sys.path[:], dict(os.environ)

    def adopt(self, theirs: Surroundings) -> None:
        os.chdir(self._directory)
        if theirs.directory is None:
            sys.path[:] = dict.fromkeys(self._path + theirs.path)
        else:
            sys.path[:] = dict.fromkeys(theirs.path + self._path)
            with contextlib.suppress(OSError):  # a dataset may well do without it
                os.chdir(theirs.directory)
        variables = theirs.defaults | self._variables | theirs.settings
        for name in os.environ.keys() - variables.keys():
            del os.environ[name]
        os.environ.update(variables)
        hygiene.restrict_environment()
