"""Pickling between a loader and its workers, such that classes keep their identity.

A class that has no importable name, such as a local one or a notebook's, travels back as its id in
the loader's process. A forked worker has the same ids; any other is sent a table of them.
"""

import contextlib
import functools
import io
import os
import pickle
import sys
import weakref
from collections.abc import Iterator
from dataclasses import dataclass, field
from multiprocessing import context, reduction
from types import CodeType, FunctionType, MethodType, ModuleType
from typing import Any

import cloudpickle
import numpy as np

from feedline.base import reports
from feedline.model import inheritance, paths
from feedline.model.job import Job

_MOST_PATH_STEPS = 50

Reducers = dict[type, Any]

# In a worker that was not forked: what came with the job.
_shipped_classes: dict[type, int] = {}
_shipped_fds: list[int] = []

_classes_by_id: weakref.WeakValueDictionary[int, type] = weakref.WeakValueDictionary()


def is_importable(kind: type | FunctionType) -> bool:
    found: Any = sys.modules.get(kind.__module__)
    for name in kind.__qualname__.split("."):
        found = getattr(found, name, None)
    return found is kind and _is_findable(kind.__module__)


def _is_findable(module: str) -> bool:
    """Whether a new interpreter can import it, which a script or a module loaded by path is not."""
    return module != "__main__" and _is_on_path(module.partition(".")[0], tuple(sys.path))


@functools.lru_cache(maxsize=1024)
def _is_on_path(package: str, _path: tuple[str, ...]) -> bool:
    """`_path` only keeps the cached answer from outliving a change of sys.path."""
    return any(finder.find_spec(package, None) for finder in import_finders())


def import_finders() -> list[Any]:
    """Some libraries, such as old copies of six, still add finders that lack find_spec."""
    return [finder for finder in sys.meta_path if hasattr(finder, "find_spec")]


def class_id(kind: type) -> int:
    return _shipped_classes.get(kind, id(kind))


def all_classes() -> Iterator[type]:
    kinds, seen = [object], set()
    while kinds:
        if id(kind := kinds.pop()) not in seen:
            seen.add(id(kind))
            kinds += type.__subclasses__(kind)
            yield kind


def find_class(number: int, name: str) -> type | None:
    if number not in _classes_by_id:
        _classes_by_id.update({id(kind): kind for kind in all_classes() if id(kind) == number})
    found = _classes_by_id.get(number)
    return found if found and found.__name__ == name else None


class _BatchPickler(pickle.Pickler):
    """Sends a class that came with the job back as a reference to the original."""

    def reducer_override(self, value: Any) -> Any:
        if isinstance(value, type) and value in _shipped_classes:
            return find_class, (class_id(value), value.__name__)
        return NotImplemented


class NotPortable(Exception):
    """The object with this number in a batch cannot be pickled, or unpickled."""

    def __init__(self, number: int, error: Exception) -> None:
        self.number, self.error = number, error


def dump_objects(objects: list[Any]) -> bytes:
    """Pickles a batch's objects one after another, so that a failure tells which it was."""
    buffer = io.BytesIO()
    pickler = (_BatchPickler if _shipped_classes else pickle.Pickler)(buffer, protocol=-1)
    for number, value in enumerate(objects):
        try:
            pickler.dump(value)
        except Exception as error:
            raise NotPortable(number, error) from None
    return buffer.getvalue()


def load_objects(data: bytes, count: int) -> list[Any]:
    unpickler = pickle.Unpickler(io.BytesIO(data))
    objects = []
    try:
        for _ in range(count):
            objects.append(unpickler.load())
    except Exception as error:
        raise NotPortable(len(objects), error) from None
    return objects


@dataclass
class _ShippedFd:
    """Stands in a pickle for a descriptor that travels beside it."""

    number: int

    def detach(self) -> int:
        return os.dup(_shipped_fds[self.number])


@dataclass
class Shipment:
    """A job, pickled once for all workers.

    It also poses as the process that multiprocessing is spawning, which is how it gets to know of
    the descriptors in the job: multiprocessing calls `duplicate_for_child` and `DupFd` for each.
    """

    data: bytes = b""
    fds: list[int] = field(default_factory=list)
    modules: set[str] = field(default_factory=set)
    classes: dict[type, int] = field(default_factory=dict)
    shared: set[int] = field(default_factory=set)  # the ids of multiprocessing's objects in it

    DupFd = _ShippedFd

    def duplicate_for_child(self, fd: int) -> int:
        if fd not in self.fds:
            self.fds.append(fd)
        return self.fds.index(fd)


def _code_in_file(code: CodeType, file: str) -> CodeType:
    return code.replace(co_filename=file)


class _JobPickler(cloudpickle.Pickler):
    """Pickles a job, and notes the modules, classes and descriptors that it needs."""

    def __init__(
        self, file: io.BytesIO, shipment: Shipment, job: Job, remote: Reducers | None
    ) -> None:
        super().__init__(file)
        self.cleanup = contextlib.ExitStack()  # undoes what pickling has changed in this process
        self._shipment = shipment
        # A stream that is told each epoch's number needs no shared memory to learn it.
        must_see_updates = job.policy.persistent and not getattr(job.dataset, "needs_epoch", False)
        self._inherited = inheritance.Reducer(remote is not None, must_see_updates)
        self._reducers = job.framework.reducers | (remote or {})
        self._reducers |= {
            kind: reducer
            for kind, reducer in reduction.ForkingPickler(io.BytesIO()).dispatch_table.items()
            if getattr(reducer, "__module__", "").startswith("multiprocessing")
            and kind is not MethodType
        }

    def reducer_override(self, value: Any) -> Any:
        if str(getattr(type(value), "__module__", None)).startswith("multiprocessing"):
            self._shipment.shared.add(id(value))
        if isinstance(value, ModuleType):
            self._meet(value.__name__)
        elif isinstance(value, type | FunctionType):
            self._meet(value.__module__)
            if isinstance(value, type) and not is_importable(value):
                self._shipment.classes[value] = id(value)
        elif isinstance(value, CodeType) and value.co_filename:
            # cloudpickle drops the name of the file, which a worker's traceback needs.
            return _code_in_file, (value.replace(co_filename=""), value.co_filename)
        elif (reduced := self._inherited(value)) is not NotImplemented:
            return reduced
        elif reducer := self._reducers.get(type(value)):
            return reducer(value)
        return super().reducer_override(value)

    def _meet(self, name: str) -> None:
        """Notes a module for workers to import, or has its contents pickled if they cannot."""
        module = sys.modules.get(name)
        if module is None or name == "__main__" or name in self._shipment.modules:
            return
        if _is_findable(name):
            self._shipment.modules.add(name)
        elif (
            str(getattr(module, "__file__", "")).endswith(".py")
            and name not in cloudpickle.list_registry_pickle_by_value()
        ):
            cloudpickle.register_pickle_by_value(module)
            self.cleanup.callback(cloudpickle.unregister_pickle_by_value, module)


def is_shipped(value: object) -> bool:
    """Whether the job that is being pickled has this object of multiprocessing in it so far."""
    return id(value) in getattr(context.get_spawning_popen(), "shared", ())


def _pickle(job: Job, value: object, remote: Reducers | None) -> Shipment:
    shipment, buffer = Shipment(), io.BytesIO()
    pickler = _JobPickler(buffer, shipment, job, remote)
    with pickler.cleanup:
        # Locks, shared values and pipes let themselves be pickled only for a new process.
        context.set_spawning_popen(shipment if remote is None else None)  # type: ignore[arg-type]
        pickler.cleanup.callback(context.set_spawning_popen, None)
        pickler.dump(job.framework)
        pickler.dump(inheritance.Settings())
        pickler.dump(value)
        pickler.dump(dict(shipment.classes))
    shipment.data = buffer.getvalue()
    return shipment


def ship(job: Job, remote: Reducers | None = None) -> Shipment:
    """Pickles a job, or raises an error that names the part of it that cannot be pickled.

    No descriptor can reach another machine, so a job for one comes with `remote`: reducers that
    send its large data some other way.
    """
    try:
        return _pickle(job, job, remote)
    except Exception as error:
        roots = [*job.user_code.items(), ("worker_init_fn", job.worker_init_fn)]
        culprit = _culprit(job, roots, remote)
        raise reports.not_shippable(culprit, job.options.start_method, error) from None


def receive(data: bytes, fds: list[int]) -> Job:
    _shipped_fds[:] = fds
    unpickler = pickle.Unpickler(io.BytesIO(data))
    unpickler.load().enter_process()
    settings: inheritance.Settings = unpickler.load()
    settings.apply()
    job: Job = unpickler.load()
    settings.apply()  # modules that the job has imported may have set their own
    _shipped_classes.update(unpickler.load())
    return job


def _culprit(job: Job, roots: list[paths.Part], remote: Reducers | None) -> str:
    """The path of the innermost part that fails to pickle, such as `dataset.reader.lock`."""
    seen: dict[int, object] = {}

    def fails(value: object) -> bool:
        try:
            _pickle(job, value, remote)
        except Exception:
            return True
        return False

    def search(parts: Iterator[paths.Part], steps: int) -> str | None:
        for step, value in parts:
            if id(value) in seen:
                continue
            seen[id(value)] = value
            if not fails(value):
                continue
            if type(value) is np.memmap:  # the mmap in it never pickles, and is not the cause
                return step
            inner = [*paths.parts(value, whole=True), *paths.code_parts(value, (object,))]
            if steps < _MOST_PATH_STEPS and (rest := search(iter(inner), steps + 1)) is not None:
                return step + rest
            if not any(id(part) in seen and fails(part) for _, part in inner):
                return step
        return None

    return search(iter(roots), 0) or "The dataset"
