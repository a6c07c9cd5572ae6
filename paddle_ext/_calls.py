"""Tells which calls have led here, and whose code a file is: ours, a library's or the user's."""

import inspect
import os
import sysconfig
import traceback
from typing import NamedTuple

import feedline

PACKAGE = os.path.dirname(__file__) + os.sep
ENGINE = os.path.dirname(feedline.__file__) + os.sep
_INSTALLED = ("/site-packages/", "/dist-packages/")
_STANDARD_LIBRARY = ("<built-in", "<frozen", "<__array", sysconfig.get_path("stdlib"))


class Call(NamedTuple):
    """A line that is being run, in one frame of a stack."""

    file: str
    line: int
    function: str
    in_generator: bool


def callers() -> tuple[Call, ...]:
    """This thread's stack, the innermost call first, without the frames of `paddle_ext`."""
    lines = [(frame.f_code, line) for frame, line in traceback.walk_stack(inspect.currentframe())]
    return tuple(
        Call(code.co_filename, line, code.co_name, bool(code.co_flags & inspect.CO_GENERATOR))
        for code, line in lines
        if not code.co_filename.startswith(PACKAGE)
    )


def within_package(file: str) -> str | None:
    """For an installed file, its path from the name of its package on. None for any other."""
    if file.startswith(PACKAGE):  # wherever it is installed
        return f"paddle_ext/{file.removeprefix(PACKAGE)}"
    return next((file.rpartition(each)[2] for each in _INSTALLED if each in file), None)


def is_standard_library(file: str) -> bool:
    return file.startswith(_STANDARD_LIBRARY) and within_package(file) is None


def is_users(file: str) -> bool:
    return within_package(file) is None and not is_standard_library(file)


def shown(file: str, line: int) -> str:
    """A short "file:line", with the path from its package or from the working directory."""
    return f"{within_package(file) or file.removeprefix(os.getcwd() + os.sep)}:{line}"
