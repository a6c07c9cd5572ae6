"""Reads from a method's code which attributes of `self` its result can depend on."""

import dis
import functools
import inspect
from dataclasses import dataclass, field
from types import CodeType, FunctionType
from typing import Any

from feedline.shared.calls import keys

_LOADS_ATTRIBUTE = ("LOAD_ATTR", "LOAD_METHOD")
_LOADS_CELL = ("LOAD_DEREF", "LOAD_CLASSDEREF", "LOAD_FROM_DICT_OR_DEREF")
_COPIES = ("COPY", "DUP_TOP", "DUP_TOP_TWO")
# Code that names one of these can reach its variables without loading them.
_BACK_DOORS = frozenset({"super", "locals", "vars", "eval", "exec", "f_locals"})


@dataclass
class Uses:
    """What a method does with `self`, also through the methods and properties that it calls."""

    named: set[str] = field(default_factory=set)
    assigned: set[str] = field(default_factory=set)
    escapes: bool = False  # `self` goes where we cannot follow, so any attribute may be read


def uses_of(method: Any, kind: type, variable: str | None = None) -> Uses:
    """`variable` holds the object in `method`, if its first parameter does not."""
    uses, waiting, seen = Uses(), list[Any]([method]), set[str]()
    while waiting:
        function = waiting.pop()
        function = getattr(function, keys.UNCACHED, function)
        code = function.__code__ if isinstance(function, FunctionType) else None
        if code is None or not (variable or code.co_argcount):
            uses.escapes = True
            continue
        names, variable = reads(code, variable or code.co_varnames[0], uses), None
        for name in names:
            uses.escapes |= name in ("", "__dict__", "__class__")
            if name in seen or not name:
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
            elif hasattr(type(member), "__get__"):
                known = isinstance(member, staticmethod)
                uses.escapes |= not (known or inspect.ismemberdescriptor(member))
    return uses


def reads(code: CodeType, me: str, uses: Uses) -> list[str]:
    """The attributes that it reads of a variable, with "" for any other use. Notes assignments."""
    steps = [step for step in dis.get_instructions(code) if step.opname != "EXTENDED_ARG"]
    uses.assigned.update(s.argval for s in steps if s.opname in ("STORE_ATTR", "STORE_DEREF"))
    found = [] if _BACK_DOORS.isdisjoint(code.co_names) else [""]
    # From Python 3.13, LOAD_FAST also hands a cell to an inner function, whose code is read below.
    in_cell = me in (*code.co_cellvars, *code.co_freevars)
    for place, step in enumerate(steps):
        if not (step.opname in _LOADS_CELL if in_cell else "LOAD_FAST" in step.opname):
            continue
        # Newer interpreters load two variables in one step.
        *earlier, last = step.argval if isinstance(step.argval, tuple) else (step.argval,)
        if me in earlier:
            found.append("")
        if last == me and not _only_writes(me, rest := steps[place + 1 :]):
            found.append(rest[0].argval if rest[0].opname in _LOADS_ATTRIBUTE else "")
    for inner in code.co_consts:
        if isinstance(inner, CodeType) and me in inner.co_freevars:
            found += reads(inner, me, uses)
    return found


def _only_writes(me: str, steps: list[dis.Instruction]) -> bool:
    """Whether the steps after a variable's load assign, count or append, and use no value."""
    # The number of attributes that are loaded first: two for `me.a.b`.
    path = next(n for n, step in enumerate(steps) if step.opname not in _LOADS_ATTRIBUTE)
    first, second, third = [*(step.opname for step in steps[path : path + 3]), "", ""][:3]
    if first == "STORE_ATTR":  # me.a = ...
        return True
    if first in _COPIES and second == "LOAD_ATTR":  # me.count += 1
        return True
    if first == "LOAD_CONST" and second in _COPIES:  # me.counts["read"] += 1
        return second == "DUP_TOP_TWO" or (third == "COPY" and steps[path + 1].arg == 2)
    if first == "LOAD_CONST" and not path and third == "STORE_DEREF":  # me += 1
        return bool(steps[2].argval == me)
    if not path or steps[path - 1].argval != "append":
        return False
    # me.items.append(...): follow the stack's depth to the call, and see if its result is dropped.
    depth = 1
    for place, step in enumerate(steps):
        if "JUMP" in step.opname or depth < 1:
            break
        depth += dis.stack_effect(step.opcode, step.arg)
        if depth == 1 and step.opname.startswith("CALL"):
            return steps[place + 1].opname == "POP_TOP"
    return False
