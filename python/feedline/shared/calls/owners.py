"""What `self` adds to the key of a cached method: its class, and the attributes that are read.

Its address would not do, since workers have copies, and a dataset may be changed between epochs.
Nor would its pickle, which is slow to make, and changes with every counter and open file.
"""

import contextlib
import functools
import inspect
import os
import secrets
import weakref
from collections.abc import Callable, Iterable, Iterator
from multiprocessing.sharedctypes import Synchronized
from types import FunctionType
from typing import Any, NamedTuple

import numpy as np

from feedline.shared.calls import keys
from feedline.shared.calls.attributes import Uses, uses_of

_SMALL_BYTES = 512  # an attribute up to this size is hashed at each call, and a larger one seldom
_GLANCES = 8
_ABSENT = b"absent"


class _Seen(NamedTuple):
    """An attribute's digest, which holds while the attribute is this object and looks the same."""

    value: Any
    glance: Any
    digest: bytes
    by_method: bool = False  # the cached method itself has assigned it


_seen: dict[int, dict[str, _Seen]] = {}  # by the id of the owner
# For each running call, by its owner's id: the digests of the attributes that it may assign.
_under_way: dict[tuple[int, object], dict[str, bytes]] = {}
# Names for the objects that cannot be pickled. Each keeps its object's id from being reused, or is
# dropped with the object.
_tokens: dict[int, tuple[Callable[[], Any], bytes]] = {}


def forget_contents() -> None:
    """Between epochs, large attributes may have been changed in place."""
    for attributes in list(_seen.values()):
        for name, seen in list(attributes.items()):
            if not seen.by_method:
                attributes.pop(name, None)


def tokens() -> list[tuple[Any, bytes]]:
    return [(reference(), token) for reference, token in list(_tokens.values())]


def _token_entry(value: Any, token: bytes) -> tuple[Callable[[], Any], bytes]:
    try:
        return weakref.ref(value, functools.partial(_tokens.pop, id(value))), token
    except TypeError:
        return (lambda: value), token


def give_token(value: Any, token: bytes) -> None:
    _tokens[id(value)] = _token_entry(value, token)


class Method:
    """Makes the keys of one cached method's owners."""

    def __init__(self, function: FunctionType, on_new_token: Callable[[str], None]) -> None:
        """`on_new_token` hears of an attribute that only this process and its forks can name."""
        self._function, self._on_new_token = function, on_new_token
        self._by_class = weakref.WeakKeyDictionary[type, tuple[bytes, Uses, list[str]]]()

    def digests(self, owner: Any) -> dict[str, bytes]:
        kind = type(owner)
        if kind not in self._by_class:
            uses = uses_of(self._function, kind)
            self._by_class[kind] = keys.Hasher().digest(kind), uses, _data_names(kind, uses)
        of_class, uses, names = self._by_class[kind]
        if not kind.__weakrefoffset__ or isinstance(owner, list | dict | set | np.ndarray):
            return {"": self._hash(owner, "self", uses)[0]}
        if (seen := _seen.get(id(owner))) is None:
            seen = _seen.setdefault(id(owner), {})
            weakref.finalize(owner, _seen.pop, id(owner), None).atexit = False
        if uses.escapes:
            names = sorted({*names, *getattr(owner, "__dict__", ())})
        digests = {"": of_class}
        for name in names:
            if (digest := self._digest(owner, name, uses, seen)) is not _ABSENT:
                digests[name] = digest
        return digests

    def _digest(self, owner: Any, name: str, uses: Uses, seen: dict[str, _Seen]) -> bytes:
        value = _value(owner, name)  # read first: a call that has assigned it is then seen below
        for (number, _), kept in _under_way.copy().items() if name in uses.assigned else ():
            if number == id(owner) and name in kept:
                return kept[name]
        earlier = seen.get(name)
        if earlier and earlier.value is value and earlier.glance == _glance(value):
            return earlier.digest
        if earlier and earlier.by_method and _value(owner, name) is not value:
            return self._digest(owner, name, uses, seen)  # such a call has ended just now
        digest, size = (_ABSENT, 0) if value is _ABSENT else self._hash(value, name, uses)
        if size > _SMALL_BYTES or (type(value) in keys.ATOMS and name not in uses.assigned):
            seen[name] = _Seen(value, _glance(value), digest)
        return digest

    @contextlib.contextmanager
    def calling(self, owner: Any, digests: dict[str, bytes]) -> Iterator[None]:
        """What a pure method assigns, such as a file that it opens once, changes no other key.

        That holds from the start of the call, since other threads and tasks make keys meanwhile.
        """
        before = {name: _value(owner, name) for name in self._by_class[type(owner)][1].assigned}
        kept = {name: digests.get(name, _ABSENT) for name in before}
        call = id(owner), object()
        if before:
            _under_way[call] = kept
        try:
            yield
        finally:
            seen = _seen.get(id(owner), {})
            for name, earlier in before.items():
                value = _value(owner, name)
                if value is not earlier or (name in seen and seen[name].by_method):
                    seen[name] = _Seen(value, _glance(value), kept[name], True)
            _under_way.pop(call, None)

    def _hash(self, value: Any, name: str, uses: Uses) -> tuple[bytes, int]:
        def token_of(part: Any) -> bytes:
            if id(part) not in _tokens:
                # Of two threads that get here together, the first decides.
                _tokens.setdefault(id(part), _token_entry(part, secrets.token_bytes(16)))
                self._on_new_token(name)
            # A shared number is a setting that may change, unless the method counts in it.
            is_setting = isinstance(part, Synchronized) and "value" not in uses.assigned
            return _tokens[id(part)][1] + (bytes(part.get_obj()) if is_setting else b"")

        hasher = keys.Hasher(token_of)
        with contextlib.suppress(Exception):  # such as a list that holds itself
            return hasher.digest(value), hasher.size
        return token_of(value), _SMALL_BYTES + 1


def _data_names(kind: type, uses: Uses) -> list[str]:
    names: Iterable[str] = uses.named
    if uses.escapes:
        members = [each for base in kind.__mro__ for each in vars(base).items()]
        names = [*names, *(name for name, each in members if inspect.ismemberdescriptor(each))]
    return sorted(set(names))


def _value(owner: Any, name: str) -> Any:
    """It runs none of the owner's code. Methods count as absent: they belong to the class."""
    if name in (own := getattr(owner, "__dict__", {})):
        return own[name]
    for base in type(owner).__mro__:
        if name in vars(base):
            member = vars(base)[name]
            if inspect.ismemberdescriptor(member):
                return getattr(owner, name, _ABSENT)
            return _ABSENT if hasattr(type(member), "__get__") else member
    return _ABSENT


def _glance(value: Any) -> Any:
    """A few facts that a shuffle or a change of length would alter."""
    kind = type(value)
    if kind is list:
        return len(value), *map(id, value[:: len(value) // _GLANCES + 1])
    if kind is np.ndarray:
        return value.shape, value.flat[:: value.size // _GLANCES + 1].tobytes()
    return len(value) if kind in (dict, set) else None


os.register_at_fork(after_in_child=_under_way.clear)
