"""Finds all the objects of some types that user code holds. The search has no limit."""

import sys
from collections.abc import Iterable, Iterator
from types import CodeType, FunctionType, ModuleType
from typing import Any

from feedline import _core

# The globals of these packages hold nothing of the user's, and lead to thousands of functions.
_FOUNDATIONS = sys.stdlib_module_names | {"numpy", "paddle", "torch", "feedline", "paddle_ext"}


def held_by(roots: Iterable[Any], wanted: tuple[type, ...], avoid: object = None) -> list[Any]:
    """Looks in attributes, containers, closures, classes, and the globals that code names."""
    search, found = _core.Search(wanted, through_modules=False), []
    search.avoid(avoid)
    roots = list(roots)
    while roots:
        more, functions = search.visit(roots)
        found += more
        roots = [value for function in functions for value in _globals_named_by(function)]
    return found


def anywhere(roots: Iterable[Any], wanted: tuple[type, ...]) -> list[Any]:
    """Also looks in all modules, which takes tens of milliseconds."""
    return _core.Search(wanted, through_modules=True).visit([*roots, sys.modules])[0]


def names_in(code: CodeType) -> Iterator[str]:
    yield from code.co_names
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from names_in(constant)


def _is_foundation(namespace: dict[str, Any]) -> bool:
    return str(namespace.get("__name__")).partition(".")[0] in _FOUNDATIONS


def _globals_named_by(function: FunctionType) -> Iterator[Any]:
    """With those that it reaches as `module.name`, or imports in its body."""
    if _is_foundation(function.__globals__):
        return
    names = dict.fromkeys(names_in(function.__code__))
    namespaces, seen = [function.__globals__, sys.modules], set()
    while namespaces:
        namespace = namespaces.pop()
        for value in [namespace[name] for name in names if name in namespace]:
            if not issubclass(type(value), ModuleType):
                yield value
            elif id(value) not in seen:
                seen.add(id(value))
                inner = object.__getattribute__(value, "__dict__")  # wakes no lazy module
                if not _is_foundation(inner):
                    namespaces.append(inner)
