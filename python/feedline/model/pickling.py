"""Pickles what a worker sends back, such that classes keep their identity.

A class that has no importable name, such as a local one or a notebook's, travels back as its id in
the loader's process. A forked worker has the same ids; any other is sent a table of them.
"""

import functools
import io
import pickle
import sys
import weakref
from collections.abc import Iterator
from types import FunctionType
from typing import Any

# In a worker that was not forked: the classes that came with the job, and their ids.
shipped_classes: dict[type, int] = {}

_classes_by_id: weakref.WeakValueDictionary[int, type] = weakref.WeakValueDictionary()


def is_importable(kind: type | FunctionType) -> bool:
    found: Any = sys.modules.get(kind.__module__)
    for name in kind.__qualname__.split("."):
        found = getattr(found, name, None)
    return found is kind and is_findable(kind.__module__)


def is_findable(module: str) -> bool:
    """Whether a new interpreter can import it, which a script or a module loaded by path is not."""
    return module != "__main__" and _is_on_path(module.partition(".")[0], tuple(sys.path))


@functools.lru_cache(maxsize=1024)
def _is_on_path(package: str, _path: tuple[str, ...]) -> bool:
    """`_path` only keeps the cached answer from outliving a change of sys.path."""
    return any(finder.find_spec(package, None) for finder in import_finders())


def import_finders() -> list[Any]:
    """Some libraries, such as old copies of six, still add finders that lack find_spec."""
    return [finder for finder in sys.meta_path if hasattr(finder, "find_spec")]


def class_id(kind: type) -> int:
    return shipped_classes.get(kind, id(kind))


def all_classes() -> Iterator[type]:
    kinds, seen = [object], set()
    while kinds:
        if id(kind := kinds.pop()) not in seen:
            seen.add(id(kind))
            kinds += type.__subclasses__(kind)
            yield kind


def find_class(number: int, name: str) -> type | None:
    if number not in _classes_by_id:
        _classes_by_id.update({id(kind): kind for kind in all_classes() if id(kind) == number})
    found = _classes_by_id.get(number)
    return found if found and found.__name__ == name else None


class _BatchPickler(pickle.Pickler):
    """Sends a class that came with the job back as a reference to the original."""

    def reducer_override(self, value: Any) -> Any:
        if isinstance(value, type) and value in shipped_classes:
            return find_class, (class_id(value), value.__name__)
        return NotImplemented


class NotPortable(Exception):
    """The object with this number in a batch cannot be pickled, or unpickled."""

    def __init__(self, number: int, error: Exception) -> None:
        self.number, self.error = number, error


def dump_objects(objects: list[Any]) -> bytes:
    """Pickles a batch's objects one after another, so that a failure tells which it was."""
    buffer = io.BytesIO()
    pickler = (_BatchPickler if shipped_classes else pickle.Pickler)(buffer, protocol=-1)
    for number, value in enumerate(objects):
        try:
            pickler.dump(value)
        except Exception as error:
            raise NotPortable(number, error) from None
    return buffer.getvalue()


def load_objects(data: bytes, count: int) -> list[Any]:
    unpickler = pickle.Unpickler(io.BytesIO(data))
    objects = []
    try:
        for _ in range(count):
            objects.append(unpickler.load())
    except Exception as error:
        raise NotPortable(len(objects), error) from None
    return objects
