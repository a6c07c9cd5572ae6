"""Finds all the objects of some types that user code holds. It goes to any depth."""

import dis
import functools
import site
import sys
from collections.abc import Iterable, Iterator
from types import CodeType, FunctionType, ModuleType
from typing import Any

from feedline import _core

# The globals and classes of these packages hold nothing of the user's, and lead far afield.
_FOUNDATIONS = sys.stdlib_module_names | {"numpy", "paddle", "torch", "feedline", "paddle_ext"}
_IMPORT_NAME = dis.opmap["IMPORT_NAME"]
_INSTALLED = (*site.getsitepackages(), site.getusersitepackages())


def held_by(roots: Iterable[Any], wanted: tuple[type, ...], avoid: object = None) -> list[Any]:
    """Looks in attributes, containers, closures, classes, and the globals that code names."""
    return _search(roots, wanted, avoid)[0]


def functions_of(roots: Iterable[Any]) -> list[FunctionType]:
    """The functions that the same search meets."""
    return [each for each in _search(roots, (), None)[1] if isinstance(each, FunctionType)]


def imported_by(roots: Iterable[Any]) -> set[str]:
    """The loaded modules that an import statement in one of those functions may name."""
    return {
        module
        for function in functions_of(roots)
        for names, imported in [_names_and_imports(function.__code__)]
        for package in imported
        for module in (package, *(f"{package}.{name}" for name in names))
        if module in sys.modules
    }


def _search(roots: Iterable[Any], wanted: tuple[type, ...], avoid: object) -> tuple[list[Any], ...]:
    search, found, code = _core.Search(wanted, through_modules=False), [], []
    search.avoid(avoid)
    roots = list(roots)
    while roots:
        more, met = search.visit(roots)
        found += more
        code += met
        roots = [value for each in met for value in _used_by(each)]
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


def _used_by(code: FunctionType | ModuleType | type) -> Iterator[Any]:
    """A class's attributes; or a function's globals, with those that it reaches through a module.

    Any name of a user's own module may be used if an object holds that module, or a function
    looks names up in it at run time.
    """
    if isinstance(code, type):
        if str(getattr(code, "__module__", "")).partition(".")[0] not in _FOUNDATIONS:
            yield from [*vars(code).values(), *code.__bases__]
        return
    if not isinstance(code, FunctionType):
        namespace = object.__getattribute__(code, "__dict__")  # wakes no lazy module
        if _package(namespace) not in _FOUNDATIONS and not _is_installed(namespace):
            yield from [each for each in namespace.copy().values() if type(each) is not ModuleType]
        return
    package = _package(code.__globals__)
    if package in _FOUNDATIONS:
        return
    names, imported = _names_and_imports(code.__code__)
    # Libraries lean on each other, and following all of that would take longer than an epoch's
    # start. What one library holds for another is only seen if an object refers to it.
    stays_in = package if _is_installed(code.__globals__) else None
    namespaces, seen = [code.__globals__, {n: sys.modules.get(n) for n in imported}], set()
    while namespaces:
        namespace = namespaces.pop()
        for value in [namespace[name] for name in names if name in namespace]:
            kind = type(value)
            if not issubclass(kind, ModuleType):
                is_code = stays_in and issubclass(kind, type | FunctionType)
                if not is_code or str(value.__module__).partition(".")[0] == stays_in:
                    yield value
            elif id(value) not in seen:
                seen.add(id(value))
                if "getattr" in names:
                    yield value
                inner = object.__getattribute__(value, "__dict__")
                if _package(inner) not in _FOUNDATIONS and stays_in in (None, _package(inner)):
                    namespaces.append(inner)


@functools.lru_cache(maxsize=1 << 15)
def _names_and_imports(code: CodeType) -> tuple[tuple[str, ...], tuple[str, ...]]:
    return tuple(dict.fromkeys(names_in(code))), tuple(_imports_in(code))


def _imports_in(code: CodeType) -> Iterator[str]:
    if _IMPORT_NAME in code.co_code[::2]:
        yield from (op.argval for op in dis.get_instructions(code) if op.opcode == _IMPORT_NAME)
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _imports_in(constant)
