"""Whose memory a Tensor is: a dataset's is never delivered, and a batch's always comes back."""

import numpy as np
import paddle
import pytest

from paddle_ext import _tensors
from paddle_ext.io import DataLoader, TensorDataset
from support.data import Samples
from support.scripts import run

WAYS = [{}, {"num_workers": 1}, {"num_workers": 1, "start_method": "thread"}]
every_way = pytest.mark.parametrize("options", WAYS, ids=str)

NEW_STORAGE = {
    "data": lambda tensor: setattr(tensor, "data", tensor.clone()),
    "contiguous": lambda tensor: tensor.contiguous(),
    "cast_": lambda tensor: tensor.cast_("float64"),
    "set_value": lambda tensor: tensor.set_value(tensor.numpy()),
}


@every_way
@pytest.mark.parametrize("change", NEW_STORAGE)
def test_a_tensor_gets_new_storage_during_an_epoch(options, change):
    expected = np.arange(256 * 64, dtype="f4").reshape(256, 64)
    tensor = paddle.to_tensor(expected)
    if change == "contiguous":
        tensor = paddle.to_tensor(expected.T.copy()).T
    iterator = iter(DataLoader(TensorDataset([tensor]), batch_size=8, **options))
    batches = [next(iterator)]
    NEW_STORAGE[change](tensor)
    _reusing_freed_storage = [paddle.full([256, 64], -7.0) for _ in range(4)]
    batches += iterator
    np.testing.assert_array_equal(np.concatenate([each.numpy() for (each,) in batches]), expected)


def test_batches_come_back_from_dlpack_in_any_order():
    run("""
    from paddle.utils.dlpack import from_dlpack, to_dlpack
    from support.data import Samples
    views = [lambda batch: from_dlpack(to_dlpack(batch))]
    if hasattr(paddle.Tensor, "__dlpack__"):
        views.append(np.from_dlpack)
        if np.from_dlpack(paddle.ones([1])).flags.writeable:  # or numpy cannot export it again
            views.append(lambda batch: from_dlpack(np.from_dlpack(batch)))
    dataset = Samples(lambda index: np.full(1 << 18, index, "f4"), 96)
    for options in [{}, {"num_workers": 1}]:
        loader = DataLoader(dataset, **options)
        for view_of in views:
            for index, batch in enumerate(loader):
                if index % 2:
                    view_of(batch)
                else:
                    view = view_of(batch)  # it outlives its batch
                assert float(view[0, -1]) == index // 2 * 2
            assert loader.stats()["shared_memory_bytes"] < 40 << 20
    """)


def test_this_paddle_lets_us_own_a_batchs_storage():
    assert _tensors.lender.owns_storage


def refilled(buffer, fill, sample=lambda buffer, index: buffer):
    def get(index):
        fill(buffer, index)
        return sample(buffer, index)

    return Samples(get, 4)


def fill_all(buffer, index):
    buffer[:] = index


def fill_list(buffer, index):
    buffer[:] = [index] * len(buffer)


def after_an_array(buffer, index):
    return buffer if index else np.zeros(2)


REFILLED = {
    "small tensor": lambda: refilled(paddle.zeros([2]), fill_all),
    "large tensor": lambda: refilled(paddle.zeros([1 << 15]), fill_all),
    "strided tensor": lambda: refilled(paddle.zeros([2, 2]), fill_all, lambda t, _: t[:, 0]),
    "tensor of another type": lambda: refilled(
        paddle.zeros([2], "int32"), fill_all, lambda t, index: t if index else paddle.zeros([2])
    ),
    "array of another type": lambda: refilled(np.zeros(2, "i4"), fill_all, after_an_array),
    "object array": lambda: refilled(np.zeros(2, object), fill_all),
    "list": lambda: refilled([0, 0], fill_list, after_an_array),
    "arrays in a list": lambda: refilled(
        np.zeros(1), fill_all, lambda a, index: [a, a] if index else np.zeros((2, 1))
    ),
    "tensors in a list": lambda: refilled(
        paddle.zeros([1]), fill_all, lambda t, index: [t, t] if index else np.zeros((2, 1))
    ),
}


@every_way
@pytest.mark.parametrize("kind", REFILLED)
def test_a_dataset_refills_one_buffer(options, kind):
    (batch,) = DataLoader(REFILLED[kind](), batch_size=4, **options)
    assert [np.unique(row).tolist() for row in np.asarray(batch)] == [[0], [1], [2], [3]]


@every_way
def test_a_dataset_refills_what_an_object_array_holds(options):
    box = np.empty(2, object)
    box[0], box[1] = np.zeros(3), {"words": [0]}

    def fill(box, index):
        box[0][:], box[1]["words"][0] = index, index

    (batch,) = DataLoader(refilled(box, fill), batch_size=4, **options)
    assert [(row[0][0], row[1]["words"]) for row in batch] == [(i, [i]) for i in range(4)]


def test_small_tensors_unlike_the_first_are_not_read_as_it_was():
    square = paddle.to_tensor(np.arange(4, dtype="f4").reshape(2, 2))
    samples = [square, square.T, paddle.stack([square, square + 4])[1], square.astype("int32")]
    (batch,) = DataLoader(samples, batch_size=4)
    np.testing.assert_array_equal(batch.numpy(), np.stack([each.numpy() for each in samples]))
    with pytest.raises(ValueError, match=r"has shape \(1, 4\)"):
        list(DataLoader([square, square.reshape([1, 4])], batch_size=2))
