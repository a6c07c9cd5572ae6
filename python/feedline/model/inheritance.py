"""What a forked worker shares with its loader, and a pickle would silently copy or leave behind.

Each such thing reaches a worker that is not forked as it would reach a forked one, or is refused.
"""

import bisect
import ctypes
import functools
import importlib
import io
import mmap
import os
import pickle
import sys
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from feedline.base import reports
from feedline.model import generators
from feedline.model.fields import Array

# A node may lack the training machine's files, so it is sent the values of smaller arrays.
_MOST_SENT_MAPPING_BYTES = 1 << 30
_MODULE_SETTINGS = {"PIL.Image": "MAX_IMAGE_PIXELS", "PIL.ImageFile": "LOAD_TRUNCATED_IMAGES"}


class Settings:
    """The global state of libraries that decides what a sample gives, or whether it loads."""

    def __init__(self) -> None:
        self._errors = np.geterr()
        self._on_error = np.geterrcall() if {"call", "log"} & {*self._errors.values()} else None
        self._of_modules = [
            (module, name, getattr(sys.modules[module], name))
            for module, name in _MODULE_SETTINGS.items()
            if module in sys.modules
        ]
        # Nothing seeds these in a new worker, and workers may split the data by drawing alike.
        libraries = generators.of_libraries().items()
        self._generator_states = {name: generators.handle(each).dump() for name, each in libraries}

    def apply(self) -> None:
        np.seterr(**self._errors)
        np.seterrcall(self._on_error)
        for module, name, value in self._of_modules:
            setattr(importlib.import_module(module), name, value)
        for package, state in self._generator_states.items():
            if package in sys.modules:  # importing one that the job does not use would take seconds
                generators.handle(generators.find_global(package)).load(state)


@dataclass(frozen=True)
class _MappedFile:
    """Unpickles as a mapping of the whole file, which all the arrays in that file then share."""

    path: str
    is_writable: bool

    def __reduce__(self) -> tuple[Any, ...]:
        return np.memmap, (self.path, np.uint8, "r+" if self.is_writable else "r")


class _Mapping(NamedTuple):
    """A range of this process's addresses at which it sees what other processes write."""

    start: int
    end: int
    offset: int  # in the file
    file: _MappedFile


def _array_in_file(
    file: Array, start: int, layout: tuple[Any, ...], writeable: bool, memmap_offset: int | None
) -> Array:
    shape, dtype, strides = layout
    kind = np.ndarray if memmap_offset is None else np.memmap
    array: Any = np.ndarray.__new__(kind, shape, dtype, file, start, strides)
    if memmap_offset is not None:
        vars(array).update(vars(file), offset=memmap_offset)
    array.flags.writeable = writeable
    return array  # type: ignore[no-any-return]


def _may_be_mapped(array: Array) -> bool:
    """The arrays of multiprocessing are of ctypes, and hide the mapping that they lie in."""
    owner: Any = array.base
    while isinstance(owner, np.ndarray | memoryview):
        owner = owner.base if isinstance(owner, np.ndarray) else owner.obj
    return isinstance(owner, mmap.mmap | ctypes.Array) and array.size > 0


class Reducer:
    """Pickles global generators and mapped arrays by reference, and refuses what no copy can match.

    It serves one pickle, and gives NotImplemented for everything else.
    """

    def __init__(self, is_remote: bool, must_see_updates: bool) -> None:
        self._is_remote = is_remote
        self._generators = {id(each): key for key, each in generators.all_globals().items()}
        torch = sys.modules.get("torch") if must_see_updates else None
        self._torch_tensor: Any = getattr(torch, "Tensor", ())

    def __call__(self, value: Any) -> Any:
        kind = type(value)
        if kind is np.ndarray or kind is np.memmap:
            return self._mapped_array(value) if _may_be_mapped(value) else NotImplemented
        if id(value) in self._generators:
            return generators.find_global, self._generators[id(value)]
        # cloudpickle would send a text file's characters, in which byte offsets mean other places.
        if kind is io.TextIOWrapper and value is not sys.stdout and value is not sys.stderr:
            raise pickle.PicklingError(reports.open_file_held())
        if issubclass(kind, self._torch_tensor) and value.is_cpu and value.is_shared():
            raise pickle.PicklingError(reports.shared_tensor_held())
        return NotImplemented

    def _mapped_array(self, array: Array) -> Any:
        address = array.ctypes.data
        place = bisect.bisect(self._mappings, address, key=lambda each: each.start)
        if not place or address >= self._mappings[place - 1].end:
            return NotImplemented
        start, _, offset, file = self._mappings[place - 1]
        has_path = os.path.isfile(file.path)
        if file.is_writable and not has_path:
            raise pickle.PicklingError(reports.nameless_mapping_held())
        # Machines write back whole pages, so on a shared file system they undo each other's writes.
        if file.is_writable and self._is_remote:
            raise pickle.PicklingError(reports.writable_mapping_held(file.path))
        if not has_path or (self._is_remote and array.nbytes <= _MOST_SENT_MAPPING_BYTES):
            return NotImplemented
        layout = array.shape, array.dtype, array.strides
        details = array.flags.writeable, getattr(array, "offset", None)
        return _array_in_file, (file, offset + address - start, layout, *details)

    @functools.cached_property
    def _mappings(self) -> list[_Mapping]:
        """In order. Unlike a memmap's `filename`, these show if a file was moved or replaced."""
        mappings, file_at = [], functools.cache(_MappedFile)
        for line in Path("/proc/self/maps").read_bytes().splitlines():
            addresses, rights, offset, *_, path = line.split(maxsplit=5)
            if rights.endswith(b"s"):
                start, end = (int(each, 16) for each in addresses.split(b"-"))
                file = file_at(os.fsdecode(path), b"w" in rights)
                mappings.append(_Mapping(start, end, int(offset, 16), file))
        return mappings
