"""Paddle, as the engine's workers need it."""

from typing import Any, ClassVar

import paddle

from feedline import Identity

from . import _paddle, _readers, _tensors
from ._streams.adapter import Adapter


def _worker_info(identity: Identity, dataset: object) -> dict[str, Any]:
    return {
        "id": identity.id,
        "num_workers": identity.num_workers,
        "dataset": dataset.stream if isinstance(dataset, Adapter) else dataset,
        "seed": identity.base_seed,
    }


class PaddleFramework:
    """The engine's `Framework`: all that it needs of Paddle.

    An instance also carries the global settings that a worker inherits only if it is forked.
    """

    to_array = staticmethod(_tensors.to_array)
    reader = staticmethod(_readers.reader_of)
    to_dlpack = staticmethod(_tensors.to_dlpack)
    is_dense = staticmethod(paddle.Tensor.is_dense)
    copy_on_device = staticmethod(_tensors.copy_on_device)
    reducers: ClassVar[dict[type, Any]] = {paddle.Tensor: _tensors.reduce}
    generator = staticmethod(_paddle.cpu_generator)
    on_cpu = staticmethod(_paddle.on_cpu)

    def __init__(self) -> None:
        self._default_dtype = paddle.get_default_dtype()
        self._image_backend = paddle.vision.get_image_backend()

    def enter_process(self) -> None:
        _paddle.guard_cpu_place()
        paddle.set_default_dtype(self._default_dtype)
        paddle.vision.set_image_backend(self._image_backend)

    def identify_process(self, identity: Identity, dataset: object) -> None:
        _paddle.set_process_worker_info(**_worker_info(identity, dataset))

    def enter_thread(self, identity: Identity | None, dataset: object) -> None:
        _paddle.select_current_card()
        if identity is not None:
            _paddle.set_thread_worker_info(**_worker_info(identity, dataset))
