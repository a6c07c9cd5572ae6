"""Notices cheaply that a value may have changed, so that it need not be hashed at each call."""

import collections
import functools
import gc
import logging
import operator
from collections.abc import Callable, Iterable
from itertools import chain
from multiprocessing.sharedctypes import SynchronizedBase
from types import CellType, FunctionType, MethodType, ModuleType, SimpleNamespace
from typing import Any

import numpy as np

from feedline.shared.calls import keys, kinds

_MOST_ITEMS = 256  # of a container that is watched item by item
_MOST_BYTES = 4096  # of an array or a compiled object that is compared whole
_MOST_PARTS = 4096
_GLANCES = 8
_CONTAINERS = list, tuple, dict, set, frozenset, collections.deque
_READ_ONLY = "pyarrow.", "datasets.table", "feedline.shared.shared_list"
_WRAPPERS = SimpleNamespace, functools.partial, MethodType, CellType


class Watch:
    """Holds the parts of a value, nearest first, and tells whether they are still the same objects.

    Of large data it takes only a glance: its size, and a few of its items. `large` has the glance
    at each such part, and `parts` has every part that was reached. Both are keyed by id.
    """

    def __init__(self, value: Any, is_opened: bool = False) -> None:
        """`is_opened` says that a call has made the value, so its connections do not count."""
        self.large: dict[int, Any] = {}
        self.parts: dict[int, Any] = {}
        self._holders: list[Any] = []  # these must go on referring to the same objects
        self._unlisted: list[Iterable[Any]] = []  # views of values that the collector does not list
        self._sized: list[Any] = []  # these must keep their lengths
        self._probes: list[tuple[Callable[[Any], Any], Any, Any]] = []  # look, part, first result
        waiting, room = collections.deque([(value, False)]), _MOST_PARTS
        while waiting and room > 0:
            part, is_namespace = waiting.popleft()
            room -= 1
            if type(part) in keys.ATOMS or id(part) in self.parts:
                continue
            self.parts[id(part)] = part
            if kinds.is_event_loop(part) or (is_opened and kinds.is_async_client(part)):
                continue
            own = None if isinstance(part, type) else kinds.attributes(part)
            waiting.extend((each, each is own) for each in self._enter(part, is_namespace))
        self._dicts = [each for each in self._sized if isinstance(each, dict)]
        self._held, self._lengths = self._now(), [*map(len, self._sized)]

    def _now(self) -> list[Any]:
        # The collector lists what any kind of object holds, except for a dictionary's text keys.
        return [*gc.get_referents(*self._holders), *chain(*self._dicts, *self._unlisted)]

    def holds(self) -> bool:
        """Whether the value still looks as it did."""
        if self._holders:
            try:
                now = self._now()
            except RuntimeError:  # another thread is changing a dictionary
                return False
            if len(now) != len(self._held) or not all(map(operator.is_, now, self._held)):
                return False
            if [*map(len, self._sized)] != self._lengths:
                return False
        for look, part, seen in self._probes:  # noqa: SIM110 (a generator is slower)
            if look(part) != seen:
                return False
        return True

    def _probe(self, look: Callable[[Any], Any], part: Any) -> Any:
        self._probes.append((look, part, seen := look(part)))
        return seen

    def _enter(self, part: Any, is_namespace: bool) -> Iterable[Any]:
        """Begins to watch it, and returns its own parts."""
        kind = type(part)
        if isinstance(part, type | ModuleType):
            for namespace in kinds.namespaces(part):
                self._holders.append(namespace)
                self._sized.append(namespace)
            return [value for _, value in kinds.settings(part)]
        if kind is FunctionType:
            part = vars(part).get(keys.UNCACHED, part)
            if type(part) is not FunctionType:
                return [part]
            return *(part.__closure__ or ()), part.__defaults__, part.__kwdefaults__
        if isinstance(part, SynchronizedBase):
            self._probe(bytes, part.get_obj())
            return ()
        if str(kind.__module__).startswith(_READ_ONLY):
            self.large[id(part)] = True
            return ()
        if isinstance(part, np.ndarray):
            glance = self._probe(_glance_at_array, part)
            if kind is np.ndarray and part.nbytes > _MOST_BYTES:
                self.large[id(part)] = glance
            items = part.flat if part.dtype == object and part.size <= _MOST_ITEMS else ()
            return kinds.attributes(part), *items
        if isinstance(part, _CONTAINERS):
            if len(part) > _MOST_ITEMS and not is_namespace:
                glance = self._probe(_glance_at_list if kind is list else len, part)
                if kinds.is_known(kind):
                    self.large[id(part)] = glance
                return kind, kinds.attributes(part)
            self._sized.append(part)
        elif not self._enter_object(part):
            return ()
        own = kinds.attributes(part)  # read first, since an object may make it on demand
        self._holders.append(part)
        held = gc.get_referents(part)
        if kind is dict and not is_namespace and len(held) < len(part):
            # In Python 3.13, the values of `vars(x)` are listed for x alone, and x is not watched.
            self._unlisted.append(part.values())
            held += part.values()
        return own, *held

    def _enter_object(self, part: Any) -> bool:
        """Whether what the object refers to must be watched.

        A compiled object has state that only its pickle shows, so a small one is hashed instead.
        """
        kind: Any = type(part)
        module = str(kind.__module__)
        if isinstance(part, logging.Logger | np.generic) or module.startswith("pandas._libs"):
            return False
        is_plain = kind.__new__ is object.__new__ or isinstance(part, _WRAPPERS)
        if is_plain or module.startswith("pandas"):  # which keeps its data in arrays
            return True
        is_constant = kind.__hash__ not in (None, object.__hash__) and not kinds.is_tensor(kind)
        if is_constant:
            return not kinds.is_known(kind)
        hasher = keys.Hasher()
        try:
            digest = hasher.digest(part)
        except Exception:  # it is known by its identity, as a file is
            return not kinds.is_known(kind) and kinds.attributes(part) is not None
        if hasher.size <= _MOST_BYTES:
            self._probes.append((_digest, part, digest))
            return False
        return True


def _digest(part: Any) -> bytes | None:
    try:
        return keys.Hasher().digest(part)
    except Exception:
        return None


def _glance_at_list(items: list[Any]) -> Any:
    return len(items), *map(id, items[:: len(items) // _GLANCES + 1])


def _glance_at_array(array: Any) -> Any:
    array = np.asarray(array)
    if array.nbytes > _MOST_BYTES:
        return array.shape, array.flat[:: array.size // _GLANCES + 1].tobytes()
    return array.shape, array.tobytes()
