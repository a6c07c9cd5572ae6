"""Between numpy arrays and Paddle's tensors, without copying."""

import functools
import math
from typing import Any

import numpy as np
import paddle

from feedline import fields

from . import _paddle

Tensor = paddle.Tensor

_FLOAT8 = {fields.opaque_dtype(name, 1): name for name in ("float8_e4m3fn", "float8_e5m2")}
_DLPACK_CODES = {fields.BFLOAT16: 4} | {
    np.dtype(letter): code
    for letters, code in [("bhil", 0), ("BIL", 1), ("efd", 2), ("FD", 5), ("?", 6)]
    for letter in letters
}
if not hasattr(paddle, "uint64"):  # older releases have no such tensors
    del _DLPACK_CODES[np.dtype("uint32")], _DLPACK_CODES[np.dtype("uint64")]
_OPAQUE = {"bfloat16": fields.BFLOAT16} | {name: dtype for dtype, name in _FLOAT8.items()}

lender = fields.Lender(_paddle.dense_from_dlpack, _paddle.clear_dense, _DLPACK_CODES)


@functools.cache
def _numpy_type(paddle_type: Any) -> np.dtype[Any]:
    name = _paddle.type_name(paddle_type)
    return _OPAQUE[name] if name in _OPAQUE else np.dtype(name)


def to_dlpack(value: Any) -> object | None:
    """A capsule that shares a dense Tensor's storage; None where DLPack cannot describe it."""
    if not (isinstance(value, Tensor) and value.is_dense()):
        return None
    try:
        return _paddle.dlpack_of(value)
    except Exception:  # DLPack has no name for some devices
        return None


def to_array(value: object) -> fields.Array | None:
    """A view where possible: Tensor.numpy() copies the whole of what a slice was taken from.

    The view keeps the storage alive. Keeping the Tensor would not do, because `contiguous()`,
    `cast_()` and `data = ...` give a Tensor new storage and free the old.
    """
    if not isinstance(value, Tensor):
        return None
    tensor: Any = value
    dtype, shape = _numpy_type(tensor.dtype), tensor.shape
    if 0 in shape:
        return np.empty(shape, dtype)
    capsule = to_dlpack(tensor) if tensor.place.is_cpu_place() else None
    if capsule is None:
        return np.asarray(tensor.numpy()).view(dtype)
    return fields.view_dlpack(capsule, dtype)


class OnCard(fields.DeviceArray):
    """A contiguous DenseTensor on an accelerator. It is never empty.

    It is sliced and stacked with plain copies within its card. Those need no kernels, select no
    other card, and are not cast by mixed precision.
    """

    def __init__(self, dense: Any, place: Any, shape: list[int], dtype: np.dtype[Any]) -> None:
        self.dense, self.place, self.shape, self.dtype = dense, place, shape, dtype
        self.nbytes = math.prod(shape) * dtype.itemsize

    @classmethod
    def sharing(cls, value: Any) -> "OnCard | None":
        """Over a Tensor's own storage. None for anything that has to go through the host."""
        if not isinstance(value, Tensor):
            return None
        place = value.place
        if not (place.is_gpu_place() or place.is_xpu_place() or place.is_custom_place()):
            return None
        shape, dtype = list(value.shape), _numpy_type(value.dtype)
        if not (value.is_dense() and value.is_contiguous()) or 0 in shape or dtype in _FLOAT8:
            return None
        return cls(_paddle.dense_of(value), _paddle.concrete_place(place), shape, dtype)

    def __len__(self) -> int:
        return self.shape[0]

    def __getitem__(self, index: Any) -> "OnCard | fields.Array":
        if not isinstance(index, int | np.integer):
            return np.asarray(self.download()[index])
        row = _paddle.dense_row(self.dense, range(len(self))[index])
        return OnCard(row, self.place, self.shape[1:], self.dtype)

    def is_on(self, place: Any) -> bool:
        return bool(_paddle.same_place(self.place, place))

    def download(self) -> fields.Array:
        return np.array(self.dense).view(self.dtype)

    def stack(self, others: list[Any]) -> "OnCard | None":
        if not all(type(other) is OnCard and self._is_like(other) for other in others):
            return None
        return self._joined([self, *others], [1 + len(others), *self.shape])

    def copy(self) -> "OnCard":
        return self._joined([self], self.shape)

    def _is_like(self, other: "OnCard") -> bool:
        return (other.shape, other.dtype) == (self.shape, self.dtype) and other.is_on(self.place)

    def _joined(self, parts: list["OnCard"], shape: list[int]) -> "OnCard":
        dense = _paddle.join_dense([part.dense for part in parts], self.place, shape)
        return OnCard(dense, self.place, shape, self.dtype)


def copy_on_device(value: object) -> OnCard | None:
    shared = OnCard.sharing(value)
    return None if shared is None else shared.copy()


def reduce(tensor: Any) -> tuple[Any, ...]:
    """For a dataset's Tensors, which arrive on a worker's CPU. Paddle 3.0 cannot pickle them."""
    return paddle.to_tensor, (tensor.numpy(),)


def to_dense(array: Any) -> Any:
    """A DenseTensor on the CPU, over a batch's array. Arrays of text, dates and the like stay."""
    if type(array) is OnCard:
        array = fields.own(array.download())
    if dense := lender.lend([array]):
        return dense[0]
    if array.dtype in _FLOAT8 and paddle.in_dynamic_mode():
        (bits,) = to_tensors([array.view(np.uint8)])
        return _paddle.dense_of(bits.view(_FLOAT8[array.dtype]))
    return array


def for_this_mode(values: list[Any]) -> list[Any]:
    """In dynamic mode, DenseTensors become Tensors with stop_gradient=True. Arrays stay."""
    if not paddle.in_dynamic_mode():
        return values
    dense = [each for each in values if type(each) is _paddle.DenseTensor]
    tensors: list[Any] = _paddle.wrap_dense_tensors(dense)
    if len(dense) == len(values):
        return tensors
    remaining = iter(tensors)
    return [next(remaining) if type(each) is _paddle.DenseTensor else each for each in values]


def to_tensors(arrays: list[Any]) -> list[Any]:
    """A batch's fields on the CPU. Every batch passes here, so the usual kind takes a short cut."""
    dense = lender.lend(arrays)
    if dense is None:
        return for_this_mode(list(map(to_dense, arrays)))
    return _paddle.wrap_dense_tensors(dense) if paddle.in_dynamic_mode() else dense
