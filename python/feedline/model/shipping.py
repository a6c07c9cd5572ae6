"""Pickles a job for workers that are not forked, and unpickles it there."""

import contextlib
import importlib
import io
import os
import pickle
import sys
from collections.abc import Iterator
from dataclasses import dataclass, field
from multiprocessing import context, reduction
from types import CodeType, FunctionType, MethodType, ModuleType
from typing import Any

import cloudpickle
import numpy as np

from feedline.base import reports
from feedline.model import generators, holdings, inheritance, paths, pickling
from feedline.model.job import Job

_MOST_PATH_STEPS = 50

Reducers = dict[type, Any]

_shipped_fds: list[int] = []  # in a worker: those that came with the job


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
            if isinstance(value, type) and not pickling.is_importable(value):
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
        if pickling.is_findable(name):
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


def _late_modules(job: Job) -> list[str]:
    """Those with generators that are imported only inside functions, where no pickle shows them.

    A forked worker has them from the start, and so reseeds their generators. Others must match it.
    """
    names = sorted(holdings.imported_by(job.user_code.values()))
    return [name for name in names if generators.held_by([sys.modules[name]])]


def _pickle(job: Job, remote: Reducers | None, *values: object) -> Shipment:
    shipment, buffer = Shipment(), io.BytesIO()
    pickler = _JobPickler(buffer, shipment, job, remote)
    with pickler.cleanup:
        # Locks, shared values and pipes let themselves be pickled only for a new process.
        context.set_spawning_popen(shipment if remote is None else None)  # type: ignore[arg-type]
        pickler.cleanup.callback(context.set_spawning_popen, None)
        pickler.dump(job.framework)
        pickler.dump(inheritance.Settings())
        for value in values:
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
        return _pickle(job, remote, job, _late_modules(job))
    except Exception as error:
        roots = [*job.user_code.items(), ("worker_init_fn", job.worker_init_fn)]
        culprit = _culprit(job, roots, remote)
        raise reports.not_shippable(culprit, job.options.start_method, error) from None


def import_all(modules: list[str]) -> None:
    for name in modules:
        with contextlib.suppress(Exception):  # what needs the module fails again, and reports it
            importlib.import_module(name)


def receive(data: bytes, fds: list[int]) -> Job:
    _shipped_fds[:] = fds
    unpickler = pickle.Unpickler(io.BytesIO(data))
    unpickler.load().enter_process()
    settings: inheritance.Settings = unpickler.load()
    settings.apply()
    job: Job = unpickler.load()
    import_all(unpickler.load())
    settings.apply()  # modules that the job has imported may have set their own
    pickling.shipped_classes.update(unpickler.load())
    return job


def _culprit(job: Job, roots: list[paths.Part], remote: Reducers | None) -> str:
    """The path of the innermost part that fails to pickle, such as `dataset.reader.lock`."""
    seen: dict[int, object] = {}

    def fails(value: object) -> bool:
        try:
            _pickle(job, remote, value)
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
