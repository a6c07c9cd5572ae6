"""Between numpy arrays and Paddle's tensors, without copying."""

import functools
from typing import Any

import numpy as np
import paddle
from numpy.lib.stride_tricks import as_strided

from feedline.fields import BFLOAT16, Array, opaque_dtype, to_dlpack, view_at

from . import _paddle

Tensor = paddle.Tensor

_FLOAT8 = {opaque_dtype(name, 1): name for name in ("float8_e4m3fn", "float8_e5m2")}
_DLPACK_CODES = {BFLOAT16: 4} | {
    np.dtype(letter): code
    for letters, code in [("bhil", 0), ("BIL", 1), ("efd", 2), ("FD", 5), ("?", 6)]
    for letter in letters
}
if not hasattr(paddle, "uint64"):  # older releases have no such tensors
    del _DLPACK_CODES[np.dtype("uint32")], _DLPACK_CODES[np.dtype("uint64")]
_OPAQUE = {"bfloat16": BFLOAT16} | {name: dtype for dtype, name in _FLOAT8.items()}


@functools.cache
def _numpy_type(paddle_type: Any) -> np.dtype[Any]:
    name = _paddle.type_name(paddle_type)
    return _OPAQUE[name] if name in _OPAQUE else np.dtype(name)


def to_array(value: object) -> Array | None:
    """A view where possible: Tensor.numpy() copies the whole of what a slice was taken from."""
    if not isinstance(value, Tensor):
        return None
    tensor: Any = value
    dtype, shape = _numpy_type(tensor.dtype), tensor.shape
    if not (tensor.is_dense() and tensor.place.is_cpu_place()):
        return np.asarray(tensor.numpy()).view(dtype)
    if 0 in shape:
        return np.empty(shape, dtype)
    array = view_at(tensor.data_ptr(), dtype, shape, tensor)
    if tensor.is_contiguous():
        return array
    return as_strided(array, strides=[step * dtype.itemsize for step in tensor.strides])


def reduce(tensor: Any) -> tuple[Any, ...]:
    """For a dataset's Tensors, which arrive on a worker's CPU. Paddle 3.0 cannot pickle them."""
    return paddle.to_tensor, (tensor.numpy(),)


def stack(values: list[Any]) -> Any:
    first = values[0]
    if not (isinstance(first, Tensor) and first.place.is_cpu_place() and first.size):
        return None
    try:
        stacked = paddle.stack(values)
    except Exception:  # the engine then joins them as arrays, or says why it cannot
        return None
    return stacked if stacked.dtype == first.dtype else None  # mixed precision may have cast it


def _to_dense(array: Array) -> Any:
    """A DenseTensor over the array's memory; None if Paddle has no such type."""
    code = _DLPACK_CODES.get(array.dtype)
    if code is not None:
        return _paddle.dense_from_dlpack(to_dlpack(array, code))
    if array.dtype in _FLOAT8 and paddle.in_dynamic_mode():
        (bits,) = to_tensors([array.view(np.uint8)])
        return _paddle.dense_of(bits.view(_FLOAT8[array.dtype]))
    return None


def to_tensors(arrays: list[Array]) -> list[Any]:
    """Tensors, or in static mode DenseTensors. Arrays of text, dates and the like stay."""
    dense = list(map(_to_dense, arrays))
    known = [each for each in dense if each is not None]
    tensors: list[Any] = _paddle.wrap_dense_tensors(known) if paddle.in_dynamic_mode() else known
    if len(known) == len(dense):
        return tensors
    remaining = iter(tensors)
    pairs = zip(arrays, dense, strict=True)
    return [array if each is None else next(remaining) for array, each in pairs]
