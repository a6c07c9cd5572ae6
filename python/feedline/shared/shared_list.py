"""A list whose records cost a worker nothing to read.

Reading a Python object writes its reference count, so a forked worker ends up with its own copy of
every page of a list that it goes through. These records are pickles in one sealed memory file.
"""

import array
import io
import operator
import os
import pickle
import struct
import weakref
from collections.abc import Iterable, Sequence
from multiprocessing import context, reduction
from types import FunctionType
from typing import Any, TypeVar, overload

from feedline import _core
from feedline.base import reports
from feedline.model import pickling

T = TypeVar("T")

_BOUNDS = struct.Struct("=2Q")


def _definition(number: int) -> Any:
    """Stands in pickles for an entry of a list's definitions."""
    raise pickle.UnpicklingError("this record belongs to a SharedList")


class _RecordPickler(pickle.Pickler):
    """Keeps aside the classes and functions that a spawned worker could not import by name."""

    def __init__(self) -> None:
        self._buffer = io.BytesIO()
        super().__init__(self._buffer, -1)
        self.definitions: dict[Any, int] = {}

    def reducer_override(self, value: Any) -> Any:
        if isinstance(value, type | FunctionType) and not pickling.is_importable(value):
            return _definition, (self.definitions.setdefault(value, len(self.definitions)),)
        return NotImplemented

    def dumps(self, record: object, position: int) -> bytes:
        self._buffer.seek(0)
        self._buffer.truncate()
        self.clear_memo()
        try:
            self.dump(record)
        except Exception as error:
            raise reports.record_not_picklable(position, error) from None
        return self._buffer.getvalue()


class _RecordUnpickler(pickle.Unpickler):
    """Puts back the classes and functions that _RecordPickler kept aside."""

    def __init__(self, data: bytes, definitions: list[Any]) -> None:
        super().__init__(io.BytesIO(data))
        self._definitions = definitions

    def find_class(self, module: str, name: str) -> Any:
        found = super().find_class(module, name)
        return self._definitions.__getitem__ if found is _definition else found


class SharedList(Sequence[T]):
    """A read-only sequence of picklable records in shared memory. Each read gives a new copy."""

    def __init__(self, items: Iterable[T] = ()) -> None:
        fd = _core.memory_file("paddle_ext-list")
        weakref.finalize(self, os.close, fd).atexit = False
        ends, pickler = array.array("Q", [0]), _RecordPickler()
        with open(fd, "wb", buffering=1 << 20, closefd=False) as file:
            for item in items:
                data = pickler.dumps(item, len(ends) - 1)
                ends.append(ends[-1] + _write(file, data, ends[-1]))
            _write(file, ends, ends[-1], flush=True)
        _core.seal(fd)
        self._fd, self._length, self._index_start = fd, len(ends) - 1, ends[-1]
        self._definitions = list(pickler.definitions)

    def __len__(self) -> int:
        return self._length

    @overload
    def __getitem__(self, index: int) -> T: ...
    @overload
    def __getitem__(self, index: slice) -> list[T]: ...
    def __getitem__(self, index: int | slice) -> Any:
        if isinstance(index, slice):
            return [self[position] for position in range(self._length)[index]]
        position = operator.index(index)
        if not -self._length <= position < self._length:
            raise IndexError(f"index {position} is out of range for a SharedList of {self._length}")
        # Reading, unlike mapping, adds nothing to a worker's page tables or resident size.
        entry = self._index_start + position % self._length * 8
        start, end = _BOUNDS.unpack(os.pread(self._fd, _BOUNDS.size, entry))
        data = os.pread(self._fd, end - start, start)
        while len(data) < end - start:  # one read gives at most 2 GB
            data += os.pread(self._fd, end - start - len(data), start + len(data))
        if self._definitions:
            return _RecordUnpickler(data, self._definitions).load()
        return pickle.loads(data)

    def __repr__(self) -> str:
        return f"<SharedList of {self._length} records>"

    def __copy__(self) -> "SharedList[T]":
        return self

    def __deepcopy__(self, memo: object) -> "SharedList[T]":
        return self

    def __reduce__(self) -> tuple[Any, ...]:
        if context.get_spawning_popen() is None:
            return SharedList, (list(self),)
        state = {name: value for name, value in vars(self).items() if name != "_fd"}
        return _attach, (reduction.DupFd(self._fd),), state


def _write(file: Any, data: Any, written: int, flush: bool = False) -> int:
    try:
        count: int = file.write(data)
        if flush:
            file.flush()
    except OSError as error:
        file.raw.close()  # or closing the buffer would fail in the same way
        raise reports.shared_list_exhausted(written, error.errno or 0) from None
    return count


def _attach(shipped_fd: Any) -> SharedList[Any]:
    attached: SharedList[Any] = SharedList.__new__(SharedList)
    attached._fd = shipped_fd.detach()
    weakref.finalize(attached, os.close, attached._fd).atexit = False
    return attached
