"""Carries an exception out of a worker: its type, args, attributes, traceback and causes."""

import contextlib
import io
import pickle
import sys
import traceback
import types
from collections.abc import Sequence
from typing import Any

import cloudpickle
import tblib

from feedline.base import Location, reports, stacks
from feedline.model import pickling


class _Shown:
    """Stands in for a part that cannot be pickled."""

    def __init__(self, value: object) -> None:
        self._repr, self._str = _text(repr, value), _text(str, value)

    def __repr__(self) -> str:
        return self._repr

    def __str__(self) -> str:
        return self._str


def _text(show: Any, value: object) -> str:
    try:
        return str(show(value))
    except Exception:
        return _unprintable(value)


def _unprintable(value: object) -> str:
    return f"<unprintable {type(value).__name__}>"


def _class_or_copy(number: int, name: str, copy: bytes | None) -> Any:
    return pickling.find_class(number, name) or pickle.loads(copy or b"")


class _Pickler(pickle.Pickler):
    """Packs the exceptions inside an exception, and sends local classes by reference."""

    def __init__(self, file: io.BytesIO, outer: tuple[BaseException, ...]) -> None:
        super().__init__(file)
        self._outer = outer

    def reducer_override(self, value: Any) -> Any:
        if isinstance(value, BaseException):
            return unpack, (PackedError(value, self._outer),)
        if isinstance(value, type) and not pickling.is_importable(value):
            copy = None  # for a class that only the worker has
            with contextlib.suppress(Exception):
                copy = cloudpickle.dumps(value)
            return _class_or_copy, (pickling.class_id(value), value.__name__, copy)
        return NotImplemented


class _Part:
    """One part of an exception, pickled by itself so that a bad part does not spoil the others."""

    def __init__(self, value: object, outer: tuple[BaseException, ...]) -> None:
        self._shown = _Shown(value)
        buffer = io.BytesIO()
        with contextlib.suppress(Exception):
            if not any(value is error for error in outer):  # a cycle
                _Pickler(buffer, outer).dump(value)
        self._data = buffer.getvalue()

    def value(self) -> Any:
        try:
            return pickle.loads(self._data)
        except Exception:
            return self._shown


class PackedError:
    """An exception in a form that always pickles."""

    def __init__(self, error: BaseException, outer: tuple[BaseException, ...] = ()) -> None:
        outer += (error,)
        trace = stacks.user_traceback(error.__traceback__)
        self.name, self.text = type(error).__name__, _text(str, error)
        self.whole = "".join(traceback.format_exception(type(error), error, trace, chain=False))
        self.kind, self.frames = _Part(type(error), outer), stacks.frames_of(trace)
        self.args = [_Part(arg, outer) for arg in error.args]
        self.attributes = {name: _Part(value, outer) for name, value in _attributes(error).items()}
        cause, context = error.__cause__, error.__context__
        self.cause = _Part(cause, outer)
        self.context = _Part(None if context is cause else context, outer)
        self.suppress_context = error.__suppress_context__
        self.rebuildable = _keeps_its_text(error)  # not if it needs more than args and attributes


def _attributes(error: BaseException) -> dict[str, Any]:
    """Its `__dict__`, and the attributes that it keeps in slots and C fields, such as errno."""
    members = {
        name: value
        for base in type(error).__mro__
        for name, member in vars(base).items()
        if isinstance(member, types.MemberDescriptorType) and not name.startswith("__")
        if (value := getattr(error, name, None)) is not None
    }
    if isinstance(error, AttributeError):
        members.pop("obj", None)  # often the whole dataset
    return members | vars(error)


def unpack(packed: PackedError) -> BaseException:
    try:
        attributes = {name: part.value() for name, part in packed.attributes.items()}
        error = _rebuild(packed.kind.value(), [arg.value() for arg in packed.args], attributes)
        if not packed.rebuildable or (_text(str, error) == _unprintable(error) != packed.text):
            raise ValueError("its text would be lost")
        error.with_traceback(_traceback(packed.frames))
    except Exception:
        error = reports.not_rebuilt(packed.name, packed.text, packed.whole)
    cause, context = packed.cause.value(), packed.context.value()
    cause = cause if isinstance(cause, BaseException) else None
    assign = object.__setattr__  # the class may be frozen
    assign(error, "__cause__", cause)
    assign(error, "__context__", context if isinstance(context, BaseException) else cause)
    assign(error, "__suppress_context__", packed.suppress_context)
    return error


def _rebuild(kind: Any, args: Sequence[Any], attributes: dict[str, Any]) -> BaseException:
    """Bypasses the class's constructor, whose arguments need not be its `args`."""
    builtin = next(base for base in kind.__mro__[:-1] if base.__module__ == "builtins")
    error: BaseException = builtin.__new__(kind, *args)
    object.__setattr__(error, "args", tuple(args))
    for name, value in attributes.items():
        with contextlib.suppress(AttributeError, TypeError):  # read-only, and set by __new__
            object.__setattr__(error, name, value)
    return error


def _keeps_its_text(error: BaseException) -> bool:
    try:
        twin = _rebuild(type(error), error.args, _attributes(error))
    except Exception:
        return False
    return _text(str, twin) == _text(str, error)


def _traceback(frames: list[stacks.Frame]) -> types.TracebackType | None:
    entry = None
    for file, line, function in reversed(frames):
        code = {"co_filename": file, "co_name": function}
        frame = {"f_globals": {"__file__": file}, "f_code": code, "f_lineno": line}
        entry = {"tb_frame": frame, "tb_lineno": line, "tb_next": entry}
    return tblib.Traceback.from_dict(entry).as_traceback() if entry else None


def annotate(error: BaseException, at: Location, skip_limit: int = 0) -> BaseException:
    """Adds to an exception where it was caught. Its type and args stay, but for StopIteration."""
    note = reports.caught(error, _text(str, error), at, skip_limit)
    if isinstance(error, StopIteration):
        cause, error = error, reports.stop_iteration()
        error.__cause__ = cause.with_traceback(stacks.user_traceback(cause.__traceback__))
    vars(error)["__notes__"] = [*getattr(error, "__notes__", ()), note]
    if sys.version_info < (3, 11):
        # Python 3.10 prints no notes, so the note becomes the function name of one more frame.
        frames = stacks.frames_of(error.__traceback__)
        error.with_traceback(_traceback([*frames, stacks.Frame("<DataLoader>", 1, f"\n{note}")]))
    return error
