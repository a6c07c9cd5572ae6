"""The state of one cached function, and how its copies in other processes find the same cache.

- A fork inherits it, so every cache is opened before any fork.
- A function that is pickled for a worker takes its cache along.
- A function that a spawned worker imports anew is matched with the loader's by its definition.
- A function that only workers define gets a cache that they find by its definition, and that the
  first of them hands to the loader to keep.
- Ranks find each other's by its definition, and by how many of its name came before it.
"""

import collections
import contextlib
import functools
import inspect
import marshal
import os
import secrets
import socket
import sys
import threading
import weakref
from collections.abc import Sequence
from dataclasses import dataclass
from types import FrameType, FunctionType
from typing import Any

from xxhash import xxh3_128_digest

from feedline.base import reports
from feedline.shared.calls import keys, owners, results
from feedline.shared.calls.captured import Captured
from feedline.shared.store import ranks
from feedline.shared.store.cache import Cache, Topic
from feedline.shared.store.circle import Circle


@dataclass(slots=True)
class Miss:
    """A call that has to be made. Inside `with`, the tables of its owners know that it runs."""

    key: bytes | None  # None if its result cannot be kept
    before: Sequence[owners.Reading] = ()
    call: tuple[Any, ...] = ()  # its positional and its keyword arguments

    def __enter__(self) -> None:
        for _, table in self.before:
            table.calls.append(None)

    def __exit__(self, *_: object) -> None:
        for _digests, table in self.before:
            del table.calls[-1:]


@dataclass(frozen=True)
class Home:
    """What a worker process needs to find the caches of functions that did not come with one."""

    circle: Circle
    imported: dict[bytes, Cache]  # by import_key
    keeper: socket.socket | None  # the loader keeps the stores that are sent to this


_home: Home | None = None
_memos: list[weakref.ref["Memo"]] = []  # oldest first
_decorated = collections.Counter[tuple[str | None, str]]()
_opening = threading.RLock()


def living() -> list["Memo"]:
    return [memo for each in list(_memos) if (memo := each())]


def settle(home: Home) -> None:
    """Tells a worker process where its loader's caches are, and drops any that imports opened."""
    global _home
    _home = home
    for memo in living() if ranks.is_helper else ():
        if memo.is_provisional:
            memo.opened, memo.is_provisional = None, False


class Memo:
    """Looks up and stores the calls of one function. It opens its cache when first needed."""

    def __init__(self, function: Any, size: int) -> None:
        name = getattr(function, "__qualname__", type(function).__qualname__)
        self._begin(function, size, f"shared_cache on {name}", None)
        self._importer = _module_being_imported()
        _decorated[self._importer, name] += 1
        self._number = _decorated[self._importer, name]
        # Workers agree on the name of a captured file only if it has one before they start.
        place = ascii((self._importer or secrets.token_hex(), name, self._number))
        if self.captured.cells:
            owners.name_parts(self._facts(), place.encode())

    def _begin(self, function: Any, size: int, what: str, cache: Cache | None) -> None:
        self.function, self._size, self._what, self.opened = function, size, what, cache
        self._number, self._importer = 0, None
        self.is_provisional = False  # a starting worker has opened it, before it had a Home
        with _opening:
            _memos[:] = [*(each for each in _memos if each()), weakref.ref(self)]

    def __getstate__(self) -> tuple[Any, ...]:
        return self.function, self._size, self._what, self.open()

    def __setstate__(self, state: tuple[Any, ...]) -> None:
        self._begin(*state)

    @functools.cached_property
    def method(self) -> owners.Method | None:
        """Present if the first parameter is `self` or `cls`."""
        inner = inspect.unwrap(self.function)
        if not isinstance(inner, FunctionType) or not isinstance(self.function, FunctionType):
            return None
        if inner.__code__.co_varnames[: min(inner.__code__.co_argcount, 1)] not in (
            ("self",),
            ("cls",),
        ):
            return None
        return owners.Method(self.function, functools.partial(_tell_of_token, weakref.ref(self)))

    @functools.cached_property
    def captured(self) -> Captured:
        return Captured(self.function, functools.partial(_tell_of_token, weakref.ref(self)))

    @functools.cached_property
    def definition(self) -> bytes | None:
        """A digest of its code and captured values. None if one of those cannot be pickled."""
        return self._digest(keys.Hasher())

    @functools.cached_property
    def import_key(self) -> bytes | None:
        """What names it in any interpreter that repeats its import. None if no import made it."""
        if self._importer is None:
            return None
        place = ascii((self._importer, self._number)).encode()
        return self.definition or self._digest(keys.Hasher(lambda _: place))

    def _facts(self) -> Any:
        function = self.function
        return keys.describe_function(function) if inspect.isfunction(function) else function

    def _digest(self, hasher: keys.Hasher) -> bytes | None:
        with contextlib.suppress(Exception):
            return hasher.digest((self._facts(), self._size))
        return None

    def open(self) -> Cache:
        with _opening:
            if self.opened is None:
                self.opened = self._open_in_worker(_home) if _home else self._open_in_program()
            return self.opened

    def _open_in_program(self) -> Cache:
        self.is_provisional = ranks.is_helper
        circle = ranks.circle()
        if circle and self.definition:
            purpose = self.definition, self._importer, self._number
            return Cache.open(self._what, self._size, circle, *purpose)
        return Cache.open(self._what, self._size, None)

    def _open_in_worker(self, home: Home) -> Cache:
        if self.import_key in home.imported:
            return home.imported[self.import_key]
        if self.definition is None:
            return Cache.open(self._what, self._size, None)
        cache = Cache.open(self._what, self._size, home.circle, self.definition)
        if home.keeper:
            with contextlib.suppress(OSError):  # the loader keeps only so many
                socket.send_fds(home.keeper, [b"."], [cache.store.fd])
        return cache

    def look_up(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> tuple[Any, Miss | None]:
        """The result and None; or None and a miss."""
        cache = self.opened or self.open()
        try:
            key, readings = self._key(args, kwargs)
        except Exception as error:
            cache.count(False)
            if isinstance(error, owners.Restless):
                cache.tell(Topic.ATTRIBUTE, reports.state_keeps_changing(self._what, str(error)))
            elif isinstance(error, owners.Unreadable):
                cache.tell(Topic.ATTRIBUTE, reports.state_not_comparable(self._what, *error.args))
            else:
                cache.tell(Topic.ARGUMENT, reports.argument_not_cacheable(self._what, error))
            return None, Miss(None)
        if (entry := cache.find(key)) is not None:
            try:
                value = results.load(entry)
            except Exception as error:
                cache.tell(Topic.RESULT, reports.result_not_cacheable(self._what, error))
            else:
                cache.count(True)
                return value, None
        cache.count(False)
        return None, Miss(key, readings, (args, kwargs))

    def _key(
        self, args: tuple[Any, ...], kwargs: dict[str, Any]
    ) -> tuple[bytes, list[owners.Reading]]:
        readings = self.captured.readings() if self.captured.cells else []
        if self.method and args:
            readings.append(self.method.read(args[0]))
            args = args[1:]
        key = keys.of_call(args, kwargs)
        if readings:
            key = xxh3_128_digest(key + marshal.dumps([digests for digests, _ in readings], 2))
        return key, readings

    def _has_changed_its_key(self, miss: Miss) -> bool:
        """Whether the call has changed something that its key is made of.

        Its result must not be kept then: a hit would skip the change, which later calls rely on.
        """
        try:
            key, after = self._key(*miss.call)
        except Exception:
            return True
        if key == miss.key:
            return False
        changed = [
            (table, name)
            for (old, table), (new, _) in zip(miss.before, after, strict=True)
            for name in {name for name, _ in old.items() ^ new.items()}
        ]
        for table, name in changed:
            table.changes[name] = table.changes.get(name, 0) + 1
        if not changed:
            self.open().tell(
                Topic.ARGUMENT, reports.state_keeps_changing(self._what, "an argument")
            )
        return True

    def keep(self, miss: Miss, value: Any) -> Any:
        """Returns a copy, as a hit would: the function may hold on to what it has returned."""
        if miss.key is None or self._has_changed_its_key(miss):
            return value
        cache = self.opened or self.open()
        try:
            parts, copy = results.dump(value)
        except Exception as error:
            cache.tell(Topic.RESULT, reports.result_not_cacheable(self._what, error))
            return value
        cache.put(miss.key, *parts)
        return copy

    def stats(self) -> dict[str, int]:
        return self.open().stats()


def _tell_of_token(reference: weakref.ref[Memo], attribute: str) -> None:
    if _home and (memo := reference()):
        cache = memo.open()
        cache.tell(Topic.ATTRIBUTE, reports.attribute_not_cacheable(cache.what, attribute))


def _module_being_imported() -> str | None:
    """The innermost import under way. The script is none, since spawned workers do not run it."""
    frame: FrameType | None = sys._getframe()
    while frame:
        name = frame.f_globals.get("__name__")
        if frame.f_code.co_name == "<module>" and name not in ("__main__", None):
            return str(name)
        frame = frame.f_back
    return None


def _open_all() -> None:
    for memo in living():
        with contextlib.suppress(Exception):  # its first call fails again, and reports it
            memo.opened or memo.open()


def _renew_lock() -> None:
    global _opening
    _opening = threading.RLock()


os.register_at_fork(before=_open_all, after_in_child=_renew_lock)
