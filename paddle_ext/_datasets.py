"""A quicker stand-in for TensorDataset, whose indexing costs ten times numpy's."""

from typing import Any

from paddle import io

from ._tensors import OnCard, to_array


class _ArrayRows:
    """The rows of a TensorDataset, read from the storage that its Tensors had when it was made."""

    def __init__(self, arrays: list[Any]) -> None:
        self._arrays = arrays

    def __len__(self) -> int:
        return len(self._arrays[0])

    def __getitem__(self, index: Any) -> list[Any]:
        return [array[index] for array in self._arrays]


def as_arrays(dataset: Any, for_processes: bool) -> Any:
    """A stand-in that gives the same batches under default collation, or else `dataset` itself.

    Tensors on a device stay there for threads. For worker processes, which use no device, they are
    downloaded here, once.
    """
    if type(dataset) is io.Subset:
        inner = as_arrays(dataset.dataset, for_processes)
        return dataset if inner is dataset.dataset else io.Subset(inner, dataset.indices)
    if type(dataset) is not io.TensorDataset:
        return dataset

    def column(tensor: Any) -> Any:
        on_card = None if for_processes else OnCard.sharing(tensor)
        return to_array(tensor) if on_card is None else on_card

    arrays = list(map(column, dataset.tensors))
    return dataset if any(each is None for each in arrays) else _ArrayRows(arrays)
