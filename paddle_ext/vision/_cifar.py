"""A quicker stand-in for Paddle's CIFAR datasets, for a loader's own use.

They make a Pillow image of each sample, which takes longer than all of a fused `Compose`.
"""

from typing import Any

import numpy as np
from paddle.vision.datasets import Cifar10, Cifar100
from paddle.vision.transforms import Compose as StockCompose

from .._libraries import is_original
from ._picture import Picture
from ._sources import Array
from .transforms import Compose

_OUR_CALL = Compose.__call__


class _Rows:
    """Gives the dataset's samples, with its `Compose` reading the stored planes directly."""

    def __init__(self, dataset: Any) -> None:
        self._dataset = dataset

    def __len__(self) -> int:
        return len(self._dataset)

    def __getitem__(self, index: Any) -> Any:
        dataset = self._dataset
        planes, label = dataset.data[index]
        if type(transform := dataset.transform) is not Compose:  # the program has replaced it
            return dataset[index]
        plan = transform._current_plan()
        if not (plan.starts_fused and type(planes) is np.ndarray and planes.dtype == np.uint8):
            return dataset[index]
        source = Array(planes.reshape(3, 32, 32).transpose(1, 2, 0))
        source.kind = "RGB"  # the steps must treat it as the Pillow image that Paddle would make
        return plan.apply(Picture(source)), np.array(label).astype(np.int64)


def without_pillow(dataset: Any) -> Any:
    """The stand-in, or `dataset` if it is not one of these with our `Compose`."""
    fits = type(dataset) in (Cifar10, Cifar100) and type(dataset.transform) is Compose
    methods = type(dataset).__getitem__, StockCompose.__call__
    unpatched = all(map(is_original, methods)) and Compose.__call__ is _OUR_CALL
    return _Rows(dataset) if fits and unpatched and dataset.backend == "pil" else dataset
