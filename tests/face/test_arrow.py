"""Hugging Face's tables give the rows that indexing them gives."""

import datasets
import numpy as np
import pytest
from datasets import Array2D, ClassLabel, Features, Sequence, Value

from paddle_ext._arrow import ArrowRows
from paddle_ext._readers import reader_of
from paddle_ext.io import DataLoader, Subset
from support.data import Samples, epochs, report
from support.scripts import run

RNG = np.random.default_rng(0)
COLUMNS = {
    **{
        name: (Value(name), lambda i: i)
        for name in ("int8", "int32", "uint64", "float32", "float64")
    },
    "flag": (Value("bool"), lambda i: i % 2 == 0),
    "label": (ClassLabel(num_classes=3), lambda i: i % 3),
    "text": (Value("string"), lambda i: "文" * (i % 3) + "\0" * (i % 2)),
    "raw": (Value("large_binary"), lambda i: bytes([i, 0])),
    "ids": (Sequence(Value("int32")), lambda i: list(range(i, i + i % 4))),
    "weights": (Sequence(Value("float64")), lambda i: [i / 3, float("nan")]),
    "fixed": (Sequence(Value("uint8"), length=2), lambda i: [i, i + 1]),
    "mask": (Sequence(Value("bool")), lambda i: [i % 2 == 0]),
    "grid": (Array2D((2, 3), "float64"), lambda i: RNG.random((2, 3))),
    "gaps": (Value("int64"), lambda i: None if i in (0, 20) else i),
    "holes": (Sequence(Value("int64")), lambda i: None if i == 1 else [None if i == 14 else i]),
}
NESTED = {"nested": (Sequence(Sequence(Value("int32"))), lambda i: [[i], [i, i]])}


def table(columns, length=30):
    features = Features({name: kind for name, (kind, _) in columns.items()})
    rows = {name: [make(i) for i in range(length)] for name, (_, make) in columns.items()}
    whole = datasets.Dataset.from_dict(rows, features)
    return datasets.concatenate_datasets(
        [whole.select(range(i, i + 6)) for i in range(0, length, 6)]
    )


def exactly(value):
    if isinstance(value, dict):
        return [(key, exactly(item)) for key, item in value.items()]
    return type(value), getattr(value, "dtype", None), getattr(value, "shape", None), repr(value)


FORMS = {
    "plain": lambda d: d,
    "numpy": lambda d: d.with_format("numpy"),
    "some": lambda d: d.with_format("numpy", columns=["ids", "float64"]),
    "all": lambda d: d.with_format("numpy", columns=["ids", "float64"], output_all_columns=True),
}


@pytest.mark.parametrize("form", FORMS.values(), ids=FORMS)
@pytest.mark.parametrize("shuffles", [False, True])
def test_every_row_is_equal_in_type_and_value(form, shuffles):
    dataset = form(table(COLUMNS).shuffle(0) if shuffles else table(COLUMNS))
    rows = reader_of(dataset).samples
    assert isinstance(rows, ArrowRows)
    for index in [*range(30), -1, np.int64(7)]:
        assert exactly(rows[index]) == exactly(dataset[index])
    assert getattr(rows[9]["ids"], "base", None) is None


def batch_length(batch):
    return {"length": [len(batch["int32"])] * len(batch["int32"])}


@pytest.mark.parametrize(
    "form",
    [
        FORMS["plain"],
        FORMS["numpy"],
        lambda d: d.with_format("numpy", dtype=np.float16),
        lambda d: d.with_transform(batch_length),
        lambda d: Subset(d.with_format("numpy"), [5, 3, 20]),
    ],
)
@pytest.mark.parametrize("extra", [{}, {"nested": (NESTED["nested"][0], lambda i: [[i], [i]])}])
def test_the_same_batches_as_row_by_row(form, extra):
    dataset = form(table({name: COLUMNS[name] for name in ("int32", "float64", "fixed")} | extra))
    expected = epochs(DataLoader(Samples(dataset.__getitem__, len(dataset)), batch_size=4))
    assert epochs(DataLoader(dataset, batch_size=4, num_workers=2)) == expected


def test_other_columns_go_through_getitems_in_the_plain_format_only():
    dataset = table(NESTED)
    assert reader_of(dataset).many and not reader_of(dataset.with_format("numpy")).many


def test_pytorchs_subset_of_a_table_still_takes_a_list():
    subset = pytest.importorskip("torch").utils.data.Subset
    rows = reader_of(subset(datasets.Dataset.from_dict({"n": range(9)}), [5, 3, 8])).samples
    assert (rows[1], rows[[2, 0]]) == ({"n": 3}, {"n": [8, 5]})


def test_a_projects_own_module_called_datasets_is_not_taken_for_the_library():
    run("""
    import types
    own = sys.modules["datasets"] = types.ModuleType("datasets")
    exec('''
    class Dataset:
        def __len__(self):
            return 2
        def __getitem__(self, index):
            return index
    class IterableDataset(Dataset):
        pass
    ''', vars(own))
    for kind in (own.Dataset, own.IterableDataset):
        assert [batch.item() for batch in DataLoader(kind())] == [0, 1]
    """)


def test_an_index_out_of_range_is_the_librarys_error():
    with pytest.raises(IndexError, match="out of bounds") as caught:
        list(DataLoader(table({"int8": COLUMNS["int8"]}), batch_sampler=[[0, 30]]))
    assert "while loading sample 30" in report(caught.value)
