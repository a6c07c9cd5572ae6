"""A quicker stand-in for TensorDataset, whose indexing costs ten times numpy's."""

from typing import Any

import numpy as np
from paddle import io

from ._tensors import to_array


class _ArrayRows:
    def __init__(self, arrays: list[Any]) -> None:
        self._arrays = arrays

    def __len__(self) -> int:
        return len(self._arrays[0])

    def __getitem__(self, index: Any) -> list[Any]:
        return [array[index] for array in self._arrays]


def as_arrays(dataset: Any) -> Any:
    """Collates to the same batches. Tensors on a device are copied here, not in each worker."""
    if type(dataset) is io.Subset:
        inner = as_arrays(dataset.dataset)
        return dataset if inner is dataset.dataset else io.Subset(inner, dataset.indices)
    if type(dataset) is not io.TensorDataset:
        return dataset
    arrays = [to_array(tensor) for tensor in dataset.tensors]
    return _ArrayRows(arrays) if all(isinstance(each, np.ndarray) for each in arrays) else dataset
