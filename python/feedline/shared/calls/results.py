"""Stores a function's result such that each reader gets a writable value of its own."""

import io
import pickle
import weakref
from typing import Any

import numpy as np

from feedline.model import pickling
from feedline.shared.store.cache import array_in, array_parts

_PICKLE_MARK = pickle.PROTO[0]  # with which no array's entry begins

_classes: weakref.WeakValueDictionary[tuple[str, str, int], type] = weakref.WeakValueDictionary()


def dump(value: Any) -> tuple[tuple[Any, ...], Any]:
    """The parts of its entry, and what `load` will give. Raises if either cannot be made."""
    if type(value) is np.ndarray and not value.flags.fnc and (parts := array_parts(value)):
        return parts, value.copy()
    buffer = io.BytesIO()
    _Pickler(buffer, 5).dump(value)
    data = buffer.getvalue()
    return (data,), pickle.loads(data)


def load(entry: memoryview) -> Any:
    return pickle.loads(entry) if entry[0] == _PICKLE_MARK else array_in(entry).copy()


class _Pickler(pickle.Pickler):
    """Also pickles read-only arrays as writable ones, and classes that no import can find."""

    def reducer_override(self, value: Any) -> Any:
        if type(value) is np.ndarray and not value.flags.writeable:
            return value.copy(order="K").__reduce_ex__(5)
        if isinstance(value, type) and not pickling.is_importable(value):
            if value.__module__ == "builtins":  # such as NoneType, which pickle knows
                return NotImplemented
            return _find_class, (value.__module__, value.__qualname__, pickling.class_id(value))
        return NotImplemented


def _find_class(module: str, name: str, number: int) -> type:
    """The very class if the writer was of our loader, else the only one of that name."""
    if (found := _classes.get((module, name, number))) is None:
        named = [
            kind
            for kind in pickling.all_classes()
            if kind.__qualname__ == name and kind.__module__ == module
        ]
        (found,) = [kind for kind in named if pickling.class_id(kind) == number] or named
        _classes[module, name, number] = found
    return found
