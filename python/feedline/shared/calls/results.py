"""Stores a function's result such that each reader gets a writable value of its own."""

import io
import pickle
import weakref
from typing import Any

import numpy as np

from feedline.model import pickling
from feedline.shared.calls import keys, kinds
from feedline.shared.store.cache import array_in, array_parts

_PICKLE_MARK = pickle.PROTO[0]  # with which no array's entry begins

_classes: weakref.WeakValueDictionary[tuple[str, str, int], type] = weakref.WeakValueDictionary()


def dump(value: Any) -> tuple[tuple[Any, ...], Any]:
    """The parts of its entry, and what `load` will give. Raises if either cannot be made."""
    if type(value) is np.ndarray and not value.flags.fnc and (parts := array_parts(value)):
        return parts, value.copy()
    buffer = io.BytesIO()
    pickler = _Pickler(buffer, 5)
    pickler.dump(value)
    data = buffer.getvalue()
    copy = pickle.loads(data)
    if pickler.may_lose and keys.Hasher().digest(copy) != keys.Hasher().digest(value):
        raise ValueError("its pickle leaves out some of its state")
    return (data,), copy


def load(entry: memoryview) -> Any:
    return pickle.loads(entry) if entry[0] == _PICKLE_MARK else array_in(entry).copy()


class _Pickler(pickle.Pickler):
    """Also pickles read-only arrays as writable ones, and classes that no import can find."""

    may_lose = False  # it has met an object whose copy may differ

    def reducer_override(self, value: Any) -> Any:
        if kinds.is_image(value):
            return kinds.make_image, kinds.image_parts(value)
        if type(value) is object or kinds.hidden_state(value) is not None:
            self.may_lose = True
        elif kinds.is_tensor(type(value)) and not getattr(value, "stop_gradient", True):
            raise ValueError("a copy of a tensor would not pass its gradient on")
        elif _is_tensor_with_no_pickle(value):
            return type(value), (np.array(value),)
        if type(value) is np.ndarray and not value.flags.writeable:
            return value.copy(order="K").__reduce_ex__(5)
        if isinstance(value, type) and not pickling.is_importable(value):
            if value.__module__ == "builtins":  # such as NoneType, which pickle knows
                return NotImplemented
            return _find_class, (value.__module__, value.__qualname__, pickling.class_id(value))
        return NotImplemented


def _is_tensor_with_no_pickle(value: Any) -> bool:
    """Paddle 3.0 and 3.1 cannot pickle a Tensor. Its class rebuilds one on the default device.

    A function is cached with no loader too, so there is no job whose framework could be asked.
    """
    kind: Any = type(value)
    is_paddles = kinds.is_tensor(kind) and hasattr(kind, "stop_gradient")
    if not is_paddles or kind.__reduce_ex__ is not object.__reduce_ex__:
        return False
    return bool(value.is_dense()) and str(value.place) == str(kind(np.zeros(1)).place)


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
