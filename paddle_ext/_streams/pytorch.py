"""Subclasses of torch.utils.data.IterableDataset."""

import contextlib
import copy
import dis
import functools
import sys
from collections.abc import Callable, Iterator
from types import CodeType, ModuleType
from typing import Any

from paddle import io

from feedline import holdings, reports
from paddle_ext._streams.adapter import Adapter

_NAME = "get_worker_info"
_PASSED_ON = ("state_dict", "set_state_dict", "load_state_dict", "set_epoch")


def _libraries_asked(roots: list[Any]) -> set[str]:
    """Whose get_worker_info the code of these objects calls: "paddle", "torch", both or neither."""
    libraries = {
        id(io.get_worker_info): "paddle",
        id(sys.modules["torch.utils.data"].get_worker_info): "torch",
    }
    asked = set()
    for function in holdings.functions_of(roots):
        names = set(holdings.names_in(function.__code__))
        scope = {name: function.__globals__.get(name) for name in names}
        for name, cell in zip(
            function.__code__.co_freevars, function.__closure__ or (), strict=True
        ):
            with contextlib.suppress(ValueError):  # an empty cell
                scope[name] = cell.cell_contents
        if _NAME in names or libraries.keys() & set(map(id, scope.values())):
            used = {libraries.get(id(each)) for each in _loaded_by(function.__code__, scope)}
            asked |= set(filter(None, used)) or ({"torch"} if _NAME in names else set())
    return asked


def _loaded_by(code: CodeType, scope: dict[str, Any]) -> Iterator[Any]:
    """What the code's dotted names stand for. The last part alone would not tell the two apart."""
    value = None
    for step in dis.get_instructions(code):
        if isinstance(step.argval, CodeType):
            yield from _loaded_by(step.argval, scope)
        elif step.opname in ("LOAD_ATTR", "LOAD_METHOD", "IMPORT_FROM"):
            value = vars(value).get(step.argval) if isinstance(value, ModuleType) else None
        elif isinstance(step.argval, str):  # a variable, or a module that the body imports
            value = scope.get(step.argval)
            value = sys.modules.get(step.argval) if value is None else value
        yield value


def _init_as_torch(init: Callable[[int], None] | None, worker: int) -> None:
    """A worker_init_fn that makes torch's get_worker_info() answer, and then runs the user's."""
    info, module = io.get_worker_info(), sys.modules["torch.utils.data._utils.worker"]
    who = {"id": worker, "num_workers": info.num_workers, "seed": info.seed + worker}
    vars(module)["_worker_info"] = module.WorkerInfo(**who, dataset=info.dataset)
    if init:
        init(worker)


class TorchStream(Adapter):
    """Lets a stream split itself if it asks who the worker is, and else reads it in one worker.

    Only one library answers, since a stream that asked both would be split twice.
    """

    def __getattr__(self, name: str) -> Any:
        if name in _PASSED_ON:
            return getattr(self.stream, name)
        raise AttributeError(name)

    def __copy__(self) -> "TorchStream":
        twin = TorchStream(copy.copy(self.stream))
        twin.unsplit_because = self.unsplit_because
        return twin

    def prepare(self, in_threads: bool, init: Callable[[int], None] | None) -> Any:
        asked = _libraries_asked([self.stream, init])
        if "paddle" in asked:
            return init
        if asked and in_threads:
            if init:
                raise reports.torch_init_in_threads()
            self.unsplit_because = "torch cannot tell threads apart"
        elif asked:
            return functools.partial(_init_as_torch, init)
        elif init and self.stream in holdings.held_by([init], (type(self.stream),)):
            return init  # it has the stream at hand, and splits it by the number that it is given
        else:
            self.unsplit_because = "it never calls get_worker_info()"
        return init
