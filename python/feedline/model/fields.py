"""A batch taken apart into fields, and the rules for the values that the core leaves to Python."""

import copy
import numbers
import zlib
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NoReturn

import numpy as np
from numpy.typing import NDArray

from feedline import _core
from feedline.base import reports
from feedline.base.reports import Path
from feedline.model.job import Framework

Array = NDArray[Any]


def opaque_dtype(name: str, item_bytes: int) -> np.dtype[Any]:
    """Stands for a framework's type that numpy lacks."""
    return np.dtype([(f"opaque {name}", f"u{item_bytes}")])


BFLOAT16 = opaque_dtype("bfloat16", 2)
PRIVATE_MEMORY = _core.Memory()
Lender = _core.Lender
view_dlpack = _core.view_dlpack

_NUMERIC = (np.ndarray, np.generic, numbers.Number)
_TEXT = (str, bytes)
_CHECKED_FIELDS, _CHECKED_ITEMS = 8, 4096


def own(array: Array) -> Array:
    """A copy that a Lender can lend."""
    arrays = [array]
    _core.adopt(arrays, PRIVATE_MEMORY)
    return arrays[0]


class DeviceArray:
    """A framework's values on an accelerator, which stand in a batch as an array would.

    Only workers that are threads make them, so none is ever packed for another process.
    """

    nbytes: int

    def download(self) -> Array:
        raise NotImplementedError

    def stack(self, others: list[Any]) -> "DeviceArray | None":
        """A copy of this and the others; None unless all have one shape, type and device."""
        raise NotImplementedError

    @property
    def flat(self) -> "np.flatiter[Array]":
        """For checksums."""
        return self.download().flat


@dataclass(eq=False)
class FlatBatch:
    """A batch as its structure and its leaves. With threads, `arrays` may hold DeviceArrays."""

    structure: bytes
    arrays: list[Array]
    atoms: list[Any]
    objects: list[Any]
    staged: Any = None  # the consumer's own: a copy to a device that is under way

    def restore(self, arrays: list[Any]) -> Any:
        """The nested batch, with `arrays` where its own stood."""
        return _core.restore(self.structure, arrays, self.atoms, self.objects)

    def checksums(self) -> tuple[int, ...]:
        """What a state of format 1 holds of a stream's first batch."""
        starts = [array.flat[:_CHECKED_ITEMS].tobytes() for array in self.arrays[:_CHECKED_FIELDS]]
        return tuple(map(zlib.crc32, starts or [ascii(self.atoms[:_CHECKED_ITEMS]).encode()]))

    def path_of_object(self, number: int) -> Path:
        """Where an entry of `objects` stands. For a key, that is its dict."""
        markers = [object() for _ in self.objects]
        blanks = [None] * len(self.structure)
        nested = _core.restore(self.structure, blanks, self.atoms, markers)
        return next(path for path, value in _leaves(nested, ()) if value is markers[number])


def _leaves(value: Any, path: tuple[Any, ...]) -> Iterator[tuple[Path, Any]]:
    if isinstance(value, dict):
        for key, item in value.items():
            yield path, key
            yield from _leaves(item, (*path, key))
    elif isinstance(value, list):
        for position, item in enumerate(value):
            yield from _leaves(item, (*path, position))
    else:
        yield path, value


class Rules:
    """The core calls these for whatever is not a plain dict, list, number or regular array."""

    device_array = DeviceArray

    def __init__(self, framework: Framework, uint16: str | None, for_another_process: bool) -> None:
        """Tensors can stay on their device unless the batch is `for_another_process`."""
        self.is_dense, self.to_dlpack = framework.is_dense, framework.to_dlpack
        self._to_array = framework.to_array
        self._copy_on_device = None if for_another_process else framework.copy_on_device
        self._tensor_types = tuple(framework.reducers)
        self._uint16 = uint16
        self.samples: Sequence[Any] = ()  # the name of each row of the current batch

    def normalise(self, value: Any) -> Any:
        """Tensors become arrays or DeviceArrays, mappings dicts, and sequences lists."""
        if isinstance(value, self._tensor_types):
            on_device = self._copy_on_device(value) if self._copy_on_device else None
            return self._to_array(value) if on_device is None else on_device
        if isinstance(value, Mapping):
            return {key: value[key] for key in value}
        if isinstance(value, Sequence) and not isinstance(value, _TEXT):
            return list(value)
        return value

    def snapshot(self, path: Path, value: Any, depth: int = 0, boxed: bool = False) -> Any:
        """A gathered value that stays as it is when the dataset refills its buffers.

        Arrays, tensors and plain containers are copied at any depth. Other objects keep their
        identity. What is `boxed` in an array of objects reaches the caller, so it keeps its type.
        """
        if depth > _core.MAX_DEPTH:
            self.too_deep(path)
        if isinstance(value, np.ndarray | np.void | bytearray | set):
            value = value.copy()
            if isinstance(value, np.ndarray) and value.dtype == object:
                for at in np.ndindex(value.shape):
                    value[at] = self.snapshot(path, value[at], depth + 1, True)
            return value
        if type(value) in (list, tuple) or (isinstance(value, list | tuple) and not boxed):
            items = [self.snapshot(path, item, depth + 1, boxed) for item in value]
            return items if isinstance(value, list) else tuple(items)
        if type(value) is dict:
            return {key: self.snapshot(path, item, depth + 1, boxed) for key, item in value.items()}
        if isinstance(value, self._tensor_types):
            return copy.deepcopy(value) if boxed else np.array(self._to_array(value))
        return value

    def admit(self, path: Path, value: Any) -> Any:
        """Normalises a field of a finished batch."""
        if not isinstance(value, np.ndarray):
            return self.normalise(value)
        if value.dtype.type is not np.uint16:
            return value
        if self._uint16 is None:
            raise reports.ambiguous_uint16(path)
        if self._uint16 == "int32":
            return value.astype(np.int32)
        return value.astype(np.uint16, copy=False).view(BFLOAT16)

    def join(self, path: Path, stacked: Any, gathered: list[Any]) -> Any:
        """Collates a column that the core could stack only the start of, or none."""
        if not len(stacked):
            first = gathered[0]
            if isinstance(first, _TEXT):
                return gathered
            if isinstance(first, DeviceArray) and (joined := first.stack(gathered[1:])) is not None:
                return joined
        values = [*stacked, *(v.download() if isinstance(v, DeviceArray) else v for v in gathered)]
        first = values[0]
        if first is None:
            self._require(path, values, (*_TEXT, type(None)))
            return values
        if not isinstance(first, _NUMERIC):
            raise reports.unknown_type(path, self.samples[0], type(first))
        self._require(path, values, (*_NUMERIC, list, tuple))
        arrays = [np.asarray(value) for value in values]
        for row, array in enumerate(arrays):
            if array.shape != arrays[0].shape:
                raise reports.ragged(path, self._pair(row), (arrays[0].shape, array.shape))
            if not _can_mix(arrays[0].dtype, array.dtype):
                kinds = str(arrays[0].dtype), str(array.dtype)
                raise reports.other_type(path, self._pair(row), kinds)
        return np.stack(arrays) if isinstance(first, np.ndarray) else np.array(values)

    def mismatch(
        self, path: Path, is_dict: bool, keys: list[Any], value: Any, row: int
    ) -> NoReturn:
        """Says how a sample's container differs from the first sample's."""
        samples = self._pair(row)
        if is_dict and isinstance(value, dict):
            missing = [key for key in keys if key not in value]
            key = missing[0] if missing else next(key for key in value if key not in keys)
            raise reports.other_keys(path, samples, key, bool(missing))
        if not is_dict and isinstance(value, list | tuple):
            raise reports.other_length(path, samples, (len(keys), len(value)))
        kinds = "dict" if is_dict else "list", type(value).__name__
        raise reports.other_type(path, samples, kinds)

    def too_deep(self, path: Path) -> NoReturn:
        raise reports.too_deep(path, _core.MAX_DEPTH)

    def _require(self, path: Path, values: list[Any], types: tuple[type, ...]) -> None:
        for row, value in enumerate(values):
            if not isinstance(value, types):
                kinds = type(values[0]).__name__, type(value).__name__
                raise reports.other_type(path, self._pair(row), kinds)

    def _pair(self, row: int) -> tuple[Any, Any]:
        return self.samples[0], self.samples[row]


def _can_mix(first: np.dtype[Any], other: np.dtype[Any]) -> bool:
    """numpy would also turn numbers into text to stack the two."""
    kinds = {first.kind, other.kind}
    if "V" in kinds:
        return first == other
    return len(kinds) == 1 or "O" in kinds or kinds <= set("biufc") or kinds <= set("SUT")
