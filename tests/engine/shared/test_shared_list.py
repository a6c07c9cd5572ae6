import copy
import pickle
import threading

import numpy as np
import psutil
import pytest

from paddle_ext.io import DataLoader, SharedList
from support.data import Samples, values
from support.scripts import run

pytestmark = pytest.mark.usefixtures("no_leftovers")
RECORDS = ["字", b"", None, {"boxes": [1.5]}, (), 10**30]


def test_it_reads_like_the_list():
    shared = SharedList(iter(RECORDS))
    assert list(shared) == RECORDS and len(shared) == 6 and None in shared
    assert [shared[-1], shared[np.int64(0)], shared[4:0:-2]] == [RECORDS[-1], "字", RECORDS[4:0:-2]]
    assert list(pickle.loads(pickle.dumps(shared))) == list(copy.deepcopy(shared)) == RECORDS
    assert list(SharedList([])) == []
    for index, kind in [(6, IndexError), (-7, IndexError), ("0", TypeError)]:
        with pytest.raises(kind):
            shared[index]


def test_it_is_read_only():
    shared = SharedList(RECORDS)
    shared[3]["boxes"].clear()
    assert shared[3] == RECORDS[3]
    with pytest.raises(TypeError):
        shared[0] = 1


def test_a_record_that_cannot_be_pickled_is_named():
    with pytest.raises(TypeError, match="Record 1"):
        SharedList([0, threading.Lock()])


@pytest.mark.parametrize("method", ["fork", "forkserver", "spawn", "thread"])
def test_every_start_method_shares_it(method):
    run(f"""
        class Row:
            def __init__(self, text):
                self.text = text
        rows = SharedList(Row(str(number)) for number in range(5))
        SharedList.__iter__ = None  # it must not be shipped record by record
        loader = DataLoader(rows, collate_fn=lambda batch: batch[0], num_workers=2, start_method={method!r})
        assert [(type(row), row.text) for row in loader] == [(Row, str(number)) for number in range(5)]
    """)


def test_reading_it_costs_a_worker_no_memory():
    shared = SharedList(f"/data/images/train/{number:060}.jpg" for number in range(300_000))

    def read_all(_):
        before = psutil.Process().memory_full_info().uss
        assert sum(map(len, shared)) > 24_000_000
        return psutil.Process().memory_full_info().uss - before

    assert max(values(DataLoader(Samples(read_all, 1), num_workers=1))) < 3_000_000


def test_a_refused_write():
    errors = run(
        """
        import resource
        resource.setrlimit(resource.RLIMIT_FSIZE, (10**6, 10**6))
        SharedList(["x" * 1000] * 5000)
    """,
        expect=1,
    ).stderr
    assert errors.splitlines()[-1].startswith("paddle_ext.io.SharedMemoryExhausted")
