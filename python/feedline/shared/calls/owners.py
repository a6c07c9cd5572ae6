"""What `self` adds to the key of a cached method: its class, and the attributes that are read.

Its address would not do, since workers have copies, and a dataset may be changed between epochs.
Nor would its pickle, which is slow to make, and changes with every counter and open file.
"""

import contextlib
import functools
import inspect
import secrets
import weakref
from collections.abc import Callable, Iterable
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


def give_token(value: Any, token: bytes) -> None:
    number = id(value)
    try:
        _tokens[number] = weakref.ref(value, functools.partial(_tokens.pop, number)), token
    except TypeError:
        _tokens[number] = (lambda: value), token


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
            return {"": self._hash(owner, "self")[0]}
        if (seen := _seen.get(id(owner))) is None:
            seen = _seen.setdefault(id(owner), {})
            weakref.finalize(owner, _seen.pop, id(owner), None).atexit = False
        if uses.escapes:
            names = sorted({*names, *getattr(owner, "__dict__", ())})
        digests = {"": of_class}
        for name in names:
            value = _value(owner, name)
            earlier = seen.get(name)
            if earlier and earlier.value is value and earlier.glance == _glance(value):
                digest = earlier.digest
            else:
                digest, size = (_ABSENT, 0) if value is _ABSENT else self._hash(value, name)
                if size > _SMALL_BYTES or type(value) in keys.ATOMS or value is _ABSENT:
                    seen[name] = _Seen(value, _glance(value), digest)
            if digest is not _ABSENT:
                digests[name] = digest
        return digests

    def assignable(self, owner: Any) -> dict[str, Any]:
        """The attributes that a call may assign, as they are now."""
        return {name: _value(owner, name) for name in self._by_class[type(owner)][1].assigned}

    def excuse(self, owner: Any, digests: dict[str, bytes], before: dict[str, Any]) -> None:
        """What a pure method assigns, such as a file that it opens once, changes no later key."""
        seen = _seen.get(id(owner), {})
        for name, value in self.assignable(owner).items():
            if value is not before[name] or (name in seen and seen[name].by_method):
                seen[name] = _Seen(value, _glance(value), digests.get(name, _ABSENT), True)

    def _hash(self, value: Any, name: str) -> tuple[bytes, int]:
        def token_of(part: Any) -> bytes:
            if id(part) not in _tokens:
                give_token(part, secrets.token_bytes(16))
                self._on_new_token(name)
            return _tokens[id(part)][1]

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
