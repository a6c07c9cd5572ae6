"""Notes how far a map-style dataset has read in the iterators, files and queues that it holds."""

import inspect
import io
import itertools
import types
from collections import deque
from collections.abc import Iterator
from typing import Any

from feedline.model import paths

# The search must be quick beside a batch, so it sees only the nearest objects.
_MOST_OBJECTS = 200
_MOST_ITEMS = 16  # of one container
_HOLD_NO_RECORDS = itertools.count, itertools.repeat
_CODE = type, types.FunctionType, types.BuiltinFunctionType, staticmethod, classmethod


class Bookmarks:
    """A hint only: a reader that has moved need not have given anything to a sample."""

    def __init__(self, dataset: Any) -> None:
        self._places = [(reader, _place(reader)) for reader in _readers(dataset)]

    def has_iterator(self) -> bool:
        """Files do not count, since an indexed dataset has them too."""
        kinds = (type(reader) for reader, _ in self._places)
        return any(not issubclass(kind, list | deque | io.IOBase) for kind in kinds)

    def have_moved(self) -> bool:
        """True also if one of the readers does not show its place."""
        # A list that grows is a log, and one that shrinks is being read.
        return any(
            len(reader) < place if type(reader) in (list, deque) else _place(reader) != place
            for reader, place in self._places
        )


def _readers(dataset: Any) -> Iterator[Any]:
    seen, frontier = {id(dataset): dataset}, deque([dataset])
    while frontier:
        kind = type(value := frontier.popleft())  # isinstance would wake lazy proxies
        if kind in (list, deque) or (issubclass(kind, Iterator) and kind not in _HOLD_NO_RECORDS):
            yield value
        if issubclass(kind, io.IOBase) or len(seen) >= _MOST_OBJECTS:
            continue
        most = _MOST_ITEMS if issubclass(kind, dict | list | tuple | deque) else None
        parts = itertools.islice(paths.parts(value), most)
        # Going through the class of every attribute would spend the search on libraries.
        is_own_code = value is dataset or issubclass(kind, _CODE)
        named = paths.code_parts(value, (Iterator,)) if is_own_code else ()
        for _, part in itertools.chain(parts, named):
            if id(part) not in seen and type(part) not in (str, int, float, bool):
                seen[id(part)] = part
                frontier.append(part)


def _place(reader: Any) -> Any:
    """Equal at two times only if nothing has been read in between."""
    kind, unknown = type(reader), object()
    try:
        if kind in (list, deque):
            return len(reader)
        if issubclass(kind, io.IOBase):
            # tell() raises for a pipe, and for a text file that is read with next().
            return reader.tell() if not reader.closed and reader.readable() else None
        if kind is types.GeneratorType:
            state = inspect.getgeneratorstate(reader)
            return unknown if state == inspect.GEN_SUSPENDED else state
        if inspect.isfunction(kind.__next__):
            return paths.sketch(reader)
        return reader.__length_hint__()
    except Exception:
        return unknown
