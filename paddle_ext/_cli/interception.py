"""Stops a script at the loader that the doctor is to examine. Control never returns to it."""

import collections
import contextlib
import functools
import itertools
import os
import sys
import threading
import traceback
from collections.abc import Callable, Iterator
from multiprocessing.connection import Client, Connection
from types import FrameType
from typing import Any, NoReturn

from feedline import reports
from paddle_ext._cli.examination import examine
from paddle_ext._cli.findings import Findings, Refusal, Tally
from paddle_ext._iterator import hide_internals
from paddle_ext._watching import Step

# On the way to a loader that is not made yet, each other one gives a batch an epoch, this often.
_MOST_EPOCHS = 3
_CHANGES_FILES = ("os.remove", "os.rename", "os.truncate", "shutil.rmtree")
_SAVES = {"save", "save_inference_model", "save_persistables", "save_vars", "save_file"}
_SAVING_MODULES = ("paddle.jit", "paddle.static", "paddle.distributed", "safetensors")


def report_to(doctor: str, find: Callable[[Connection], Findings | Refusal]) -> NoReturn:
    """Sends the doctor what `find` returns, and waits to be killed, or for the doctor to end."""
    try:
        for stream in (sys.stdout, sys.stderr):
            with contextlib.suppress(Exception):  # the script may have closed or replaced it
                stream.flush()
        link = Client(doctor, "AF_UNIX")
        link.poll(None)  # the doctor sends its request to the first caller only
        try:
            link.send(find(link))
        except Exception as error:
            hide_internals(error)
            link.send(Refusal("".join(traceback.format_exception(error)).rstrip()))
        link.recv()
    finally:
        os._exit(1)


class Interception:
    """Lets the script run up to its loader, and never lets it train on or save what it has.

    If another loader is iterated before the chosen one has been made, its epochs are cut to one
    batch. From then on the script is stopped before it can change a file.
    """

    def __init__(self, doctor: str, chosen: int | None) -> None:
        self._doctor, self._chosen = doctor, chosen
        self._chosen_loader: Any = None  # once it has been made
        self._loaders_made = 0
        self._pid = os.getpid()
        self._examiner: threading.Thread | None = None
        self._epochs = collections.Counter[int]()  # of the loaders on the way, by their numbers

    def made(self, loader: Any) -> None:
        self._loaders_made = loader._origin.number
        Tally(self._doctor).note(self._loaders_made)
        if self._loaders_made == self._chosen:
            self._chosen_loader = loader

    def begin(self, loader: Any) -> Callable[[Step], Any]:
        thread = threading.current_thread()
        if self._examiner and (thread is self._examiner or thread is not threading.main_thread()):
            return lambda step: step()  # the examined dataset or sampler has a loader of its own
        if self._chosen in (None, loader._origin.number):
            self._end(functools.partial(examine, loader))
        return functools.partial(self._step_of_another, loader._origin.number, itertools.count())

    def _step_of_another(self, number: int, calls: Iterator[int], step: Step) -> Any:
        call = next(calls)
        if call == 0:  # this is iter(), which suites call long before they train
            return step()
        if self._chosen_loader is not None:
            self._stop()
        if call > 1:
            raise StopIteration
        if not self._epochs:
            sys.addaudithook(self._stop_at_a_write)
            sys.setprofile(self._stop_at_a_save)
        self._epochs[number] += 1
        if self._epochs[number] > _MOST_EPOCHS:
            self._stop()
        return step()

    def _stop_at_a_write(self, event: str, arguments: tuple[Any, ...]) -> None:
        """After a cut-short epoch, what the script saves could replace a real checkpoint."""
        if event == "open":
            flags = arguments[2]
            writes = flags & (os.O_WRONLY | os.O_RDWR) and not flags & (os.O_APPEND | os.O_EXCL)
        else:
            writes = event in _CHANGES_FILES
        if writes and type(arguments[0]) is not int:
            path = os.fsdecode(arguments[0])
            if "__pycache__" not in path and not path.startswith(("/dev/", "/proc/")):
                self._stop_before(path)

    def _stop_at_a_save(self, frame: FrameType, event: str, _: object) -> None:
        """These write from native code, which raises no audit event."""
        if event == "call" and frame.f_code.co_name in _SAVES:
            module = str(frame.f_globals.get("__name__"))
            if module.startswith(_SAVING_MODULES):
                self._stop_before(f"files through {module}.{frame.f_code.co_name}")

    def _stop_before(self, path: str) -> None:
        """The examination itself, and the loaders' workers, may write what they like."""
        if not self._examiner and os.getpid() == self._pid:
            self._stop(path)

    def _stop(self, about_to_change: str | None = None) -> NoReturn:
        """Examines the chosen loader if it has been made, and else says why the script ends."""
        if self._chosen_loader is not None:
            self._end(functools.partial(examine, self._chosen_loader))
        text = reports.loader_out_of_reach(self._chosen, self._loaders_made, about_to_change)
        self._end(lambda _: Refusal(text))

    def _end(self, find: Callable[[Connection], Findings | Refusal]) -> NoReturn:
        sys.setprofile(None)
        self._examiner = self._examiner or threading.current_thread()
        report_to(self._doctor, find)
