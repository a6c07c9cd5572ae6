"""Names what user code holds by its attribute path, such as `dataset.steps[1].rng`."""

import contextlib
import functools
import itertools
import types
from collections import deque
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from feedline.model.holdings import names_in

# A container longer than this is taken for data: only its start is searched.
_LONG_CONTAINER = 1024
_PROBED_ITEMS = 16
_MOST_OBJECTS = 50_000
_MOST_SKETCHED = 1000
_CONTAINERS = (dict, list, tuple, deque, set)
_HOLD_NOTHING = frozenset({int, float, bool, str, bytes, type(None), np.ndarray, types.ModuleType})

Part = tuple[str, Any]


def name_all(
    roots: Mapping[str, Any], targets: list[Any], kinds: tuple[type, ...], avoid: object = None
) -> dict[str, Any]:
    """A name for each target that is the same in every run. Stored states rely on these names.

    It is the shortest path to the target. One that lies too deep in the data for a quick search
    is named by its place in `targets`.
    """
    unnamed = {id(target): number for number, target in enumerate(targets)}
    named: dict[str, Any] = {}
    seen = {id(avoid): avoid}  # holding each object keeps its id from being reused
    frontier = deque(roots.items())
    while unnamed and frontier and len(seen) < _MOST_OBJECTS:
        path, value = frontier.popleft()
        if id(value) in seen:
            continue
        seen[id(value)] = value
        if unnamed.pop(id(value), None) is not None:
            while path in named:
                path += "'"
            named[path] = value
        elif not issubclass(type(value), kinds):  # isinstance would wake lazy proxies
            frontier.extend(
                (path + step, part)
                for step, part in itertools.chain(parts(value), code_parts(value, kinds))
                if type(part) not in _HOLD_NOTHING
            )
    return named | {f"#{number}": targets[number] for number in unnamed.values()}


def parts(value: Any, whole: bool = False) -> Iterator[Part]:
    """The values that `value` refers to, each with the step of a path that leads to it."""
    kind = type(value)
    if issubclass(kind, dict | list | tuple | deque):
        base: Any = next(base for base in (dict, list, tuple, deque) if issubclass(kind, base))
        items: Any = base.items(value) if base is dict else enumerate(base.__iter__(value))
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
        yield ".__defaults__", value.__defaults__
        yield ".__kwdefaults__", value.__kwdefaults__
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
        for name in names_in(value.__code__):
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


def sketch(root: Any) -> list[object]:
    """A quick record of an object, which differs later if its attributes have changed.

    It is a hint only: it sees the start of each container, and the nearest thousand values.
    """
    marks: list[object] = []
    frontier, seen = deque([root]), set()
    while frontier and len(marks) < _MOST_SKETCHED:
        kind = type(value := frontier.popleft())
        if kind in (int, float, bool, str, type(None)):
            marks.append(value)  # in a list even NaN equals itself
        elif kind is np.ndarray:
            marks.append((id(value), value.flat[:_PROBED_ITEMS].tobytes()))
        elif id(value) not in seen and not issubclass(kind, type | types.ModuleType):
            seen.add(id(value))
            base: Any = next((each for each in _CONTAINERS if issubclass(kind, each)), None)
            if base is None:
                frontier.extend(part for _, part in parts(value))
                continue
            marks.append(base.__len__(value))
            items = dict.values(value) if base is dict else base.__iter__(value)
            with contextlib.suppress(RuntimeError):  # another thread has just resized it
                frontier.extend(itertools.islice(items, _PROBED_ITEMS))
    return marks
