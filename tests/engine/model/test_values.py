"""Values that stock loses or garbles."""

import collections
import datetime
import types

import numpy as np
import paddle
import pytest

from paddle_ext.io import DataLoader, LoaderError
from support.data import MODES, Samples, Stream, block, identity, plain, report, values


@pytest.fixture(params=MODES)
def load(request, no_leftovers):
    def load(make, length=4, **options):
        return list(
            DataLoader(Samples(make, length), **{"batch_size": 2} | MODES[request.param] | options)
        )

    return load


@pytest.mark.parametrize("size", [3, 200])
@pytest.mark.parametrize(
    "view", [lambda x: x.T, lambda x: x[1:, ::2], lambda x: x[1], lambda x: x[::-1]]
)
def test_tensor_views_from_collate(load, view, size):
    whole = np.arange(size * (size + 1), dtype=np.float32).reshape(size, -1)
    for batch in load(identity, collate_fn=lambda _: view(paddle.to_tensor(whole))):
        np.testing.assert_array_equal(batch.numpy(), view(whole))


@pytest.mark.parametrize(
    "batch", [None, "text", b"", 0, [], {}, ["_paddle_field_0"], {"_paddle_field_": "\udc80"}]
)
def test_batches_with_no_array(load, batch):
    assert load(identity, collate_fn=lambda _: batch) == [batch, batch]


def test_other_objects_pass_through_with_their_identity(load):
    shared = types.SimpleNamespace(when=datetime.date(2020, 1, 2))
    first, _ = load(identity, collate_fn=lambda _: {frozenset("k"): shared, "again": (shared, {1})})
    assert first == {frozenset("k"): shared, "again": [shared, {1}]}
    assert first[frozenset("k")] is first["again"][0]


@pytest.mark.parametrize(
    "dtype", ["bool", "uint32", "uint64", ">f4", ">i8", ">u4", "longlong", "complex128"]
)
@pytest.mark.parametrize("shape", [(), (0,), (2, 0, 3), (3,), (5000,)])
@pytest.mark.parametrize("collate_fn", [None, lambda rows: np.array(rows, rows[0].dtype)])
def test_numeric_types(load, dtype, shape, collate_fn):
    (batch,) = load(lambda index: np.full(shape, index, dtype)[()], 2, collate_fn=collate_fn)
    assert paddle.is_tensor(batch) == (np.dtype(dtype).kind != "u" or hasattr(paddle, "uint64"))
    assert np.asarray(batch).dtype == np.dtype(dtype).newbyteorder("=")
    assert tuple(batch.shape) == (2, *shape)
    np.testing.assert_array_equal(np.asarray(batch), [np.zeros(shape), np.ones(shape)])


@pytest.mark.parametrize(
    "make",
    [
        lambda index: np.array(["a" * (index + 1), "字"]),
        lambda index: np.array([b"x"] * 5000),
        lambda index: np.array([{"n": index}, None]),
        lambda index: np.datetime64(f"2020-01-0{index + 1}"),
        lambda index: np.timedelta64(1, "sh"[index]),
        lambda index: np.array([(index, 0.5)], [("a", ">i4"), ("b", "f8")]),
        lambda index: 2**70 * index,
    ],
)
def test_arrays_that_paddle_has_no_type_for(load, make):
    (batch,) = load(make, 2)
    assert isinstance(batch, np.ndarray)
    assert batch.tolist() == np.array([make(0), make(1)]).tolist()


def test_none_and_optional_text(load):
    (batch,) = load(lambda index: {"never": None, "maybe": [None, "x"][index]}, 2)
    assert batch == {"never": [None, None], "maybe": [None, "x"]}


def test_a_dataset_that_reuses_its_buffer(load):
    buffers = collections.defaultdict(lambda: np.zeros(3))

    def refill(index):
        buffer = buffers[index // 2]
        buffer[:] = index
        return buffer

    assert values(load(refill)) == [0, 1, 2, 3]


@pytest.mark.parametrize("options", [{"batch_size": None}, {"collate_fn": lambda rows: rows[0]}])
def test_tensors_never_alias_the_dataset(load, options):
    array = np.zeros(5000, np.float32)
    for source in (array, paddle.to_tensor(array)):
        for batch in load(lambda _, source=source: source, **options):
            assert batch.data_ptr() % 64 == 0
            batch.add_(paddle.ones_like(batch))
            assert batch.numpy().max() == 1
        assert not np.asarray(source).any()


def test_one_array_in_two_fields_gives_independent_tensors(load):
    def twice(rows):
        stacked = np.stack(rows)
        return stacked, stacked, stacked.reshape(-1)

    first, *others = load(block, 2, collate_fn=twice)[0]
    first.zero_()
    assert [int(other.sum()) for other in others] == [4096, 4096]


def test_an_array_that_collate_keeps_is_copied(load):
    kept = {}

    def reuse(rows):
        info = paddle.io.get_worker_info()
        buffer = kept.setdefault(info and info.id, np.zeros((2, 4096), np.int32))
        buffer[:] = rows
        return buffer

    assert values(load(block, 20, collate_fn=reuse)) == list(range(20))


def test_an_array_that_collate_grows(load):
    def grow(rows):
        grown = np.fromiter((value for row in rows for value in row), np.int32)
        return grown.reshape(len(rows), -1)

    assert values(load(block, collate_fn=grow)) == [0, 1, 2, 3]


@pytest.mark.parametrize("size", [1, 5000])
def test_uint16(load, size):
    def depth(_):
        return {"depth": np.full(size, 16256, np.uint16)}

    with pytest.raises(TypeError, match=r"batch\['depth'\] is a uint16 array"):
        load(depth)
    for choice, value in (("int32", 16256), ("bfloat16", 1)):
        tensor = load(depth, uint16=choice)[0]["depth"]
        assert tensor.dtype == getattr(paddle, choice)
        assert tensor.cast("float32").numpy().tolist() == [[value] * size] * 2


def test_a_mapping_with_defaults_is_asked_for_the_first_samples_keys(load):
    batch = load(lambda index: collections.Counter("a" if index % 2 else "aab"))[0]
    assert {key: counts.tolist() for key, counts in batch.items()} == {"a": [2, 1], "b": [1, 0]}


@pytest.mark.parametrize("dtype", ["bfloat16", "float8_e4m3fn"])
def test_tensors_of_types_that_numpy_lacks(load, dtype):
    tensor = paddle.to_tensor([1.0, 2.0]).cast(dtype)
    assert plain(load(lambda _: tensor, batch_size=None)[0]) == plain(tensor)


@pytest.mark.parametrize(
    ("first", "other", "kind", "words"),
    [
        (
            np.zeros(2),
            np.zeros(3),
            ValueError,
            r"sample 2 has shape \(2,\), but sample 3 has shape \(3,\)",
        ),
        (
            paddle.zeros([2]),
            paddle.zeros([3]),
            ValueError,
            r"2 has shape \(2,\), but sample 3 has shape \(3,\)",
        ),
        ([1], [1, 2], ValueError, "sample 2 has 1 items, but sample 3 has 2"),
        ([], [1], ValueError, "sample 2 has 0 items, but sample 3 has 1"),
        ({"a": 1}, {"b": 1}, ValueError, r"\['a'\]: sample 2 has this key, but sample 3 lacks it"),
        ({"a": 1}, {"a": 1, "b": 1}, ValueError, r"\['b'\]: sample 2 lacks this key, but sample 3"),
        ({"a": 1}, collections.OrderedDict(), ValueError, "sample 2 has this key, but sample 3"),
        ({"a": 1}, [1], TypeError, "sample 2 has type dict, but sample 3 has type list"),
        (1, None, TypeError, "sample 2 has type int64, but sample 3 has type NoneType"),
        (None, 1, TypeError, "sample 2 has type NoneType, but sample 3 has type int"),
        (1, "1", TypeError, "but sample 3 has type str"),
        (np.zeros(1), np.array(["a"]), TypeError, "but sample 3 has type <U1"),
        (object(), object(), TypeError, "sample 2 has type object"),
    ],
)
def test_samples_that_cannot_be_collated(load, first, other, kind, words):
    with pytest.raises(kind, match=r"batch\['x'\]\[0\].*" + words.removeprefix(r"sample ")):
        load(lambda index: {"x": [0 if index < 2 else first if index == 2 else other]})


@pytest.mark.parametrize("collate_fn", [None, identity])
def test_cycles_meet_the_depth_limit(load, collate_fn):
    cycle = []
    cycle.append(cycle)
    with pytest.raises(ValueError, match="deeper than the limit of 100"):
        load(lambda _: cycle, collate_fn=collate_fn)


def test_stop_iteration_is_an_error(load):
    with pytest.raises(LoaderError, match="StopIteration") as caught:
        load(lambda index: next(iter(())) if index == 3 else index)
    assert "sample 3" in report(caught.value)


def test_long_text_and_index_batches(load):
    text = "字" * 3_000_000
    assert load(lambda index: f"{index}{text}", 2) == [[f"0{text}", f"1{text}"]]
    assert values(load(identity, 900_000, batch_size=300_000)) == list(range(900_000))


def test_a_sampler_that_reuses_its_list(load):
    def sampler():
        indices = [0]
        for indices[0] in range(8):
            yield indices

    assert values(load(identity, batch_size=1, batch_sampler=sampler())) == list(range(8))


@pytest.mark.parametrize("method", ["fork", "thread"])
def test_a_persistent_stream_is_whole_in_every_epoch(method):
    loader = DataLoader(
        Stream(identity, 10),
        batch_size=4,
        num_workers=2,
        persistent_workers=True,
        start_method=method,
    )
    assert [sorted(values(loader)) for _ in range(3)] == [list(range(10))] * 3


@pytest.mark.parametrize("kind", [Samples, Stream])
@pytest.mark.parametrize("method", ["fork", "thread"])
def test_persistent_workers_start_cleanly_after_a_break(kind, method):
    dataset = kind(lambda index: (block(index), str(index)), 12)
    loader = DataLoader(dataset, num_workers=2, persistent_workers=True, start_method=method)
    for taken in range(5):
        older = iter(loader)
        for _ in range(taken):
            next(older)
        assert [(int(x[0, 0]), text) for x, text in loader] == [(i, [str(i)]) for i in range(12)]
        with pytest.raises(LoaderError, match="newer iter"):
            next(older)


def test_two_places_drop_nothing_in_dynamic_mode(load):
    assert values(load(identity, 10, places=[paddle.CPUPlace()] * 2)) == list(range(10))


def test_a_misspelt_key_in_the_last_sample_harms_no_other_batch(load):
    def sample(index):
        return {"image": np.full(1 << 20, index), "lable" if index == 3 else "label": 0}

    with pytest.raises(ValueError, match="sample 2 has this key, but sample 3 lacks it"):
        load(sample)


@pytest.mark.parametrize("length", [4, 5])
def test_an_iterator_that_rewinds_is_read_once(length):
    class Rewinding(paddle.io.IterableDataset):
        count = 0

        def __iter__(self):
            return self

        def __next__(self):
            self.count = (self.count + 1) % (length + 1)
            if not self.count:
                raise StopIteration
            return self.count

    for workers in (0, 1):
        assert values(DataLoader(Rewinding(), batch_size=2, num_workers=workers)) == [
            *range(1, length + 1)
        ]


def test_zeros_in_collate_are_zeros_whatever_the_memory_held():
    def pad(rows):
        padded = np.zeros(1 << 19, np.int32)
        padded[rows[0] :: 97] = 1
        return padded

    expected = [pad([index]).sum() for index in range(40)]
    for options in MODES.values():
        loader = DataLoader(range(40), collate_fn=pad, **options)
        assert [batch.sum().item() for batch in loader] == expected


def test_a_batch_of_no_indices_is_delivered(load):
    batches = load(identity, batch_size=1, batch_sampler=[[0, 1], [2], [], [], [3]], collate_fn=len)
    assert batches == [2, 1, 0, 0, 1]


def test_a_stream_delivers_objects_that_have_no_checksum():
    def tree(index):
        root = {"index": index}
        root["child"] = {"parent": root}
        return types.SimpleNamespace(root=root)

    batches = DataLoader(Stream(tree, 4), batch_size=2, collate_fn=list)
    assert [each.root["index"] for batch in batches for each in batch] == [0, 1, 2, 3]
