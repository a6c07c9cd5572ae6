"""What `self` adds to the key of a cached method: its class, and the attributes that are read.

Its address would not do, since workers have copies, and a dataset may be changed between epochs.
Nor would its pickle, which is slow to make, and changes with every counter and open file.
"""

import contextlib
import functools
import inspect
import itertools
import os
import secrets
import weakref
from collections.abc import Callable, Iterable
from multiprocessing.sharedctypes import SynchronizedBase
from types import ModuleType
from typing import Any, NamedTuple

import numpy as np

from feedline.base import reports
from feedline.shared.calls import keys, kinds
from feedline.shared.calls.attributes import Uses, uses_of
from feedline.shared.calls.watch import Watch

# Once calls have changed an attribute this often in an epoch, we stop hashing it and caching them.
_MOST_CHANGES = 8
_ABSENT = b"absent"
# Owners of these types are hashed whole, not attribute by attribute.
_WHOLES = list, tuple, dict, set, np.ndarray, type, ModuleType


class Restless(Exception):
    """The calls keep changing the attribute that this names, so no key would come up again."""


class Unreadable(Exception):
    """An attribute cannot be hashed. The arguments are its name, and why."""


class _Seen(NamedTuple):
    """An attribute's digest, which holds while the attribute is this object and the watch holds."""

    value: Any
    watch: Watch | None  # None for a value that cannot change
    digest: bytes
    large: dict[int, bytes]  # the digests of its large parts
    is_handle: bool = False  # a call has opened it, and the digest is that of what it replaced


class Table:
    """What is known of one owner's attributes, or of one function's captured values."""

    def __init__(self) -> None:
        self.seen: dict[tuple[str, bool], _Seen] = {}
        self.changes: dict[str, int] = {}
        self.failed: dict[str, str] = {}  # why an attribute cannot be hashed
        self.calls: list[None] = []  # one for each that is under way

    @classmethod
    def new(cls) -> "Table":
        _tables.add(table := cls())
        return table


# The digests of an owner's attributes by name, and where they are remembered.
Reading = tuple[dict[str, bytes], Table]

_tables = weakref.WeakSet[Table]()
_by_owner: dict[int, Table] = {}
# A token stands in keys for an object that cannot be pickled. They are listed by the object's id.
# An entry goes when its object does; one that allows no weak reference is kept alive instead.
_tokens: dict[int, tuple[Callable[[], Any], bytes]] = {}


def forget_contents() -> None:
    """Drops the remembered digests, since large attributes may be edited between two epochs."""
    for table in list(_tables):
        table.seen = {name: seen for name, seen in table.seen.copy().items() if seen.is_handle}
        table.changes, table.failed = {}, {}


def tokens() -> list[tuple[Any, bytes]]:
    return [(reference(), token) for reference, token in list(_tokens.values())]


def _token_entry(value: Any, token: bytes) -> tuple[Callable[[], Any], bytes]:
    try:
        return weakref.ref(value, functools.partial(_tokens.pop, id(value))), token
    except TypeError:
        return (lambda: value), token


def give_token(value: Any, token: bytes) -> None:
    _tokens[id(value)] = _token_entry(value, token)


def name_parts(value: Any, prefix: bytes) -> None:
    """Gives tokens to the unpicklable parts. Any process with the same prefix gives the same."""
    names = (b"%b %d" % (prefix, number) for number in itertools.count())

    def token_of(part: Any) -> bytes:
        return _tokens.setdefault(id(part), _token_entry(part, next(names)))[1]

    with contextlib.suppress(Exception):
        keys.Hasher(token_of).digest(value)


class Method:
    """Makes the keys of the objects that one function gets as `self`, or in one variable."""

    def __init__(
        self, function: Any, on_new_token: Callable[[str], None], variable: str | None = None
    ) -> None:
        """`on_new_token` hears of an attribute that only this process and its forks can name."""
        self._function, self._on_new_token, self._variable = function, on_new_token, variable
        self._table = Table.new()
        self._by_class = weakref.WeakKeyDictionary[type, tuple[bytes, Uses, list[str] | None]]()

    def digests(self, owner: Any) -> dict[str, bytes]:
        try:
            return self.read(owner)[0]
        except Exception:  # the call itself meets the same, and reports it
            return {}

    def read(self, owner: Any, label: str = "self") -> Reading:
        """Hashes the attributes that are read. An owner that is hashed whole appears as `label`."""
        kind = type(owner)
        of_class, uses, names = self._by_class.get(kind) or self._study(kind)
        if names is None:
            return {label: self._digest(owner, label, uses, self._table, None)}, self._table
        if (table := _by_owner.get(id(owner))) is None:
            table = _by_owner.setdefault(id(owner), Table.new())
            weakref.finalize(owner, _by_owner.pop, id(owner), None).atexit = False
        if uses.escapes:
            names = sorted({*names, *getattr(owner, "__dict__", ())})
        digests = {"": of_class}
        for name in names:
            value = kind if name == "__class__" else _value(owner, name)
            if (digest := self._digest(value, name, uses, table, owner)) is not _ABSENT:
                digests[name] = digest
        return digests, table

    def _study(self, kind: type) -> tuple[bytes, Uses, list[str] | None]:
        uses = uses_of(self._function, kind, self._variable)
        is_whole = not kind.__weakrefoffset__ or issubclass(kind, _WHOLES)
        # Only its pickle shows the state of a compiled class.
        is_whole |= inspect.isbuiltin(kind.__new__) and kind.__new__ is not object.__new__
        is_whole |= self._variable is not None and kinds.is_known(kind)
        facts = keys.of_class(kind), uses, None if is_whole else _data_names(kind, uses)
        return self._by_class.setdefault(kind, facts)

    def _digest(self, value: Any, name: str, uses: Uses, table: Table, owner: Any) -> bytes:
        if table.changes and table.changes.get(name, 0) >= _MOST_CHANGES:
            raise Restless(name)
        # A multiprocessing.Value is part of the key, unless the method assigns its `value`.
        counts = "value" in uses.assigned
        earlier = table.seen.get((name, counts))
        if earlier and earlier.value is value and (not earlier.watch or earlier.watch.holds()):
            return earlier.digest
        if name in table.failed:
            raise Unreadable(_shown(name, owner), table.failed[name])
        is_assigned = (self._variable if owner is None else name) in uses.assigned
        is_replaced = earlier is not None and (earlier.is_handle or earlier.value is not value)
        is_opened = is_replaced and is_assigned and bool(table.calls)
        try:
            seen, unpicklable, is_new = _look_at(value, earlier, counts, is_opened)
        except Exception as error:
            if isinstance(error, ValueError | RecursionError):  # such as a list that holds itself
                table.failed[name] = reports.with_type(error)
            raise Unreadable(_shown(name, owner), reports.with_type(error)) from error
        # A call may open a file on first use, and note the pid that it did so in. Neither may
        # change the key, so such an attribute keeps the digest of the value that it replaced.
        is_handle = unpicklable or (type(value) is int and value == os.getpid())
        if earlier and is_handle and is_opened:
            seen = seen._replace(digest=earlier.digest, is_handle=True)
        elif is_new:
            self._on_new_token(_shown(name, owner))
        if seen.watch and id(owner) in seen.watch.parts and not (seen.large or seen.is_handle):
            table.seen.pop((name, counts), None)  # remembering it would keep its owner alive
        else:
            table.seen[name, counts] = seen
        return seen.digest


def _shown(name: str, owner: Any) -> str:
    return name if owner is None else f"self.{name}"


def _look_at(
    value: Any, earlier: _Seen | None, counts: bool, is_opened: bool
) -> tuple[_Seen, bool, bool]:
    """Hashes a value. Also says if a part of it is unpicklable, and if such a part is new."""
    if type(value) in keys.ATOMS:
        digest = _ABSENT if value is _ABSENT else keys.of_call((value,), {})
        return _Seen(value, None, digest, {}), False, False
    are_new: list[bool] = []

    def token_of(part: Any) -> bytes:
        are_new.append(id(part) not in _tokens)
        # Of two threads that get here together, the first decides.
        token = _tokens.setdefault(id(part), _token_entry(part, secrets.token_bytes(16)))[1]
        is_setting = isinstance(part, SynchronizedBase) and not counts
        return token + (bytes(part.get_obj()) if is_setting else b"")

    watch, large = Watch(value, is_opened), {}
    for number, glance in watch.large.items():
        if earlier and earlier.watch and earlier.watch.large.get(number) == glance:
            large[number] = earlier.large[number]
        else:
            large[number] = keys.Hasher(token_of).digest(watch.parts[number])
    digest = keys.Hasher(token_of).digest(value, large)
    return _Seen(value, watch, digest, large), bool(are_new), any(are_new)


def _data_names(kind: type, uses: Uses) -> list[str]:
    names: Iterable[str] = uses.named
    if uses.escapes:
        members = [each for base in kind.__mro__ for each in vars(base).items()]
        slots = [name for name, each in members if inspect.ismemberdescriptor(each)]
        names = [*names, *slots, "__class__"]
    return sorted(set(names))


def _value(owner: Any, name: str) -> Any:
    """Reads an attribute without running the owner's code. A method counts as absent."""
    if name in (own := getattr(owner, "__dict__", {})):
        return own[name]
    for base in type(owner).__mro__:
        if name in vars(base):
            member = vars(base)[name]
            if inspect.ismemberdescriptor(member):
                return getattr(owner, name, _ABSENT)
            return _ABSENT if hasattr(type(member), "__get__") else member
    return _ABSENT


def _forget_calls() -> None:
    for table in list(_tables):
        table.calls = []


os.register_at_fork(after_in_child=_forget_calls)
