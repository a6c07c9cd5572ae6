"""Reads the rows of a Hugging Face Dataset straight from its Arrow buffers.

The library spends about 50 us on each row, nearly all of it on finding out what the row is. For
columns of numbers, text and lists of numbers, that is the same in every row.
"""

import bisect
import functools
from collections.abc import Callable
from typing import Any

import numpy as np

# Gives the value in one row of one chunk of a column.
Cells = Callable[[int], Any]

_CHUNKS_KEPT = 4096
_ROWS_TRIED = 16  # in search of one whose chunk has no missing values


class _Chunks:
    """Finds a row among a table's chunks, and keeps what `read` has made of the recent ones."""

    def __init__(self, table: Any, read: Callable[[Any], Any]) -> None:
        batches, self._starts = table._batches, table._offsets.tolist()
        self._read = functools.lru_cache(_CHUNKS_KEPT)(lambda number: read(batches[number]))

    def find(self, index: int) -> tuple[Any, int]:
        number = bisect.bisect_right(self._starts, index) - 1
        return self._read(number), index - self._starts[number]


class ArrowRows:
    """Gives what `dataset[index]` gives. It leaves rows that it is not sure of to the dataset."""

    def __init__(self, dataset: Any, example: dict[str, Any]) -> None:
        self._dataset, self._length = dataset, len(dataset)
        self._rows = _Chunks(dataset.data, functools.partial(_columns, example))
        order = dataset._indices  # after shuffle(), select() or filter()
        self._order = None if order is None else _Chunks(order, lambda b: b.column(0).to_numpy())

    @classmethod
    def over(cls, dataset: Any) -> "ArrowRows | None":
        """Learns each column's form from a row that the library gives.

        Returns None if a column is of another type, or if our reading of that row differs.
        """
        if not all(_is_simple(dataset.data.schema.field(name).type) for name in _shown(dataset)):
            return None
        for index in range(0, len(dataset), len(dataset) // _ROWS_TRIED + 1):
            example = dataset[index]
            rows = cls(dataset, example)
            if (ours := rows._row(index)) is not None:
                return rows if all(_same(ours[name], example[name]) for name in example) else None
        return None

    def __getitem__(self, index: Any) -> Any:
        usual = (type(index) is int or isinstance(index, np.integer)) and 0 <= index < self._length
        row = self._row(int(index)) if usual else None
        return self._dataset[index] if row is None else row

    def _row(self, index: int) -> dict[str, Any] | None:
        if self._order:
            indices, row = self._order.find(index)
            index = indices.item(row)
        columns, row = self._rows.find(index)
        return None if columns is None else {name: cells(row) for name, cells in columns}


class _Irregular(Exception):
    """A chunk has missing values, with which the library gives other types."""


def _columns(example: dict[str, Any], chunk: Any) -> list[tuple[str, Cells]] | None:
    try:
        return [(name, _cells(chunk.column(name), value)) for name, value in example.items()]
    except _Irregular:
        return None


def _shown(dataset: Any) -> list[str]:
    """The columns that a row has in the dataset's present format."""
    form = dataset.format
    return list(dataset.column_names if form["output_all_columns"] else form["columns"])


def _is_simple(kind: Any) -> bool:
    """Whether an Arrow type is text, a number, or a list or fixed array of numbers."""
    from pyarrow import types

    if None not in getattr(kind, "shape", [None]):  # Array2D and its like, with a fixed shape
        shape, kind = kind.shape, kind.storage_type
        for _ in shape:
            kind = kind.value_type
    elif types.is_list(kind) or types.is_large_list(kind) or types.is_fixed_size_list(kind):
        kind = kind.value_type
    elif _is_text(kind):
        return True
    return bool(types.is_integer(kind) or types.is_floating(kind) or types.is_boolean(kind))


def _is_text(kind: Any) -> bool:
    return str(kind) in ("string", "large_string", "binary", "large_binary")


def _cells(column: Any, example: Any) -> Cells:
    """Gives values of the type that `example`, one of the library's own, has."""
    if _is_text(column.type):
        _require_whole(column)
        if isinstance(example, np.generic):  # through an array, which drops trailing zero bytes
            return lambda row: np.array([column[row].as_py()])[0]
        return lambda row: column[row].as_py()
    numbers = _numbers(column)
    if isinstance(example, np.ndarray):
        return lambda row: np.array(numbers(row), example.dtype)
    return numbers if isinstance(example, np.generic) else lambda row: numbers(row).tolist()


def _numbers(column: Any) -> Cells:
    """Gives a numpy scalar for a column of numbers, and a view for one of lists or arrays."""
    shape, column = getattr(column.type, "shape", None), getattr(column, "storage", column)
    leaves = column
    while hasattr(_require_whole(leaves), "flatten"):
        leaves = leaves.flatten()
    values = leaves.to_numpy(zero_copy_only=False)
    if shape is None and hasattr(column, "offsets"):
        ends = column.offsets.to_numpy()
        first = ends.item(0)
        return lambda row: values[ends.item(row) - first : ends.item(row + 1) - first]
    if leaves is not column:
        values = values.reshape(len(column), *(shape or [column.type.list_size]))
    return values.__getitem__  # type: ignore[no-any-return]


def _require_whole(column: Any) -> Any:
    if column.null_count:
        raise _Irregular
    return column


def _same(ours: Any, theirs: Any) -> bool:
    mine, other = np.asarray(ours), np.asarray(theirs)
    same_form = (type(ours), mine.dtype, mine.shape) == (type(theirs), other.dtype, other.shape)
    return same_form and mine.tobytes() == other.tobytes()
