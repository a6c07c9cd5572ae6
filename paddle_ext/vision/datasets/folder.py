"""Everything in `paddle.vision.datasets.folder`, with faster folder datasets."""

import functools
from typing import Any

from paddle.vision.datasets import DatasetFolder as StockDatasetFolder
from paddle.vision.datasets import ImageFolder as StockImageFolder
from paddle.vision.transforms import Compose as StockCompose

from ..._libraries import is_original
from .. import _agreement, _files
from .._mirror import mirror
from .._plan import Plan
from .._stand_in import stands_in_for
from ..transforms.transforms import Compose

_OUR_CALL = Compose.__call__


def _plan_of(dataset: Any) -> Plan:
    transform = dataset.transform
    if type(transform).__call__ in (_OUR_CALL, StockCompose.__call__):
        steps = transform.transforms
    else:
        steps = () if transform is None else (transform,)
    plan: Plan = dataset._plan.updated(steps)
    dataset._plan = plan
    return plan


def _sample(dataset: Any, path: Any) -> Any:
    """With whatever `loader` and `transform` the dataset has at this moment."""
    plan, loader = _plan_of(dataset), dataset.loader
    backend = _files.backend_of(loader)
    if backend is None:
        return plan.apply(loader(path))
    file = _files.File(path, backend)
    return plan.apply(file.picture(plan.starts_with_tones) if plan.starts_fused else file.load())


def _is_patched(stock: Any) -> bool:
    return not (is_original(stock.__getitem__) and is_original(StockCompose.__call__))


def _checking_early(stock_init: Any) -> Any:
    """Checks the kernels when a dataset is made, so that forked workers inherit the verdicts."""

    @functools.wraps(stock_init)
    def __init__(self: Any, *args: Any, **kwargs: Any) -> None:
        stock_init(self, *args, **kwargs)
        if backend := _files.backend_of(self.loader):
            _agreement.jpeg_library(backend)
        _plan_of(self)

    return __init__


class DatasetFolder(StockDatasetFolder, metaclass=stands_in_for(StockDatasetFolder)):  # type: ignore[metaclass]
    """Paddle's `DatasetFolder`, but it decodes only the part of a JPEG that `transform` needs."""

    _plan = Plan(())
    __init__ = _checking_early(StockDatasetFolder.__init__)

    def __getitem__(self, index: Any) -> tuple[Any, Any]:
        if _is_patched(StockDatasetFolder):
            return super().__getitem__(index)  # type: ignore[no-any-return]
        path, target = self.samples[index]
        return _sample(self, path), target


class ImageFolder(StockImageFolder, metaclass=stands_in_for(StockImageFolder)):  # type: ignore[metaclass]
    """Paddle's `ImageFolder`, but it decodes only the part of a JPEG that `transform` needs."""

    _plan = Plan(())
    __init__ = _checking_early(StockImageFolder.__init__)

    def __getitem__(self, index: Any) -> list[Any]:
        if _is_patched(StockImageFolder):
            return super().__getitem__(index)  # type: ignore[no-any-return]
        return [_sample(self, self.samples[index])]


__getattr__, __dir__ = mirror(globals())
