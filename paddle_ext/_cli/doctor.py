"""The doctor's own process: it starts the user's command, hears the findings, and ends the command.

    doctor ---- starts ----> launcher, shell or script ----> ranks
      ^                                                        |
      +-- socket <-- the first to reach a loader examines it --+  (the others wait there)

The command is killed from outside, so no `except`, `finally`, exit handler or later line of a shell
script gets to train or to save anything.
"""

import argparse
import contextlib
import json
import os
import shutil
import signal
import socket
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any

import psutil
from tqdm import tqdm

from feedline import reports
from paddle_ext._cli import diagnosis
from paddle_ext._cli.findings import Findings, Refusal, Request, Tally
from paddle_ext._cli.run import environment
from paddle_ext._outside import settings

_POLL_SECONDS = 0.05

# Given the path of the doctor's socket, the command and its environment.
Launch = Callable[[str], tuple[list[str], dict[str, str]]]


def doctor(
    program: list[str], words: list[str] | None, flags: dict[str, Any], parsed: argparse.Namespace
) -> None:
    """`words` is the command as the user gave it; None where `program` calls a function."""
    flags = settings.flags | flags

    def launch(address: str) -> tuple[list[str], dict[str, str]]:
        if words is None:
            return [*program, address], environment(flags=flags)
        variables = environment(flags=flags, doctor=address, chosen_loader=parsed.loader)
        return program, variables | {reports.SWITCH_VARIABLE: "run"}

    findings = _consult(launch, Request(parsed.seconds, bool(parsed.trace)), parsed.loader)
    if parsed.trace:
        Path(parsed.trace).write_text(json.dumps(diagnosis.trace(findings.trials)))
        print(reports.timeline_written(parsed.trace))
    command = None if words is None else ([*_own_name(), "run"], words)
    print(f"\n{diagnosis.report(findings, flags, command)}")


def _own_name() -> list[str]:
    """As the user has called us, so that it works when pasted into the same shell."""
    if sys.argv[0].endswith("__main__.py"):
        return [sys.orig_argv[0], "-m", "paddle_ext"]
    name = os.path.basename(sys.argv[0])
    return [name if shutil.which(name) == sys.argv[0] else sys.argv[0]]


def _consult(launch: Launch, request: Request, chosen: int | None) -> Findings:
    """Runs the command until it answers, and kills it. Without findings, exits and says why."""
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        if signal.getsignal(number) != signal.SIG_IGN:
            signal.signal(number, lambda number, _: sys.exit(128 + number))
    with (
        tempfile.TemporaryDirectory(prefix="paddle-ext-") as folder,
        socket.socket(socket.AF_UNIX) as listener,
        # The link closes last, or the examined process would end first and its shell would go on.
        contextlib.ExitStack() as after_the_kill,
    ):
        listener.bind(os.path.join(folder, "doctor"))
        listener.listen()
        with _running(*launch(listener.getsockname())) as process:
            link = _first_to_call(listener, process)
            answer = link and _hear(after_the_kill.enter_context(link), request)
        loaders_made = Tally(listener.getsockname()).most()
    if isinstance(answer, Findings):
        return answer
    if isinstance(answer, Refusal):
        sys.exit(answer.text)
    if link:
        sys.exit(reports.examination_died())
    if not (code := process.returncode):
        sys.exit(reports.no_loader_reached(chosen, loaders_made))
    print(reports.command_failed(code), file=sys.stderr)
    sys.exit(code if code > 0 else 128 - code)


@contextlib.contextmanager
def _running(command: list[str], variables: dict[str, str]) -> Iterator[subprocess.Popen[bytes]]:
    # In a session of its own it gets no Ctrl-C, on which scripts save a checkpoint.
    try:
        process = subprocess.Popen(command, env=variables, start_new_session=True)
    except OSError as error:
        sys.exit(reports.cannot_start(command[0], error))
    with process:
        try:
            yield process
        finally:
            if process.poll() is None:
                _kill_tree(psutil.Process(process.pid))


def _kill_tree(root: psutil.Process) -> None:
    """The launcher gives each rank a session of its own, so no process group holds them all."""
    stopped: list[psutil.Process] = []
    # All are stopped first, lest one react to another's death, or start one more.
    while found := [each for each in [root, *root.children(True)] if each not in stopped]:
        for each in found:
            with contextlib.suppress(psutil.Error):
                each.suspend()
        stopped += found
    for each in stopped:
        with contextlib.suppress(psutil.Error):
            # multiprocessing's tracker ends by itself, once it has removed what the others leave.
            if each != root and "multiprocessing.resource_tracker" in " ".join(each.cmdline()):
                each.resume()
            else:
                each.kill()
    psutil.wait_procs([each for each in stopped if each != root], timeout=1)


def _first_to_call(listener: socket.socket, process: subprocess.Popen[bytes]) -> Connection | None:
    """The link to the first process that offers a loader. None if the command ends before that."""
    listener.settimeout(_POLL_SECONDS)
    while process.poll() is None:
        with contextlib.suppress(TimeoutError):
            return Connection(listener.accept()[0].detach())
    return None


def _hear(link: Connection, request: Request) -> object:
    """Shows each line of progress, until the answer comes. None if the other side has died."""
    with (
        tqdm(bar_format="{elapsed} {desc}", leave=False, disable=None) as progress,
        contextlib.suppress(EOFError, ConnectionError),
    ):
        link.send(request)
        while isinstance(message := link.recv(), str):
            progress.set_description_str(message)
        return message
    return None
