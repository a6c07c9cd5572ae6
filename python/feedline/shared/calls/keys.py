"""Hashes values, so that equal ones have the same key in every process and others never do."""

import contextlib
import copyreg
import inspect
import marshal
import mmap
import pickle
import threading
import weakref
from collections.abc import Callable
from contextvars import ContextVar
from types import CodeType, FunctionType, ModuleType
from typing import Any

import numpy as np
from xxhash import xxh3_128, xxh3_128_digest

from feedline import _cache
from feedline.model import pickling
from feedline.shared.calls import kinds
from feedline.shared.shared_list import SharedList

ATOMS = frozenset({str, bytes, int, float, bool, type(None)})
# The attribute of a cached function that holds the function itself.
UNCACHED = "_paddle_ext_uncached"

_SCALARS = ATOMS | {np.dtype(code).type for code in "?bBhHiIlLqQefdSU"}
_LOCKS = type(threading.Lock()), type(threading.RLock())
_class_digests: weakref.WeakKeyDictionary[type, bytes] = weakref.WeakKeyDictionary()
_enclosing_classes: ContextVar[tuple[type, ...]] = ContextVar("classes", default=())


def of_call(args: tuple[Any, ...], kwargs: dict[str, Any]) -> bytes:
    """Raises if an argument cannot be pickled."""
    names = sorted(kwargs) if kwargs else None
    values: Any = (*args, *map(kwargs.get, names)) if names else args
    if not ATOMS.issuperset(map(type, values)):
        if not _SCALARS.issuperset(map(type, values)):
            return Hasher().digest((names, [*map(_ordered, values)]))
        values = tuple([v if type(v) in ATOMS else (v.dtype.str, v.tobytes()) for v in values])
    # Unlike later versions, marshal's version 2 does not show which values are the same object.
    return xxh3_128_digest(marshal.dumps((names, values), 2))


def _ordered(value: Any) -> Any:
    """Sorts a set of plain values, since the order of a set of texts differs between processes."""
    if type(value) in (set, frozenset) and ATOMS.issuperset(map(type, value)):
        return _Described(type(value).__name__, sorted(map(ascii, value)))
    return value


class _Described:
    """Stands in the pickle for something that would not be pickled by its meaning."""

    def __init__(self, *facts: Any) -> None:
        self.facts = facts


class Hasher:
    """Hashes one value's pickle, and counts its `size`."""

    def __init__(self, name_unpicklable: Callable[[object], bytes] | None = None) -> None:
        """`name_unpicklable` names a part that cannot be pickled. Without it, that raises."""
        self._hash, self.size = xxh3_128(), 0
        self._name_unpicklable = name_unpicklable
        self._seen: dict[int, tuple[int, object]] = {}

    def digest(self, value: Any, stand_ins: dict[int, bytes] | None = None) -> bytes:
        """`stand_ins` has the digests of some of its parts, by their ids."""
        pickler = _PicklerWithStandIns(self, stand_ins) if stand_ins else _Pickler(self)
        pickler.dump(_ordered(value))
        return self._hash.digest()

    def write(self, data: Any) -> None:
        self._hash.update(data)
        self.size += memoryview(data).nbytes

    def reduce(self, value: Any) -> Any:
        """The pickler's hook. Nothing is unpickled, so `tuple` serves to wrap any facts."""
        if value is tuple:
            return NotImplemented
        if (facts := self._describe(value)) is not None:
            return tuple, (facts,)
        if isinstance(value, type | FunctionType):
            return NotImplemented
        hidden = kinds.hidden_state(value)
        try:
            if type(value) is object:
                raise TypeError("a plain object() is known only by its identity")
            if kinds.is_event_loop(value):
                raise TypeError("an event loop is known only by its identity")
            if kinds.is_image(value):
                return tuple, (("image", *kinds.image_parts(value)),)
            reducer = copyreg.dispatch_table.get(type(value))
            reduced = reducer(value) if reducer else value.__reduce_ex__(4)
        except Exception:
            if self._name_unpicklable is None:
                raise
            return tuple, (("object", self._name_unpicklable(value), hidden),)
        if hidden is None or isinstance(reduced, str):
            return reduced
        items = [each and list(each) for each in reduced[3:5]]
        return tuple, (("whole", type(value), reduced[:2], items, hidden),)

    def _describe(self, value: Any) -> tuple[Any, ...] | None:
        """The facts that stand for it; None if its pickle will do."""
        kind = type(value)
        if kind is _Described:
            return "described", *value.facts
        if kind is FunctionType and pickling.is_importable(value):
            return None
        if isinstance(value, type) and kinds.is_known(value) and pickling.is_importable(value):
            return None
        if kind is np.ndarray and not value.dtype.hasobject:
            self.size += value.nbytes
            dtype = value.dtype.descr if value.dtype.names else value.dtype.str
            return "array", dtype, value.shape, xxh3_128_digest(value.ravel().view(np.uint8))
        if id(value) in self._seen:
            return "again", self._seen[id(value)][0]
        self._seen[id(value)] = len(self._seen), value
        if isinstance(value, type):
            return "class", of_class(value), _settings(value)
        if isinstance(value, FunctionType):
            return describe_function(value)
        if kind is CodeType:
            constants = [*map(_ordered, value.co_consts)]
            return "code", value.co_code, constants, value.co_names, value.co_varnames
        if isinstance(value, ModuleType):
            return "module", value.__name__, _settings(value)
        if kind in _LOCKS:
            return ("lock",)
        if kind is SharedList:
            return self._describe_list(value)
        if kind is np.ma.MaskedArray:  # its pickle changes when it is first printed
            return "masked", value.data, np.ma.getmaskarray(value), value.fill_value
        if kind is np.memmap:
            return _describe_mapping(value)
        if kinds.is_tensor(kind):
            with contextlib.suppress(Exception):  # a tensor's pickle holds its unique name
                facts = kind.__qualname__, str(value.dtype), getattr(value, "stop_gradient", None)
                return "tensor", facts, np.asarray(value)
        return None

    def _describe_list(self, records: SharedList[Any]) -> tuple[Any, ...]:
        with mmap.mmap(records._fd, 0, mmap.MAP_PRIVATE, mmap.PROT_READ) as content:
            self.size += len(content)
            return "list", xxh3_128_digest(content), records._definitions


class _Pickler(pickle.Pickler):
    """Keeps no memo, which would show whether two equal texts or lists are one object."""

    def __init__(self, hasher: Hasher) -> None:
        super().__init__(hasher, 4)
        self.fast = True
        self.reducer_override = hasher.reduce  # type: ignore[method-assign]


class _PicklerWithStandIns(_Pickler):
    """Slower for each object, and so only for values whose large parts are hashed already."""

    def __init__(self, hasher: Hasher, stand_ins: dict[int, bytes]) -> None:
        self._stand_ins = stand_ins
        super().__init__(hasher)

    def persistent_id(self, value: Any) -> bytes | None:
        return self._stand_ins.get(id(value))


def _settings(holder: type | ModuleType) -> list[Any]:
    return [(name, _ordered(value)) for name, value in kinds.settings(holder)]


def describe_function(function: FunctionType) -> tuple[Any, ...]:
    """Its code and what it has captured, but not the globals that it reads."""
    function = vars(function).get(UNCACHED, function)
    if not inspect.isfunction(function):
        return "cached", function
    captured = []
    for cell in function.__closure__ or ():
        try:
            captured.append([_ordered(cell.cell_contents)])
        except ValueError:  # not assigned yet
            captured.append([])
    defaults = function.__defaults__, function.__kwdefaults__
    names = function.__module__, function.__qualname__
    return "function", names, function.__code__, defaults, captured


def of_class(kind: type) -> bytes:
    """A class's key: its name, and its code too if it cannot be imported, as in a notebook."""
    if kind in _class_digests:
        return _class_digests[kind]
    if pickling.is_importable(kind):
        return _class_digests.setdefault(kind, f"{kind.__module__}:{kind.__qualname__}".encode())
    if kind in _enclosing_classes.get():  # one of its methods refers to it
        return kind.__qualname__.encode()
    members = [
        (name, getattr(value, "__func__", getattr(value, "fget", value)))
        for name, value in sorted(vars(kind).items())
        if isinstance(value, FunctionType | property | staticmethod | classmethod)
    ]
    outside = _enclosing_classes.set((*_enclosing_classes.get(), kind))
    try:
        facts = kind.__module__, kind.__qualname__, [*map(of_class, kind.__bases__)], members
        digest = Hasher(lambda part: type(part).__name__.encode()).digest(facts)
    finally:
        _enclosing_classes.reset(outside)
    return _class_digests.setdefault(kind, digest)


def _describe_mapping(array: Any) -> tuple[Any, ...] | None:
    """A read-only view of a file is known by its place in the file, without reading it all."""
    whole = array
    while isinstance(whole.base, np.ndarray):
        whole = whole.base
    stamp = array.mode == "r" and array.filename and _cache.stamp(str(array.filename))
    if not stamp or not isinstance(whole.base, mmap.mmap):
        return None
    offset = whole.offset + array.ctypes.data - whole.ctypes.data
    return "file", stamp[0], offset, array.dtype.descr, array.shape, array.strides
