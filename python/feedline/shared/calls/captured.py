"""What a cached callable adds to its own keys: the values and the objects that it is bound to."""

import functools
from collections.abc import Callable
from types import CellType, FunctionType, MethodType
from typing import Any

from feedline.shared.calls import keys, owners
from feedline.shared.calls.attributes import Uses, reads


class Captured:
    """Finds them through closures, defaults, partials, bound methods and callable objects."""

    def __init__(self, function: Any, on_new_token: Callable[[str], None]) -> None:
        self._on_new_token = on_new_token
        self._entered: list[Any] = []
        # Each has a name, the cell that holds it, and the code that uses it.
        self.cells: list[tuple[str, CellType, owners.Method]] = []
        self._enter(function)

    def _add(self, name: str, cell: CellType, user: Any, variable: str | None = None) -> None:
        method = owners.Method(user, self._on_new_token, variable)
        while any(name == taken for taken, _, _ in self.cells):
            name += "'"
        self.cells.append((name, cell, method))

    def _enter(self, function: Any) -> None:
        if type(function) is functools.partial:
            self._enter(function.func)
            self._add("the partial's arguments", CellType((function.args, function.keywords)), None)
        elif isinstance(function, MethodType):
            self._enter(function.__func__)
            self._add("self", CellType(function.__self__), function.__func__)
        elif not isinstance(function, FunctionType):
            self._add("self", CellType(function), type(function).__call__)
        elif keys.UNCACHED in vars(function):
            self._enter(vars(function)[keys.UNCACHED])
        else:
            self._enter_function(function)

    def _enter_function(self, function: FunctionType) -> None:
        self._entered.append(function)
        if isinstance(inner := vars(function).get("__wrapped__"), FunctionType):
            self._enter(inner)
        code = function.__code__
        for name, cell in zip(code.co_freevars, function.__closure__ or (), strict=True):
            if name != "__class__" and reads(code, name, Uses()):
                self._add(name, cell, function, name)
        defaults = *(function.__defaults__ or ()), *(function.__kwdefaults__ or {}).values()
        if not keys.ATOMS.issuperset(map(type, defaults)):
            self._add("the defaults", CellType(defaults), None)

    def readings(self) -> list[owners.Reading]:
        found = []
        for name, cell, method in self.cells:
            try:
                value = cell.cell_contents
            except ValueError:  # not assigned yet
                value = None
            if type(value) is FunctionType:
                inner = vars(value).get(keys.UNCACHED, value)
                value = None if any(inner is each for each in self._entered) else value
            found.append(method.read(value, name))
        return found
