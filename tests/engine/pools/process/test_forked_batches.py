"""Across a fork, a batch in shared memory behaves as an array in private memory does."""

import contextlib
import multiprocessing
import os
import traceback

import numpy as np
import pytest

from paddle_ext.io import DataLoader
from support.data import Samples
from support.leftovers import descriptors, mappings
from support.scripts import run

pytestmark = pytest.mark.usefixtures("no_leftovers")


def row(index):
    """Its size is no multiple of a page, so neighbouring batches share pages."""
    return np.full(3000, index, np.int32)


def rows(length, **options):
    return DataLoader(Samples(row, length), num_workers=1, timeout=30, **options)


def contents(batches):
    return [np.unique(np.asarray(batch)).tolist() for batch in batches]


def each_alone(numbers):
    return [[number] for number in numbers]


@contextlib.contextmanager
def child(check):
    """Forks at once, and has the child call `check` when the parent has left the block."""
    near, far = os.pipe()
    if not (pid := os.fork()):
        try:
            os.read(near, 1)
            check()
        except BaseException:
            traceback.print_exc()
            os._exit(1)
        os._exit(0)
    try:
        yield
    finally:
        os.write(far, b".")
        os.close(near)
        os.close(far)
        status = os.waitpid(pid, 0)[1]
    assert status == 0


@pytest.mark.parametrize("keep_loader", [True, False])
def test_neither_side_sees_the_others_writes(keep_loader):
    loader = rows(8)
    kept = list(loader)
    if not keep_loader:
        del loader
    kept[0][:] = 50

    def check():
        assert contents(kept) == each_alone([50, *range(1, 8)])
        for batch in kept:
            batch[:] = -1
        kept.clear()

    with child(check):
        kept[0][:] = 60
        kept[1][:] = 61
        del kept[4:]
    assert contents(kept) == each_alone([60, 61, 2, 3])


def test_a_workers_writes_to_inherited_batches_stay_its_own():
    kept = list(rows(8))

    def overwrite(index):
        kept[index][:] = -1
        return kept[index].numpy()

    assert contents(DataLoader(Samples(overwrite, 8), num_workers=2)) == [[-1]] * 8
    assert contents(kept) == each_alone(range(8))


def test_a_grandchild_outlives_its_parent_its_descriptors_and_the_loop(tmp_path):
    source = """
        from support.data import Samples
        from support.leftovers import is_running, wait_until
        loader = DataLoader(Samples(lambda index: np.full(3000, index), 100), num_workers=1)
        iterator, parent = iter(loader), os.getpid()
        held = [next(iterator) for _ in range(4)]
        if not os.fork():
            if os.fork():
                os._exit(0)
            os.closerange(3, 4096)
            opened = [os.open(os.devnull, os.O_RDONLY) for _ in range(64)]
            os.mkdir("closed")
            assert wait_until(lambda: not is_running(parent), 60)
            print([np.unique(batch.numpy()).tolist() for batch in held])
            del held, iterator, loader
            print(len([os.fstat(fd) for fd in opened]), flush=True)
            os._exit(0)
        assert wait_until(lambda: os.path.exists("closed"))
        os.wait()
        del held
        list(iterator), list(loader)
    """
    assert run(source, cwd=tmp_path).stdout == "[[0], [1], [2], [3]]\n64\n"


def test_a_collate_fns_child_keeps_its_arrays_and_its_writes():
    forked, pending = contextlib.ExitStack(), []

    def collate(samples):
        batch, scratch = np.stack(samples), row(-5) * 1
        if batch[0, 0] == 3:

            def check():
                assert contents(pending) == [[3], [-5]]
                for array in pending:
                    array[:] = -1
                pending.clear()
                assert contents([row(-2) for _ in range(50)]) == [[-2]] * 50

            pending.extend([batch, scratch])
            forked.enter_context(child(check))
            pending.clear()
            batch += 100
        if batch[0, 0] == 30:
            forked.close()
        return batch

    kept = []
    for step, batch in enumerate(rows(40, collate_fn=collate)):
        assert contents([batch]) == [[103 if step == 3 else step]]
        batch[:] = 1000 + step
        kept.append(batch)
    assert contents(kept) == each_alone(range(1000, 1040))


def test_a_pool_for_each_batch_leaks_nothing():
    def collate(samples):
        batch = np.stack(samples)
        with multiprocessing.get_context("fork").Pool(1) as pool:
            pool.apply(abs, [0])
        return batch, len(mappings()), len(descriptors())

    loader = DataLoader(
        Samples(lambda index: np.full(1 << 18, index, np.int32), 30),
        collate_fn=collate,
        num_workers=1,
    )
    counts = [(mapped, opened) for _, mapped, opened in loader]
    assert counts[-1] <= counts[2]
    assert loader.stats()["shared_memory_bytes"] < 12 << 20


def test_forking_at_every_step_while_keeping_batches_needs_few_mappings():
    before, kept = len(mappings()), []
    for step, batch in enumerate(rows(60)):
        assert contents([batch]) == [[step]]
        with child(lambda: None):
            batch[:] = -step
        if step % 2:
            kept.append(batch)
    assert len(mappings()) - before < 15
    assert contents(kept) == each_alone(range(-1, -60, -2))
