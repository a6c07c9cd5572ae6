import contextlib
import dataclasses
import errno
import json
import re
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from paddle_ext.io import DataLoader, LoaderError
from support.data import MODES, Samples, identity, report, values
from support.scripts import python

pytestmark = pytest.mark.usefixtures("no_leftovers")


class WithConstructor(Exception):
    def __init__(self, code, *, path):
        super().__init__(f"code {code} in {path}")
        self.code, self.path = code, path


class OwnOSError(OSError):
    __slots__ = ("tries",)

    def __init__(self, tries):
        super().__init__(errno.EIO, "flaky disk", "数据.bin")
        self.tries = tries


def raising(make_error):
    def sample(index):
        if index == 5:
            raise make_error()
        return index

    return Samples(sample)


def caught_from(dataset, kind, **options):
    with pytest.raises(kind) as caught:
        list(DataLoader(dataset, **{"num_workers": 2} | options))
    assert type(caught.value) is kind
    return caught.value


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize(
    ("make_error", "attributes"),
    [
        (lambda: KeyError("label"), []),
        (lambda: FileNotFoundError(errno.ENOENT, "missing", "a.jpg"), ["errno", "filename"]),
        (lambda: UnicodeDecodeError("utf-8", b"\xff", 0, 1, "invalid"), ["start", "object"]),
        (lambda: json.JSONDecodeError("bad", "{", 1), ["pos"]),
        (lambda: subprocess.CalledProcessError(2, ["ffmpeg"]), ["returncode"]),
        (lambda: WithConstructor(3, path="x"), ["code", "path"]),
        (lambda: OwnOSError(4), ["errno", "tries"]),
        (lambda: SyntaxError("bad", ("f.py", 1, 2, "x")), ["lineno"]),
        (KeyboardInterrupt, []),
    ],
)
def test_an_exception_arrives_whole_after_the_good_batches(mode, make_error, attributes):
    expected, seen = make_error(), []
    with pytest.raises(type(expected)) as caught:
        for batch in DataLoader(raising(make_error), batch_size=2, **MODES[mode]):
            seen += values([batch])
    error = caught.value
    assert seen == [0, 1, 2, 3]
    assert (type(error), error.args, str(error)) == (type(expected), expected.args, str(expected))
    assert [getattr(error, name) for name in attributes] == [
        getattr(expected, name) for name in attributes
    ]
    who = "DataLoader" if mode == "no workers" else "DataLoader worker(0)"
    assert f"{who} caught {type(expected).__name__} while loading sample 5" in report(error)
    assert "raise make_error()" in report(error)
    assert "feedline" not in report(error)


@pytest.mark.parametrize("method", ["fork", "forkserver"])
def test_a_local_class_can_be_caught_by_name(method):
    class Local(Exception):
        pass

    assert caught_from(raising(lambda: Local("mine")), Local, start_method=method).args == ("mine",)


def test_a_class_that_only_the_worker_has():
    dataset = raising(lambda: type("Invented", (LookupError,), {})("new"))
    with pytest.raises(LookupError, match="new") as caught:
        list(DataLoader(dataset, num_workers=1))
    assert type(caught.value).__name__ == "Invented"


def test_unpicklable_parts_keep_their_text():
    def make_error():
        error = ValueError("held", threading.Lock())
        error.number, error.function, error.itself = 7, lambda: None, error
        return error

    error = caught_from(raising(make_error), ValueError)
    assert error.args[0] == "held" and "lock" in repr(error.args[1]) and error.number == 7


def test_what_cannot_be_rebuilt_keeps_its_whole_text():
    messages = {}

    class Elsewhere(Exception):
        def __str__(self):
            return messages.get(id(self), "")

    def make_error():
        error = Elsewhere()
        messages[id(error)] = "the real message"
        return error

    text = str(caught_from(raising(make_error), LoaderError))
    assert "Elsewhere: the real message" in text and "raise make_error()" in text


def test_causes_keep_their_types_and_tracebacks():
    def sample(_):
        try:
            try:
                {}["inner"]
            except KeyError:
                int("middle")
        except ValueError as error:
            raise OSError("outer") from error

    error = caught_from(Samples(sample), OSError)
    assert type(error.__cause__) is ValueError and type(error.__cause__.__context__) is KeyError
    assert '{}["inner"]' in report(error)


@pytest.mark.skipif(sys.version_info < (3, 11), reason="ExceptionGroup is new in 3.11")
def test_an_exception_group():
    from builtins import ExceptionGroup

    dataset = raising(lambda: ExceptionGroup("both", [KeyError(1), WithConstructor(2, path="p")]))
    assert [type(each) for each in caught_from(dataset, ExceptionGroup).exceptions] == [
        KeyError,
        WithConstructor,
    ]


@pytest.mark.parametrize("mode", [*MODES.values(), {"seed": 1}])
def test_a_sampler_fails_after_its_good_batches(mode):
    def sampler():
        yield from [[0], [1], [2], [3]]
        raise KeyError("sampler")

    seen = []
    with pytest.raises(KeyError) as caught:
        for batch in DataLoader(Samples(identity), batch_sampler=sampler(), **mode):
            seen += values([batch])
    assert seen == [0, 1, 2, 3]
    assert "from the sampler" in report(caught.value)


def test_indices_that_cannot_be_pickled():
    error = caught_from(Samples(identity), TypeError, batch_sampler=[[0], [threading.Lock()]])
    assert "Check the sampler" in report(error)


class BreaksOnArrival:
    def __reduce__(self):
        return int, ("not a number",)


@pytest.mark.parametrize(
    ("value", "verb"), [(threading.Lock(), "pickled"), (BreaksOnArrival(), "unpickled")]
)
def test_a_field_that_cannot_travel_is_named(value, verb):
    error = caught_from(
        Samples(identity), LoaderError, collate_fn=lambda _: {"ok": {1}, "meta": [0, value]}
    )
    assert f"batch['meta'][1] cannot be {verb}" in str(error)


@pytest.mark.parametrize("mode", ["no workers", "threads"])
def test_exit_in_a_thread_is_a_crash(mode):
    with pytest.raises(LoaderError, match="exit code 3 while loading sample 5"):
        list(DataLoader(raising(lambda: SystemExit(3)), **MODES[mode]))


@pytest.mark.parametrize("mode", ["no workers", "threads"])
def test_timeout_in_a_thread(mode):
    release = threading.Event()
    with pytest.raises(LoaderError, match=r"(?s)stuck while loading sample 0.*release\.wait"):
        list(DataLoader(Samples(lambda _: release.wait()), timeout=0.2, **MODES[mode]))
    release.set()


def test_a_frozen_exception_and_one_whose_text_changes_order():
    @dataclasses.dataclass(frozen=True)
    class Frozen(Exception):
        code: int

    assert caught_from(raising(lambda: Frozen(3)), Frozen).code == 3
    keys = set(range(0, 8000, 8)) - set(range(0, 7900, 8))
    assert caught_from(raising(lambda: KeyError(keys)), KeyError).args == (keys,)


@pytest.mark.parametrize("mode", ["no workers", "threads"])
def test_a_thread_that_cannot_start_ends_the_wait(mode, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr("paddle_ext._paddle.current_place", lambda: "not a place")
        iterator = iter(DataLoader([0], places="cpu", **MODES[mode]))
    with pytest.raises(LoaderError, match="while starting") as caught:
        next(iterator)
    assert caught.value.__cause__ is not None


@pytest.mark.parametrize("mode", MODES)
def test_a_failure_leaves_one_log_line(mode, caplog):
    iterator = iter(DataLoader(raising(lambda: OSError("truncated\nimage")), **MODES[mode]))
    for _ in range(9):
        with contextlib.suppress(Exception):
            next(iterator)
    (line,) = caplog.messages
    assert "sample 5" in line and "truncated" in line and "\n" not in line


def test_a_failure_to_start_leaves_one_log_line(caplog):
    with pytest.raises(LoaderError):
        iter(DataLoader([threading.Lock()], num_workers=1, start_method="spawn"))
    (line,) = caplog.messages
    assert "cannot be pickled" in line


def test_a_hang_on_the_parents_thread_pool_suspects_the_fork():
    with ThreadPoolExecutor(1) as pool:
        dataset = Samples(lambda index: pool.submit(int, index).result())
        assert dataset[0] == 0
        with pytest.raises(LoaderError, match=r'suspect the fork.*start_method="forkserver"'):
            list(DataLoader(dataset, num_workers=1, timeout=0.5))


def test_another_frameworks_tensor_is_named_in_full():
    foreign = type("Tensor", (), {"__dlpack__": None, "__module__": "torch"})
    with pytest.raises(TypeError, match=r"has type torch\.Tensor.*\.numpy\(\)"):
        list(DataLoader([foreign()]))


def test_ipython_shows_a_workers_frames():
    cell = """\
from paddle_ext.io import DataLoader
class Data:
    def __len__(self): return 1
    def __getitem__(self, index):
        index += 1
        return {}[index]
list(DataLoader(Data(), num_workers=1))
"""
    shown = python(
        "-m", "IPython", "--colors=nocolor", "--HistoryManager.enabled=False", "-c", cell, expect=1
    ).stdout
    assert re.search(r"[: ]6, in __getitem__", shown) and "> 6     return {}[index]" in shown
