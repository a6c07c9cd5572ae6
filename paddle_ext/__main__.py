"""The command line: `python -m paddle_ext run ...` and `python -m paddle_ext doctor ...`."""

import argparse
import sys

from ._cli.run import run
from ._versions import require_supported_paddle


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m paddle_ext")
    commands = parser.add_subparsers(dest="command", required=True)
    run_parser = commands.add_parser(
        "run",
        usage="%(prog)s (SCRIPT | -m MODULE) [ARGS ...]",
        help="run an unedited script with paddle.io.DataLoader replaced",
    )
    doctor = commands.add_parser("doctor", help="find out why a loader is slow, and what to set")
    doctor.add_argument(
        "target", metavar="FILE.py:FUNCTION", help="a function that makes the loader"
    )
    doctor.add_argument("--trace", metavar="FILE", help="write a timeline that Perfetto opens")
    doctor.add_argument(
        "--seconds", type=float, default=3, help="time for each worker count (default 3)"
    )

    # argparse would also read the script's own options.
    match sys.argv[1:]:
        case ["run", "-m", module, *arguments]:
            run(module, arguments, as_module=True)
        case ["run", script, *arguments] if not script.startswith("-"):
            run(script, arguments, as_module=False)
        case _:
            options = parser.parse_args()
            if options.command == "run":
                run_parser.error("name a script or a module")
            if not options.seconds > 0:
                doctor.error("--seconds must be above 0")
            require_supported_paddle()
            from ._cli.doctor import examine

            examine(options.target, options.seconds, options.trace)


if __name__ == "__main__":
    main()
