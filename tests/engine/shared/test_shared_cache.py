import asyncio
import functools
import inspect
import multiprocessing
import pickle
import random
import threading
from dataclasses import dataclass

import cloudpickle
import numpy as np
import paddle
import pytest
from hypothesis import given
from hypothesis import strategies as st

from feedline.shared.calls import keys
from paddle_ext.io import DataLoader, SharedList, shared_cache
from support.data import MODES, Samples, values

pytestmark = pytest.mark.usefixtures("no_leftovers")


def counts(function):
    stats = function.stats()
    return stats["hits"], stats["misses"]


@pytest.mark.parametrize("mode", MODES)
def test_workers_and_epochs_share_results(mode):
    @shared_cache("1MB")
    def square(number):
        return number * number

    loader = DataLoader(Samples(square, 12), shuffle=True, **MODES[mode])
    for _ in range(3):
        assert sorted(values(loader)) == [number * number for number in range(12)]
    assert square(3) == 9 and counts(square) == (25, 12) and square.stats()["entries"] == 12


def test_it_fills_up_and_keeps_what_it_has():
    @shared_cache(10_000)
    def block(number, size=1000):
        return np.full(size, number, np.uint8)

    assert block(0, 20_000).size == 20_000  # one that is too large keeps no other out
    for _ in range(3):
        assert [block(number)[0] for number in range(20)] == list(range(20))
    assert block.stats()["entries"] == 8 and counts(block) == (16, 45)
    assert 8000 < block.stats()["bytes"] <= 10_000


@dataclass
class Point:
    x: float


def test_arguments_that_compare_equal_but_differ_have_their_own_keys():
    describe = shared_cache("1MB")(lambda *args, **kwargs: repr((args, sorted(kwargs.items()))))
    grid = np.arange(4).reshape(2, 2)
    singles = [1, 1.0, True, np.int64(1), np.float32(1), 0.0, -0.0, "1", b"1", bytearray(b"1")]
    singles += [None, (1,), [1], [True], {1}, frozenset({1}), {1: 2, 3: 4}, {3: 4, 1: 2}, "\ud800"]
    singles += [grid, grid.T, grid.ravel(), grid.view(np.float64), np.array(1), np.array([None])]
    singles += [Point(1), Point(1.0), paddle.to_tensor([1]), paddle.to_tensor([2]), int, float]
    calls = [((each,), {}) for each in singles]
    calls += [((), {}), ((1, 2), {}), ((1,), {"b": 2}), ((1, "b", 2), {}), ((), {"a": 1, "b": 2})]
    for _ in range(2):
        for args, kwargs in calls:
            assert describe(*args, **kwargs) == describe.__wrapped__(*args, **kwargs)
    assert counts(describe) == (len(calls), len(calls))


def test_equal_arguments_have_one_key_however_they_were_made():
    same = shared_cache("1MB")(lambda *args, **kwargs: 0)
    text, grid = "a text", np.arange(6).reshape(2, 3)
    for first, second in [
        ([text, text], [text, " ".join(text.split())]),
        (grid, np.asfortranarray(grid)),
        (grid, np.broadcast_to(grid, (2, 3))),
        (paddle.to_tensor([1]), paddle.to_tensor([1])),
        ({8, 0}, {0, 8}),
    ]:
        same(first)
        before = counts(same)
        same(second)
        assert counts(same) == (before[0] + 1, before[1])
    before = counts(same)
    same(a=1, b=2), same(b=2, a=1), same(a=[1], b=2), same(b=2, a=[1])
    assert counts(same) == (before[0] + 2, before[1] + 2)


NESTED = st.recursive(
    st.none() | st.booleans() | st.integers(-1, 1) | st.sampled_from([0.0, 1.0, "", "a", b"a"]),
    lambda inner: st.lists(inner, max_size=2) | st.lists(inner, max_size=2).map(tuple),
    max_leaves=3,
)


@given(st.lists(st.lists(NESTED, max_size=2).map(tuple), min_size=8, max_size=8))
def test_keys_are_equal_just_when_the_calls_are(calls):
    pairs = {(repr(args), keys.of_call(args, {})) for args in calls}
    assert len(pairs) == len(dict(pairs)) == len({key for _, key in pairs})


def test_each_call_gets_a_writable_value_of_its_own():
    table = np.arange(6).reshape(2, 3)
    frozen = np.frombuffer(b"abc", np.uint8)

    @shared_cache("1MB")
    def part(name):
        return {"row": table[0], "columns": table.T, "nested": {"x": [frozen]}}[name]

    for _ in range(3):
        row, columns, nested = part("row"), part("columns"), part("nested")
        assert row.tolist() == [0, 1, 2] and nested["x"][0].tobytes() == b"abc"
        assert columns.tolist() == table.T.tolist() and columns.flags.f_contiguous
        row[:] = columns[:] = nested["x"][0][:] = 9
        nested.clear()
    assert table.max() == 5 and counts(part) == (6, 3)


def test_results_keep_their_types():
    class Local(Point):
        pass

    results = [None, ..., b"", np.float32(2), np.array(3), np.zeros((0, 2), ">i2"), Local(1)]
    results += [np.array(["a"]), np.array([1], "M8[s]"), np.ma.array([1, 2], mask=[0, 1])]
    results += [type(None), np.zeros((1,) * 8), paddle.to_tensor([1.5])]
    result = shared_cache("1MB")(lambda number: results[number])
    for number, expected in [*enumerate(results)] * 2:
        assert type(result(number)) is type(expected) and repr(result(number)) == repr(expected)
    assert counts(result)[1] == len(results)


def test_exceptions_are_not_kept():
    failures = [OSError("try again")]

    @shared_cache("1MB")
    def read(_):
        if failures:
            raise failures.pop()
        return 1

    with pytest.raises(OSError, match="try again") as caught:
        read(0)
    assert caught.value.__context__ is None
    assert read(0) == read(0) == 1 and counts(read) == (1, 2)


def test_what_cannot_be_pickled_is_computed_each_time_and_logged_once(caplog):
    first = shared_cache("1MB")(lambda items: next(items))
    items = (number for number in range(3))
    assert [first(items) for _ in range(3)] == [0, 1, 2]
    lock = shared_cache("1MB")(lambda: threading.Lock())
    assert lock() is not lock()
    assert ["arguments" in line for line in caplog.messages] == [True, False]


def test_functions_of_one_name_do_not_mix():
    def adder(step):
        return shared_cache("1MB")(lambda number: number + step)

    adders = [adder(1), adder(2), shared_cache("1MB")(functools.partial(max, 7))]
    loader = DataLoader(Samples(lambda index: adders[index](0), 3), num_workers=2)
    assert values(loader) == values(loader) == [1, 2, 7]
    cell = "@shared_cache('1MB')\ndef f(x): return helper(x)"
    notebook = {"shared_cache": shared_cache, "__name__": "__main__"}
    for helper in (abs, str):
        notebook["helper"] = helper
        exec(cell, notebook)
        assert notebook["f"](-1) == helper(-1)


def test_a_coroutine_function_stays_one():
    @shared_cache("1MB")
    async def fetch(number):
        await asyncio.sleep(0)
        return [number]

    assert inspect.iscoroutinefunction(fetch)
    assert asyncio.run(fetch(1)) == asyncio.run(fetch(1)) == [1] and counts(fetch) == (1, 1)


@pytest.mark.parametrize("mode", MODES)
def test_a_method_is_keyed_by_what_it_reads_of_self(mode, tmp_path):
    class Scaled:
        def __init__(self, scale):
            self.scale, self.rows, self.epoch, self.file = scale, list(range(0, 4000, 10)), 0, None
            self.calls = open(tmp_path / str(scale), "ab", 0)  # noqa: SIM115

        @property
        def factor(self):
            return self.scale

        @shared_cache("1MB")
        def load(self, index):
            self.calls.write(b".")
            self.file = self.file or (number for number in ())  # it cannot be pickled
            return self.rows[index] * self.factor

        def __getitem__(self, index):
            self.last = index
            return self.load(index)

        def __len__(self):
            return 4

    one, two = Scaled(1), Scaled(2)
    loader = DataLoader(one, shuffle=True, **MODES[mode])
    for one.epoch in range(3):
        assert sorted(values(loader)) == [0, 10, 20, 30]
    assert (tmp_path / "1").read_text() == "...."
    assert values(DataLoader(two, **MODES[mode])) == [0, 20, 40, 60]
    one.scale = 3
    assert sorted(values(loader)) == [0, 30, 60, 90]
    one.rows[1] = 11
    assert sorted(values(loader)) == [0, 33, 60, 90]
    one.calls.close(), two.calls.close()


def test_what_a_method_assigns_changes_no_key_of_a_call_that_overlaps():
    class Remote:
        client = None

        @shared_cache("1MB")
        async def read(self, number):
            self.client = self.client or (each for each in ())
            await asyncio.sleep(0)
            return number

    async def read_all(remote):
        return await asyncio.gather(*map(remote.read, range(5)))

    for remote in [Remote(), Remote()] * 2:
        assert asyncio.run(read_all(remote)) == list(range(5))
    assert counts(Remote.read) == (15, 5)


def test_a_method_sees_changes_by_any_route():
    def helper(owner):
        return owner.size

    class Base:
        size = 1

        def inherited(self):
            return self.size

    class Owner(Base):
        def __init__(self):
            self.rows, self.settings = list(range(1000)), {"size": 1}

        passed = shared_cache("1MB")(lambda self: helper(self))
        by_name = shared_cache("1MB")(lambda self: getattr(self, "size"))  # noqa: B009
        in_a_closure = shared_cache("1MB")(lambda self: max(self.size for _ in "x"))
        by_method = shared_cache("1MB")(lambda self: self.inherited())
        of_settings = shared_cache("1MB")(lambda self: self.settings["size"])
        row = shared_cache("1MB")(lambda self, index: self.rows[index])

        @shared_cache("1MB")
        def by_super(self):
            return super().inherited()

    owner = Owner()
    methods = [owner.passed, owner.by_name, owner.in_a_closure, owner.by_method, owner.by_super]
    methods += [owner.of_settings, shared_cache("1MB")(owner.inherited)]
    for size, holder in [(1, Base), (2, Base), (3, owner), (4, owner)]:
        holder.size = owner.settings["size"] = size
        assert [method() for method in methods * 2] == [size] * 14
    assert {counts(method) for method in methods} == {(4, 4)}
    for seed in range(3):
        random.Random(seed).shuffle(owner.rows)
        assert owner.row(1) == owner.rows[1]


def test_owners_without_a_dict_and_large_attributes(tmp_path):
    class Slotted:
        __slots__ = ("rows",)
        row = shared_cache("1MB")(lambda self, index: int(self.rows[index]))
        double = shared_cache("1MB")(staticmethod(lambda number: 2 * number))

    np.save(tmp_path / "rows.npy", np.arange(10))
    mapped, owner = np.load(tmp_path / "rows.npy", mmap_mode="r"), Slotted()
    for rows in [mapped[:5], mapped[5:], SharedList([7]), SharedList([8])] * 2:
        owner.rows = rows
        assert owner.row(0) == rows[0]
    assert counts(Slotted.row) == (4, 4) and owner.double(2) == 4


def test_an_attribute_that_only_a_worker_has_is_reported(capfd):
    class Reader(Samples):
        @shared_cache("1MB")
        def __getitem__(self, index):
            return self.source.gi_frame.f_locals["worker"]

    def source(worker):
        yield

    def init(worker):
        import logging

        logging.getLogger("paddle_ext").addHandler(logging.StreamHandler())
        dataset.source = source(worker)

    dataset = Reader(None)
    loader = DataLoader(dataset, batch_sampler=[[0]] * 4, num_workers=2, worker_init_fn=init)
    assert values(loader) == [0, 1, 0, 1]
    assert capfd.readouterr().err.count("depends on self.source") == 1


def test_it_serves_any_fork_and_survives_a_plain_pickle():
    double = shared_cache("1MB")(lambda number: 2 * number)
    child = multiprocessing.get_context("fork").Process(target=double, args=[3])
    child.start(), child.join(), child.close()
    copy = pickle.loads(cloudpickle.dumps(double))
    assert copy(3) == 6 and counts(copy) == (1, 0)


def test_bad_uses_are_refused():
    for size, kind in [(0, ValueError), ("much", ValueError), (None, TypeError), (abs, TypeError)]:
        with pytest.raises(kind, match="size"):
            shared_cache(size)
    for function in (3, lambda: (yield)):
        with pytest.raises(TypeError, match="returns its result"):
            shared_cache("1MB")(function)
