"""Everything in `paddle.io`, with a faster `DataLoader`, its errors and its helpers."""

from ._versions import require_supported_paddle

require_supported_paddle()  # the imports below fail obscurely on an old Paddle

from paddle import io as _paddle_io
from paddle.io import (
    BatchSampler,
    ChainDataset,
    ComposeDataset,
    ConcatDataset,
    Dataset,
    DistributedBatchSampler,
    IterableDataset,
    RandomSampler,
    Sampler,
    SequenceSampler,
    Subset,
    SubsetRandomSampler,
    TensorDataset,
    WeightedRandomSampler,
    get_worker_info,
    random_split,
)

from feedline import (
    LoaderError,
    SharedList,
    SharedMemoryExhausted,
    WorkerCrashed,
    WorkerTimeout,
    shared_cache,
)

from ._dealing import LazyBatchSampler
from ._loader import DataLoader

__all__ = [
    "BatchSampler",
    "ChainDataset",
    "ComposeDataset",
    "ConcatDataset",
    "DataLoader",
    "Dataset",
    "DistributedBatchSampler",
    "IterableDataset",
    "LazyBatchSampler",
    "LoaderError",
    "RandomSampler",
    "Sampler",
    "SequenceSampler",
    "SharedList",
    "SharedMemoryExhausted",
    "Subset",
    "SubsetRandomSampler",
    "TensorDataset",
    "WeightedRandomSampler",
    "WorkerCrashed",
    "WorkerTimeout",
    "get_worker_info",
    "random_split",
    "shared_cache",
]


def __getattr__(name: str) -> object:
    """`paddle.io`'s submodules, and names newer than this release."""
    if name.startswith("__"):
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(_paddle_io, name)
