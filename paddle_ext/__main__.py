"""The command line: `paddle-ext`, or `python -m paddle_ext`. It never imports Paddle."""

import argparse
import importlib.metadata
import os
import sys

from ._cli import flags
from ._cli.run import PYTHON_OPTIONS, command_for, run

_OVERVIEW = """\
Runs a training script, unedited, on a faster paddle.io.DataLoader that gives the same batches.

examples:
  paddle-ext run tools/train.py -c config.yml
  paddle-ext run -m paddle.distributed.launch --gpus 0,1 tools/train.py -c config.yml
  paddle-ext run --seed 0 --max-skipped 10 --image-cache 8GB --stats train.py
  paddle-ext doctor tools/train.py -c config.yml

Flags go before the script, and what follows it is the script's own.
`paddle-ext run --help` lists them."""
_COMMAND = "(SCRIPT | -m MODULE | PROGRAM) [ARGS ...]"


def _parsers() -> tuple[argparse.ArgumentParser, dict[str, argparse.ArgumentParser]]:
    parser = argparse.ArgumentParser(
        "paddle-ext", description=_OVERVIEW, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--version", action="store_true", help="show the version and exit")
    commands = parser.add_subparsers(dest="command", title="commands")

    def add(name: str, usage: str, summary: str, details: str) -> argparse.ArgumentParser:
        return commands.add_parser(
            name, usage=usage, help=summary, description=details, allow_abbrev=False
        )

    runner = add(
        "run",
        f"%(prog)s [FLAGS] {_COMMAND}",
        "run a script with the loader switched, on every rank",
        "Runs a script, a module, a shell script or a program. Each Python interpreter that it"
        " starts gets paddle_ext's DataLoader, with these options.",
    )
    runner.add_argument(
        "--stats",
        action="store_true",
        help="at exit, say how long the loop waited for each loader, and the slowest samples",
    )
    doctor = add(
        "doctor",
        f"%(prog)s [FLAGS] {_COMMAND}\n       %(prog)s [FLAGS] FILE.py:FUNCTION",
        "find out why a script's loader is slow, and what would help",
        "Runs the command until it iterates a loader, or calls a function that returns one. Then it"
        " profiles that loader, tries what might help, and ends the command, which never trains.",
    )
    doctor.add_argument(
        "--loader",
        type=int,
        metavar="N",
        help="examine the Nth loader that the script makes, not the first that it iterates",
    )
    doctor.add_argument("--seconds", type=float, default=3, help="time for each trial (default 3)")
    doctor.add_argument("--trace", metavar="FILE", help="write a timeline that Perfetto opens")
    for each in (runner, doctor):
        flags.add_to(each)
    return parser, {"run": runner, "doctor": doctor}


def _split(parser: argparse.ArgumentParser, words: list[str]) -> tuple[list[str], list[str]]:
    """Our flags, and the command. Given both, argparse would also read the script's own options."""
    count = 0
    while count < len(words) and words[count].startswith("-"):
        if words[count] == "--":
            return words[:count], words[count + 1 :]
        if words[count] in PYTHON_OPTIONS:
            break
        action = parser._option_string_actions.get(words[count])
        count += 2 if action and action.nargs != 0 else 1
    return words[:count], words[count:]


def _names_a_function(word: str) -> bool:
    file, _, function = word.rpartition(":")
    return bool(file) and function.isidentifier() and not os.path.exists(word)


def _can_be_written(file: str) -> bool:
    folder, name = os.path.split(file)
    if os.path.exists(file):
        return not os.path.isdir(file) and os.access(file, os.W_OK)
    return bool(name) and os.path.isdir(folder or ".") and os.access(folder or ".", os.W_OK)


def main() -> None:
    overview, parsers = _parsers()
    name, *words = sys.argv[1:] or ["--help"]
    if name not in parsers:
        if not overview.parse_args([name]).version:
            overview.error("name a command")
        print(f"paddle-ext {importlib.metadata.version('paddle-ext')}")
        return
    parser = parsers[name]
    own, command = _split(parser, words)
    of_function = name == "doctor" and bool(command) and _names_a_function(command[0])
    parsed = parser.parse_args(own + command[1:] if of_function else own)
    if not command:
        parser.error("name a script or a module")
    if of_function and not os.path.isfile(command[0].rpartition(":")[0]):
        parser.error(f"expected FILE.py:FUNCTION, with a file that exists, not {command[0]!r}")
    try:
        program = command_for(
            ["-m", "paddle_ext._cli.function", command[0]] if of_function else command
        )
    except OSError as error:
        parser.error(str(error))
    if name == "run":
        run(program, flags.given(parsed), parsed.stats)
    if not 0 < parsed.seconds < float("inf"):
        parser.error("--seconds must be above 0")
    if parsed.loader is not None and (of_function or parsed.loader < 1):
        parser.error("--loader counts a script's loaders from 1, and has no use with a function")
    if parsed.trace is not None and not _can_be_written(parsed.trace):
        parser.error(f"--trace needs a file's name in a writable directory, not {parsed.trace!r}")
    from ._cli.doctor import doctor  # `run` should not wait for its imports

    doctor(program, None if of_function else command, flags.given(parsed), parsed)


if __name__ == "__main__":
    main()
