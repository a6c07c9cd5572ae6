"""The one module that touches Paddle's private names."""

import atexit
import contextlib
import ctypes
import threading
from typing import Any

import paddle
from paddle.base import core, framework
from paddle.io.dataloader import worker
from paddle.io.dataloader.collate import default_collate_fn
from paddle.io.dataloader.dataloader_iter import _DataLoaderIterBase as IteratorBase
from paddle.io.reader import DataLoader as StockDataLoader
from paddle.pir.core import vartype_to_datatype
from paddle.profiler.timer import benchmark
from paddle.profiler.utils import in_profiler_mode

from feedline import Generator

__all__ = ["IteratorBase", "StockDataLoader", "default_collate_fn", "in_profiler_mode"]

CPU = paddle.CPUPlace()
DenseTensor = core.DenseTensor
reader_timer = benchmark()
# Ten times quicker than Tensor's constructor. The calling thread needs a tracer.
wrap_dense_tensors = core.eager.read_next_tensor_list
dense_from_dlpack = core.from_dlpack
clear_dense = DenseTensor._clear

_guards: list[Any] = []  # kept, because a guard that is collected undoes its work


def current_place() -> Any:
    return framework._current_expected_place_()


def concrete_place(place: Any) -> Any:
    """The specific class of place for a generic one. In static mode the default is undefined."""
    if type(place) is not core.Place:
        return framework._get_paddle_place(place)
    if place.is_cpu_place():
        return CPU
    if place.is_gpu_place():
        return core.CUDAPlace(place.gpu_device_id())
    if place.is_cuda_pinned_place():
        return core.CUDAPinnedPlace()
    if place.is_xpu_place():
        return core.XPUPlace(place.xpu_device_id())
    if place.is_custom_place():
        return core.CustomPlace(place.custom_device_type(), place.custom_device_id())
    return current_place()


def type_name(dtype: Any) -> str:
    """Such as "float32", for both of Paddle's kinds of dtype."""
    return str(vartype_to_datatype.get(dtype, dtype).name).lower()


def indices_per_batch(sampler: Any) -> Any:
    """Of a BatchSampler. Under gradient accumulation, one of its batches serves several steps."""
    return sampler.batch_size * sampler._acc_steps


def same_place(one: Any, other: Any) -> bool:
    """Some classes of place have no comparison of their own."""
    return type(one) is type(other) and str(one) == str(other)


def confine_thread_to(place: Any) -> None:
    """Gives this thread a tracer of its own, whose default place is `place`.

    Tensors crash without a tracer, and static mode has none. Each copy selects the tracer's default
    card, so with the training thread's tracer it would select a card that the batch is not for.
    """
    tracer = core.Tracer()
    tracer._expected_place = place
    core._switch_tracer(tracer)


def copy_to(dense: Any, place: Any) -> Any:
    """Returns when the copy is complete. The calling thread needs a tracer.

    It goes through a Tensor, because DenseTensor's own copy holds the GIL, and loses the shape and
    type of an empty tensor.
    """
    (tensor,) = wrap_dense_tensors([dense])
    return dense_of(tensor._copy_to(place, True))


def keep_devices_at_exit() -> None:
    """Skips Paddle's teardown of devices, which would crash or wait for a thread stuck in a copy.

    Paddle does it in an atexit function, and again in a C++ static destructor. The C library runs
    its newest exit handler first, so `_exit` ends the process once Python has finalized, with the
    status that it was going to have.
    """
    atexit.unregister(core.clear_device_manager)
    libc = ctypes.CDLL(None)
    libc.fflush(None)
    libc.on_exit(libc._exit, None)


def dlpack_of(tensor: Any) -> object:
    return tensor.get_tensor()._to_dlpack()


def dense_of(tensor: Any) -> Any:
    """A DenseTensor that shares the tensor's memory, and can outlive it."""
    dense = DenseTensor()
    dense._share_data_with(tensor.get_tensor())
    return dense


def dense_row(dense: Any, index: int) -> Any:
    """Shares the memory of a contiguous DenseTensor."""
    row = dense._slice(index, index + 1)
    row._set_dims(dense.shape()[1:])
    return row


def join_dense(parts: list[Any], place: Any, shape: list[int]) -> Any:
    """A new DenseTensor with the values of contiguous ones, all of one size and on `place`."""
    joined = DenseTensor()
    joined._set_dims([len(parts), parts[0]._numel()])
    joined._mutable_data(place, parts[0]._dtype())
    for index, part in enumerate(parts):
        joined._slice(index, index + 1)._copy_from(part, place)
    joined._set_dims(shape)
    return joined


def guard_cpu_place() -> None:
    """For the rest of this process: dynamic mode, on the CPU."""
    guard = paddle.base.dygraph.guard(CPU)
    guard.__enter__()
    _guards.append(guard)


def select_current_card() -> None:
    """A new thread is on card 0 until the place is set again from within it."""
    framework._set_dygraph_tracer_expected_place(current_place())


def cpu_generator() -> Generator:
    """Paddle's global generator for the CPU. Its state is stored with its bytes as text."""

    def from_plain(plain: list[Any]) -> Any:
        state = core.GeneratorState.__new__(core.GeneratorState)
        state.__setstate__((*plain[:-1], list(plain[-1].encode("latin-1"))))
        return state

    def to_plain(state: Any) -> list[Any]:
        *numbers, engine = state.__getstate__()
        return [*numbers, bytes(engine).decode("latin-1")]

    cpu = core.default_cpu_generator()
    return Generator(cpu.get_state, cpu.set_state, cpu.manual_seed, to_plain, from_plain)


def on_cpu() -> contextlib.AbstractContextManager[None]:
    guard: contextlib.AbstractContextManager[None] = framework._dygraph_place_guard(CPU)
    return guard


def set_process_worker_info(**fields: Any) -> None:
    worker._worker_info = worker.WorkerInfo(**fields)
    # A worker thread may have forked this process.
    vars(threading.current_thread()).pop("paddle_worker_info", None)


def _get_worker_info() -> Any:
    """Runs in the namespace of Paddle's worker module, so it cannot use this one's globals."""
    import threading

    return getattr(threading.current_thread(), "paddle_worker_info", globals()["_worker_info"])


def set_thread_worker_info(**fields: Any) -> None:
    """Makes get_worker_info() answer for this thread.

    Paddle's function reads one global, and datasets have bound it by name already. So neither a
    new value nor a new function would do: the function itself has to get new code.
    """
    vars(threading.current_thread())["paddle_worker_info"] = worker.WorkerInfo(**fields)
    worker.get_worker_info.__code__ = _get_worker_info.__code__
