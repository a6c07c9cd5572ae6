"""Reads from a method's code which attributes of `self` its result can depend on."""

import dis
import functools
import inspect
import itertools
from collections.abc import Iterator
from dataclasses import dataclass, field
from types import CodeType, FunctionType
from typing import Any

from feedline.shared.calls import keys

_ON_ATTRIBUTE = ("LOAD_ATTR", "LOAD_METHOD", "STORE_ATTR")
_BETWEEN = ("COPY", "DUP_TOP", "EXTENDED_ARG")


@dataclass
class Uses:
    """What a method does with `self`, also through the methods and properties that it calls."""

    named: set[str] = field(default_factory=set)
    assigned: set[str] = field(default_factory=set)
    escapes: bool = False  # `self` goes where we cannot follow, so any attribute may be read


def uses_of(method: FunctionType, kind: type) -> Uses:
    uses, waiting, seen = Uses(), list[Any]([method]), set[str]()
    while waiting:
        function = waiting.pop()
        function = getattr(function, keys.UNCACHED, function)
        if not isinstance(function, FunctionType) or not function.__code__.co_argcount:
            uses.escapes = True
            continue
        for name in _attributes(function.__code__, function.__code__.co_varnames[0], uses):
            if name in seen:
                continue
            seen.add(name)
            member = inspect.getattr_static(kind, name, None)
            if isinstance(member, property):
                waiting.append(member.fget)
                continue
            uses.named.add(name)  # even a method, which an instance can replace
            if isinstance(member, functools.cached_property):
                uses.assigned.add(name)
                waiting.append(member.func)
            elif isinstance(member, FunctionType):
                waiting.append(member)
            elif member is None:
                uses.escapes |= hasattr(kind, "__getattr__")
            elif hasattr(type(member), "__get__") and name != "__class__":
                known = isinstance(member, staticmethod | classmethod)
                uses.escapes |= not (known or inspect.ismemberdescriptor(member))
    uses.escapes |= "__dict__" in seen
    return uses


def _attributes(code: CodeType, me: str, uses: Uses) -> Iterator[str]:
    steps = [step for step in dis.get_instructions(code) if step.opname not in _BETWEEN]
    uses.assigned.update(step.argval for step in steps if step.opname == "STORE_ATTR")
    uses.escapes |= "super" in code.co_names
    for step, following in itertools.pairwise(steps):
        if "LOAD_FAST" not in step.opname and step.opname != "LOAD_DEREF":
            continue
        # Newer interpreters load two variables in one step.
        *earlier, last = step.argval if isinstance(step.argval, tuple) else (step.argval,)
        if last == me and following.opname in _ON_ATTRIBUTE:
            yield following.argval
        else:
            uses.escapes |= last == me
        uses.escapes |= me in earlier
    for inner in code.co_consts:
        if isinstance(inner, CodeType) and me in inner.co_freevars:
            yield from _attributes(inner, me, uses)
