"""Finds the objects of some type that user code holds, and names them by attribute path."""

import contextlib
import functools
import itertools
import types
from collections import deque
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

import numpy as np

# A container longer than this is taken for data: only its start is searched.
_LONG_CONTAINER = 1024
_PROBED_ITEMS = 16
_HOLD_NOTHING = frozenset({int, float, bool, str, bytes, type(None), np.ndarray, types.ModuleType})

Part = tuple[str, Any]


def find(
    roots: Mapping[str, Any], wanted: tuple[type, ...], most_objects: int, avoid: object = None
) -> list[Part]:
    """Searches breadth first, so that the limit drops only what is held most deeply."""
    found = []
    seen = {id(avoid): avoid}  # holding each object keeps its id from being reused
    frontier = deque(roots.items())
    while frontier and len(seen) < most_objects:
        path, value = frontier.popleft()
        if id(value) in seen:
            continue
        seen[id(value)] = value
        if issubclass(type(value), wanted):  # isinstance would wake lazy proxies
            found.append((path, value))
        else:
            frontier.extend(
                (path + step, part)
                for step, part in itertools.chain(parts(value), code_parts(value, wanted))
                if type(part) not in _HOLD_NOTHING
            )
    return found


def parts(value: Any, whole: bool = False) -> Iterator[Part]:
    """The values that `value` refers to, each with the step of a path that leads to it."""
    kind = type(value)
    if issubclass(kind, dict | list | tuple | deque):
        base: Any = next(base for base in (dict, list, tuple, deque) if issubclass(kind, base))
        items: Iterable[Any] = (
            base.items(value) if base is dict else enumerate(base.__iter__(value))
        )
        if not whole and base.__len__(value) > _LONG_CONTAINER:
            items = itertools.islice(items, _PROBED_ITEMS)
        for key, item in list(items):
            if whole or type(item) not in _HOLD_NOTHING:
                # Other keys' text can hold addresses, and paths must be equal between runs.
                yield f"[{key!r}]" if type(key) in (int, str) else "[...]", item
    elif kind is types.MethodType:
        yield from [(".__self__", value.__self__), ("", value.__func__)]
    elif kind is types.FunctionType:
        for name, cell in zip(value.__code__.co_freevars, value.__closure__ or (), strict=True):
            with contextlib.suppress(ValueError):  # an empty cell
                yield f".<{name}>", cell.cell_contents
        yield from [
            (".__defaults__", value.__defaults__),
            (".__kwdefaults__", value.__kwdefaults__),
        ]
    elif kind is functools.partial:
        yield from [(".func", value.func), (".args", value.args), (".keywords", value.keywords)]
    if not issubclass(kind, type | types.ModuleType):
        yield from _attributes(value)


def _attributes(value: Any) -> Iterator[Part]:
    with contextlib.suppress(AttributeError):
        for name, item in list(object.__getattribute__(value, "__dict__").items()):
            yield f".{name}", item
    for name, slot in _slots(type(value)):  # type: ignore[arg-type]
        with contextlib.suppress(AttributeError):
            yield f".{name}", slot.__get__(value)


@functools.lru_cache(maxsize=256)
def _slots(kind: type) -> list[Part]:
    return [
        (name, member)
        for base in kind.__mro__
        if "__slots__" in vars(base)
        for name, member in vars(base).items()
        if type(member) is types.MemberDescriptorType
    ]


def code_parts(value: Any, wanted: tuple[type, ...]) -> Iterator[Part]:
    """What an object reaches through its code: class attributes, and the globals they name."""
    kind = type(value)
    if kind is types.BuiltinFunctionType:
        yield ".__self__", value.__self__
    elif kind is types.FunctionType:
        for name in _names(value.__code__):
            named = value.__globals__.get(name)
            # Following more than this would search whole libraries.
            if issubclass(type(named), wanted) or _module_of(named) == value.__module__:
                yield f".<global {name}>", named
    elif kind in (staticmethod, classmethod):
        yield "", value.__func__
    elif issubclass(kind, type):
        if value.__module__ not in ("builtins", "typing", "abc", "collections.abc"):
            yield from ((f".{name}", item) for name, item in list(vars(value).items()))
            yield from (("", base) for base in value.__bases__)
    else:
        yield "", kind


def _module_of(value: Any) -> object:
    defined = issubclass(type(value), type | types.FunctionType)
    return (value if defined else type(value)).__module__


def _names(code: types.CodeType) -> Iterator[str]:
    yield from code.co_names
    for constant in code.co_consts:
        if isinstance(constant, types.CodeType):
            yield from _names(constant)
