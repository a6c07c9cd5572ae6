"""Finds all the objects of some types that user code holds. The search has no limit."""

import site
import sys
from collections.abc import Iterable, Iterator
from types import CodeType, FunctionType, ModuleType
from typing import Any

from feedline import _core

# The globals of these packages hold nothing of the user's, and lead to thousands of functions.
_FOUNDATIONS = sys.stdlib_module_names | {"numpy", "paddle", "torch", "feedline", "paddle_ext"}
_INSTALLED = (*site.getsitepackages(), site.getusersitepackages())


def held_by(roots: Iterable[Any], wanted: tuple[type, ...], avoid: object = None) -> list[Any]:
    """Looks in attributes, containers, closures, classes, and the globals that code names."""
    return _search(roots, wanted, avoid)[0]


def functions_of(roots: Iterable[Any]) -> list[FunctionType]:
    """The functions that the same search meets."""
    return [each for each in _search(roots, (), None)[1] if isinstance(each, FunctionType)]


def _search(roots: Iterable[Any], wanted: tuple[type, ...], avoid: object) -> tuple[list[Any], ...]:
    search, found, code = _core.Search(wanted, through_modules=False), [], []
    search.avoid(avoid)
    roots = list(roots)
    while roots:
        more, met = search.visit(roots)
        found += more
        code += met
        roots = [value for each in met for value in globals_used_by(each)]
    return found, code


def anywhere(roots: Iterable[Any], wanted: tuple[type, ...]) -> list[Any]:
    """Also looks in all modules, which takes tens of milliseconds."""
    return _core.Search(wanted, through_modules=True).visit([*roots, sys.modules])[0]


def names_in(code: CodeType) -> Iterator[str]:
    yield from code.co_names
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from names_in(constant)


def _package(namespace: dict[str, Any]) -> str:
    return str(namespace.get("__name__")).partition(".")[0]


def _is_installed(namespace: dict[str, Any]) -> bool:
    return str(namespace.get("__file__")).startswith(_INSTALLED)


def globals_used_by(code: FunctionType | ModuleType) -> Iterator[Any]:
    """For a function, with those that it reaches as `module.name`, or imports in its body.

    Any name of a user's own module may be used if an object holds that module, or a function
    looks names up in it at run time.
    """
    if not isinstance(code, FunctionType):
        namespace = object.__getattribute__(code, "__dict__")  # wakes no lazy module
        if _package(namespace) not in _FOUNDATIONS and not _is_installed(namespace):
            yield from [each for each in namespace.values() if type(each) is not ModuleType]
        return
    if _package(code.__globals__) in _FOUNDATIONS:
        return
    names = dict.fromkeys(names_in(code.__code__))
    namespaces, seen = [code.__globals__, sys.modules], set()
    while namespaces:
        namespace = namespaces.pop()
        for value in [namespace[name] for name in names if name in namespace]:
            if not issubclass(type(value), ModuleType):
                yield value
            elif id(value) not in seen:
                seen.add(id(value))
                if "getattr" in names:
                    yield value
                inner = object.__getattribute__(value, "__dict__")
                if _package(inner) not in _FOUNDATIONS:
                    namespaces.append(inner)
