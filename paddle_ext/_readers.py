"""Finds the quickest way to read a map-style dataset that gives just what indexing it gives."""

import inspect
import sys
from typing import Any

from paddle import io

from feedline import Reader

from ._arrow import ArrowRows
from ._libraries import ancestor


class _Picked:
    """A Subset over a stand-in for its dataset."""

    def __init__(self, subset: Any, samples: Any) -> None:
        self._subset, self._samples = subset, samples

    def __getitem__(self, index: Any) -> Any:
        try:
            inner = self._subset.indices[index]
        except TypeError:  # PyTorch's Subset also takes a list
            return self._subset[index]
        return self._samples[inner]


def reader_of(dataset: Any) -> Reader:
    kind = type(dataset)
    torch_subset = ancestor(kind, "torch.utils.data", "Subset")
    if _indexes_like(kind, io.Subset) or _indexes_like(kind, torch_subset):
        return _subset_reader(dataset)
    if _indexes_like(kind, io.ConcatDataset):
        return Reader(dataset, is_async=any(reader_of(each).is_async for each in dataset.datasets))
    table = ancestor(kind, "datasets.arrow_dataset", "Dataset")
    if _indexes_like(kind, table) and _inherits(kind, table, "__getitems__"):
        return _table_reader(dataset) if _inherits(kind, table, "_getitem") else Reader(dataset)
    if kind.__module__ == "paddle.vision.datasets.cifar" and "paddle_ext.vision" in sys.modules:
        from .vision._cifar import without_pillow

        return Reader(without_pillow(dataset))
    if inspect.iscoroutinefunction(inspect.unwrap(kind.__getitem__)):
        return Reader(dataset, is_async=True)
    return Reader(dataset, dataset.__getitems__ if _getitems_is_in_step(kind) else None)


def _indexes_like(kind: type, base: type | None) -> bool:
    return base is not None and issubclass(kind, base) and _inherits(kind, base, "__getitem__")


def _inherits(kind: type, base: type, method: str) -> bool:
    """Whether `base` has this method, and `kind` has not overridden it."""
    return hasattr(base, method) and getattr(kind, method) is getattr(base, method)


def _subset_reader(subset: Any) -> Reader:
    """Reads the inner dataset in its quickest way.

    PyTorch's Subset has a __getitems__, but that calls the inner dataset's even where this gives
    other samples than indexing does.
    """
    samples, many, is_async = reader_of(subset.dataset)
    return Reader(
        subset if samples is subset.dataset else _Picked(subset, samples),
        many and (lambda indices: many([subset.indices[index] for index in indices])),
        is_async,
    )


def _table_reader(dataset: Any) -> Reader:
    """Hugging Face's __getitems__ gives what its __getitem__ gives only in the plain format.

    A transform would see whole batches, and in numpy's format scalars would change their type.
    """
    form = dataset.format["type"]
    if form in (None, "numpy") and not dataset.format["format_kwargs"]:
        if rows := ArrowRows.over(dataset):
            return Reader(rows)
        return Reader(dataset, None if form else dataset.__getitems__)
    return Reader(dataset)


def _getitems_is_in_step(kind: Any) -> bool:
    """Whether the class has a __getitems__ that can be trusted to give what __getitem__ gives.

    It cannot if only __getitem__ has been changed: by a subclass, a decorator or a patch. This
    looks at the class, since a wrapper's __getattr__ would give the wrapped dataset's method.
    """
    changer = next(
        each for each in kind.__mro__ if {"__getitem__", "__getitems__"} & set(vars(each))
    )
    many = vars(changer).get("__getitems__")
    if not callable(many) or inspect.iscoroutinefunction(many):
        return False
    one = vars(changer).get("__getitem__")
    if not inspect.isfunction(one):
        return True
    is_decorated = hasattr(one, "__wrapped__") and not hasattr(many, "__wrapped__")
    # A function that was put there later, unlike one of the class's own, has another's name.
    return not is_decorated and one.__qualname__.rpartition(".")[0].endswith(changer.__name__)
