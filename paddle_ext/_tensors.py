"""Between numpy arrays and Paddle's tensors, without copying."""

from typing import Any

import numpy as np
import paddle

from feedline.fields import BFLOAT16, Array, opaque_dtype

from . import _paddle
from ._paddle import CPU, DenseTensor

Tensor = paddle.Tensor

_FLOAT8 = {opaque_dtype(name, 1): name for name in ("float8_e4m3fn", "float8_e5m2")}
_OPAQUE = {paddle.bfloat16: BFLOAT16} | {getattr(paddle, name): d for d, name in _FLOAT8.items()}
_DIRECT = frozenset(map(np.dtype, "?bBhilqefdFD"))
_THROUGH_DLPACK = frozenset(map(np.dtype, "ILQ"))


def to_array(value: object) -> Array | None:
    if not isinstance(value, Tensor):
        return None
    tensor: Any = value
    opaque = _OPAQUE.get(tensor.dtype)
    if opaque is not None:
        return np.asarray(tensor.numpy()).view(opaque)
    array: Array = tensor.numpy()
    return array


def to_dense(array: Array) -> Any:
    """A DenseTensor over the array's memory; None if Paddle has no such type."""
    dtype = array.dtype
    if dtype in _THROUGH_DLPACK:
        return _paddle.dense_from_dlpack(array.__dlpack__())
    if dtype not in _DIRECT:
        if dtype in _FLOAT8:
            bits = _paddle.wrap_dense_tensors([to_dense(array.view(np.uint8))])[0]
            return bits.view(_FLOAT8[dtype]).get_tensor()
        if dtype != BFLOAT16:
            return None
        array = array.view(np.uint16)
    dense = DenseTensor()
    dense.set(array, CPU, True)
    return dense


def to_tensors(arrays: list[Array]) -> list[Any]:
    """Arrays of text, dates and the like stay as they are."""
    dense = list(map(to_dense, arrays))
    known = [each for each in dense if each is not None]
    tensors: list[Any] = _paddle.wrap_dense_tensors(known)
    if len(known) == len(dense):
        return tensors
    remaining = iter(tensors)
    return [
        array if each is None else next(remaining)
        for array, each in zip(arrays, dense, strict=True)
    ]
