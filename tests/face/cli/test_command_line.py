"""`run` as a stand-in for `python`. These scripts import no Paddle, which keeps them quick."""

import importlib.metadata
import signal
import sys

import pytest

from paddle_ext.__main__ import main
from paddle_ext._outside import DECLARED
from support.scripts import python

WHAT_A_SCRIPT_SEES = """
import pickle, sys
class Row:
    pass
assert type(pickle.loads(pickle.dumps(Row()))) is Row
heavy = {"numpy", "paddle", "paddle_ext", "feedline"} & set(sys.modules)
print(__name__, __file__, sys.argv, sys.path, heavy, sys.flags.optimize, sys.stdout.write_through)
print(getattr(sys.modules.get("sitecustomize"), "whose", None))
sys.exit(6)
"""


@pytest.mark.parametrize(
    ("options", "target"),
    [([], ["训练 1/train.py"]), (["-u", "-O"], ["-m", "训练 1.train"]), ([], ["训练 1"])],
    ids=["script", "module", "folder"],
)
def test_the_command_gives_a_script_what_python_does(tmp_path, options, target):
    (tmp_path / "训练 1").mkdir()
    for name in ("train.py", "__main__.py"):
        (tmp_path / "训练 1" / name).write_text(WHAT_A_SCRIPT_SEES)
    (tmp_path / "bin").mkdir()
    (tmp_path / "bin" / "paddle-ext").write_text("from paddle_ext.__main__ import main; main()")
    (tmp_path / "site").mkdir()
    if "-m" in target:
        (tmp_path / "site" / "sitecustomize.py").write_text("whose = 'the user'")
    path = ":".join([str(tmp_path / "site"), *sys.path])
    words = [*target, "--help", "-m", "--seed", "--", "a b"]
    plain, ours = (
        python(*options, *runner, *words, cwd=tmp_path, expect=6, PYTHONPATH=path)
        for runner in (
            [],
            ["bin/paddle-ext", "run", "--image-cache=1GB", "--timeout", "5", "--no-in-order"],
        )
    )
    assert ours.stdout == plain.stdout and ("the user" in ours.stdout) == ("-m" in target)
    (line,) = ours.stderr.splitlines()
    assert "switch is on" in line and line.endswith("--image-cache 1GB --timeout 5 --no-in-order")


def test_a_shell_script_runs_and_its_signal_is_the_commands(tmp_path):
    (tmp_path / "train.sh").write_text('echo "$1"; kill -PIPE $$')
    words = ["-m", "paddle_ext", "run", "train.sh", "a b"]
    assert python(*words, cwd=tmp_path, expect=-signal.SIGPIPE).stdout == "a b\n"


def test_a_folder_does_not_hide_the_program_of_its_name(tmp_path):
    (tmp_path / "echo").mkdir()
    assert python("-m", "paddle_ext", "run", "echo", "a", cwd=tmp_path).stdout == "a\n"


@pytest.mark.parametrize("name", ["run", "doctor"])
def test_a_program_that_cannot_start_is_named(tmp_path, name):
    (tmp_path / "go").write_text("#!/absent/shell")
    (tmp_path / "go").chmod(0o700)
    err = python("-m", "paddle_ext", name, "go", cwd=tmp_path, expect=1).stderr
    assert f"cannot start {tmp_path}/go" in err and "Traceback" not in err


def test_an_interpreter_without_paddle_ext_runs_and_says_so(tmp_path):
    python("-m", "venv", "--without-pip", tmp_path / "other")
    (tmp_path / "paddle.py").touch()
    script = 'PYTHONPATH=${PYTHONPATH%%:*} other/bin/python -c "import paddle; print(1)"'
    result = python("-m", "paddle_ext", "run", "sh", "-c", script, cwd=tmp_path)
    assert result.stdout == "1\n" and "other/bin/python runs Paddle's own" in result.stderr


@pytest.fixture
def command(monkeypatch, capsys):
    """For those that end before they start anything."""

    def call(*words):
        monkeypatch.setattr(sys, "argv", ["paddle-ext", *words])
        monkeypatch.setattr("os.execvpe", lambda *_: pytest.fail("the script was started"))
        try:
            code = main()
        except SystemExit as request:
            code = request.code
        return code or 0, "".join(capsys.readouterr())

    return call


@pytest.mark.parametrize(
    ("words", "expected"),
    [
        ("train.py", "invalid choice"),
        ("run", "name a script"),
        ("run --seed 0", "name a script"),
        ("run absent.py", "absent.py"),
        ("run --sed=0 -c 1", "unrecognized"),
        ("run --seed -1 -c 1", "at least 0"),
        ("run --seed train.py -c 1", "must be an integer"),
        ("run --fetch-concurrency 1000000 -c 1", "at most"),
        ("run --timeout nan -c 1", "at least 0"),
        ("run --image-cache lots -c 1", "8GB"),
        ("run --uint16 int8 -c 1", "bfloat16"),
        ("run --ray-options [1] -c 1", "must be a dict"),
        ("run --shared-memory-dir absent -c 1", "writable directory"),
        ("doctor --fetch-concurrency 0 -c 1", "at least 1"),
        ("doctor --seconds 0 -c 1", "above 0"),
        ("doctor --loader 0 -c 1", "from 1"),
        ("doctor --trace absent/trace.json -c 1", "writable directory"),
        ("doctor --trace . -c 1", "a file's name"),
        ("doctor absent.py:make", "FILE.py:FUNCTION"),
    ],
)
def test_mistakes_are_refused_before_the_script_starts(command, words, expected):
    code, text = command(*words.split())
    assert code == 2 and expected in text


def test_help_and_version(command):
    assert command("--version") == (0, f"paddle-ext {importlib.metadata.version('paddle-ext')}\n")
    assert command() == command("--help") and "paddle-ext run tools/train.py" in command()[1]
    code, text = command("run", "--help")
    assert code == 0 and all(f"--{name.replace('_', '-')}" in text for name in DECLARED)
