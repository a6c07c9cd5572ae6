import numpy as np
import pytest

from paddle_ext.io import DataLoader, DistributedBatchSampler, WorkerCrashed
from support import faults
from support.data import MODES, Samples, Stream, augmented, block, epochs, report, values

pytestmark = pytest.mark.usefixtures("no_leftovers")


@pytest.mark.parametrize(
    "fault", [faults.segfault, faults.sigkill, faults.exit_softly, faults.hang]
)
@pytest.mark.parametrize("kind", [Samples, Stream])
@pytest.mark.parametrize("persistent", [False, True])
def test_a_healed_epoch_equals_an_undisturbed_one(fault, kind, persistent, tmp_path, caplog):
    def sample(index):
        if index in (0, 13) and faults.once(tmp_path / str(index)):
            fault()
        return block(index), augmented(index)

    def load(**options):
        loader = DataLoader(
            kind(sample, 20),
            batch_size=2,
            num_workers=2,
            seed=0,
            persistent_workers=persistent,
            **options,
        )
        return epochs(loader, 2)

    assert load(max_restarts=2, timeout=1 if fault is faults.hang else 0) == load()
    assert len(caplog.messages) == 2 and "restart 2 of 2" in caplog.messages[1]


@pytest.mark.parametrize("kind", [Samples, Stream])
@pytest.mark.parametrize("method", ["fork", "forkserver"])
def test_without_a_seed_no_sample_or_draw_is_lost_or_repeated(kind, method, tmp_path):
    def sample(index):
        if index == 9 and faults.once(tmp_path / "struck"):
            faults.segfault()
        return index, np.random.rand()

    loader = DataLoader(kind(sample, 20), num_workers=2, max_restarts=1, start_method=method)
    batches = list(loader)
    assert values(batches) == list(range(20))
    assert len({draw.item() for _, draw in batches}) == 20
    assert loader.stats()["restarts"] == 1


def test_restarts_run_out():
    dataset = Samples(lambda index: faults.segfault() if index == 3 else index)
    with pytest.raises(WorkerCrashed, match=r"(?s)sample 3.*max_restarts=2 is used up"):
        list(DataLoader(dataset, num_workers=2, max_restarts=2))


def failing(*bad):
    return Samples(lambda index: {}[index] if index in bad else block(index), 12)


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize("collate_fn", [None, np.stack])
def test_samples_that_raise_are_left_out_logged_and_listed(mode, collate_fn, caplog):
    loader = DataLoader(
        failing(0, 3, 4, 5, 11), batch_size=3, max_skipped=5, collate_fn=collate_fn, **MODES[mode]
    )
    for _ in range(2):
        assert [values([batch]) for batch in loader] == [[1, 2], [6, 7, 8], [9, 10]]
        assert [(each.index, type(each.error), each.error.args) for each in loader.skipped] == [
            (index, KeyError, (index,)) for index in (0, 3, 4, 5, 11)
        ]
    assert len(caplog.messages) == 10 and "sample 11" in caplog.messages[-1]


@pytest.mark.parametrize("mode", MODES)
def test_one_more_raises(mode):
    with pytest.raises(KeyError) as caught:
        list(DataLoader(failing(1, 2, 7), batch_size=3, max_skipped=2, **MODES[mode]))
    assert caught.value.args == (7,) and "max_skipped=2" in report(caught.value)


def test_errors_after_a_skip_name_the_right_samples():
    dataset = Samples(lambda index: np.zeros(index // 3) if index else 1 / 0, 4)
    with pytest.raises(ValueError, match=r"sample 1 has shape .* sample 3 has"):
        list(DataLoader(dataset, batch_size=4, max_skipped=1))


def test_ranks_keep_equal_batch_counts():
    dataset = failing(0, 1, 2)
    ranks = [
        DataLoader(
            dataset,
            batch_sampler=DistributedBatchSampler(dataset, 2, 2, rank),
            max_skipped=2,
            num_workers=1,
        )
        for rank in range(2)
    ]
    assert [[values([batch]) for batch in loader] for loader in ranks] == [
        [[3], [4, 5], [8, 9]],
        [[3], [6, 7], [10, 11]],
    ]


def test_skips_of_a_failed_batch_stay_out_of_later_ones():
    dataset = Samples(lambda index: 1 / 0 if index == 1 else np.zeros(index))
    loader = DataLoader(
        dataset,
        batch_sampler=[[0], [1, 2, 3]],
        num_workers=1,
        persistent_workers=True,
        max_skipped=1,
    )
    next(iter(loader))
    loader.batch_sampler = [[4]]
    assert len(list(loader)) == 1 and loader.skipped == []
