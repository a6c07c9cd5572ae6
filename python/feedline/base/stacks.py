"""Python stacks as a user should see them: without the engine's own frames."""

import itertools
import os
import re
import traceback
from types import FrameType, TracebackType
from typing import Any, NamedTuple

_ENGINE_DIRECTORY = os.path.dirname(os.path.dirname(__file__)) + os.sep
_DUMPED_FRAME = re.compile(r'^  File "(.*)", line (\d+) in (.*)$', re.MULTILINE)
_THREAD_HEADING = re.compile(r"^(Current thread|Thread) (0x[0-9a-f]+).*$", re.MULTILINE)
_MOST_DUMPED_THREADS = 100  # faulthandler's limit


class Frame(NamedTuple):
    """One line of a stack."""

    file: str
    line: int
    function: str


def _in_engine(file: str) -> bool:
    return file.startswith(_ENGINE_DIRECTORY)


def user_traceback(trace: TracebackType | None, *hidden: str) -> TracebackType | None:
    """The traceback without the frames of the engine, and of files in the `hidden` directories."""
    entries = []
    while trace:
        if not trace.tb_frame.f_code.co_filename.startswith((_ENGINE_DIRECTORY, *hidden)):
            entries.append(trace)
        trace = trace.tb_next
    for entry in reversed(entries):  # Ctrl-C can strike at an instruction that has no line
        trace = TracebackType(trace, entry.tb_frame, entry.tb_lasti, entry.tb_lineno or 0)
    return trace


def frames_of(place: TracebackType | FrameType | None) -> list[Frame]:
    """Oldest first: the frames that an exception has passed through, or those of a live stack."""
    extract: Any = traceback.extract_stack if type(place) is FrameType else traceback.extract_tb
    return [Frame(each.filename, each.lineno or 0, each.name) for each in extract(place)]


def render(frames: list[Frame]) -> str:
    """Formats frames, oldest first. It shows only the user's, from the worker's loop inwards."""
    inside = itertools.takewhile(lambda frame: not _is_worker_loop(frame), reversed(frames))
    shown = [(*frame, None) for frame in inside if not _in_engine(frame.file)]
    return "".join(traceback.format_list(shown[::-1]))


def _is_worker_loop(frame: Frame) -> bool:
    """A worker's loop is named `serve`. Beyond it lie the frames of a forked worker's parent."""
    return frame.function == "serve" and _in_engine(frame.file)


def dump(frames: list[Frame]) -> bytes:
    """Writes frames as faulthandler does."""
    lines = [f'  File "{file}", line {line} in {name}\n' for file, line, name in reversed(frames)]
    return "".join(["Current thread 0x0:\n", *lines]).encode("ascii", "backslashreplace")


def parse(dumped: bytes, crashed: bool, thread: int = 0) -> list[Frame]:
    """One thread's frames from faulthandler's output, oldest first.

    That is `thread` if given, else the one that crashed, else the main one, which is dumped last.
    """
    pieces = _THREAD_HEADING.split(dumped.decode("unicode_escape", "replace"))
    texts = pieces[3::3]
    wanted = [
        text
        for heading, number, text in zip(pieces[1::3], pieces[2::3], texts, strict=True)
        if (int(number, 16) == thread if thread else crashed and heading == "Current thread")
    ]
    text = (wanted or (texts if len(texts) < _MOST_DUMPED_THREADS else []) or [""])[-1]
    return [Frame(file, int(line), name) for file, line, name in _DUMPED_FRAME.findall(text)][::-1]
