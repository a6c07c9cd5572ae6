"""Loaders that a script builds anew for each epoch, under a seed."""

from paddle_ext.io import DataLoader, DistributedBatchSampler
from support.scripts import run

PRELUDE = """
    import itertools, json, random, paddle_ext
    from support.data import Samples
    paddle_ext.install(seed=0)
    def noisy(length=8):
        return Samples(lambda index: index + np.random.rand(), length)
    def epoch(loader):
        return [batch.tolist() for batch in loader]
    def kept(make, count=4):
        loader = make()
        return [epoch(loader) for _ in range(count)]
    def shuffled(length=8, **options):
        return DataLoader(noisy(length), batch_size=2, shuffle=True, **options)
"""


def test_a_rebuilt_loader_that_shuffles_gives_the_epochs_of_a_kept_one():
    result = run(f"""{PRELUDE}
    class Shuffling:
        def __iter__(self):
            return ([index] for index in random.sample(range(8), 8))
    class Stream(IterableDataset):
        def __iter__(self):
            return iter(np.random.rand(4))
    for make in (
        shuffled,
        lambda: shuffled(num_workers=2),
        lambda: DataLoader(noisy(), batch_sampler=Shuffling()),
        lambda: DataLoader(Stream()),
    ):
        whole = kept(make)
        assert [epoch(make()) for _ in range(4)] == whole and whole[0] != whole[1]
    in_pairs = [each for _ in range(2) for each in kept(shuffled, 2)]
    assert in_pairs == kept(shuffled)
    by_turns = [epoch(shuffled(length)) for _ in range(4) for length in (8, 6)]
    assert by_turns[::2] == kept(shuffled)
    def endless():
        while True:
            yield epoch(shuffled())
    first = next(epochs := endless())
    assert [first, next(epochs)] == kept(shuffled, 2)
    """)
    assert "built several times" not in result.stderr


def test_all_other_loaders_start_at_epoch_0():
    run(f"""{PRELUDE}
    def alike(epochs):
        return all(each == epochs[0] for each in epochs)
    assert alike([epoch(DataLoader(noisy())) for _ in range(2)])
    assert alike([epoch(shuffled(seed=0)) for _ in range(2)])
    assert alike([epoch(shuffled(num_workers=count)) for count in (0, 1)])
    assert alike([epoch(loader) for loader in [shuffled() for _ in range(2)]])
    assert alike(epoch(DataLoader(Samples(lambda _: epoch(shuffled())[0][0], 3))))
    trials = []
    for _ in range(2):
        loader, sampler = shuffled(), DistributedBatchSampler(range(8), 2, shuffle=True)
        assert loader.state_dict()["epoch"] == 0
        sampler.set_epoch(0)
        trials.append([epoch(loader), epoch(DataLoader(noisy(), batch_sampler=sampler))])
    assert alike(trials)
    """)


def test_rebuilt_loaders_go_on_from_a_restored_state_or_a_chosen_epoch():
    run(f"""{PRELUDE}
    whole, states = kept(shuffled), []
    for _ in range(2):
        loader = shuffled()
        for _ in loader:
            states.append(json.dumps(loader.state_dict()))
        states.append(json.dumps(loader.state_dict()))
    def go_on(prepare):
        epochs = []
        for number in range(2):
            loader = shuffled()
            number or prepare(loader)
            epochs.append(epoch(loader))
        return epochs
    assert go_on(lambda it: it.set_state_dict(json.loads(states[5]))) == [whole[1][1:], whole[2]]
    assert go_on(lambda it: it.set_state_dict(json.loads(states[-1]))) == whole[2:]
    assert go_on(lambda it: it.set_epoch(2)) == whole[2:]
    """)


def test_a_resume_is_exact_though_other_code_builds_the_restored_loader():
    run(f"""{PRELUDE}
    class Shuffling:
        def __iter__(self):
            return ([index] for index in random.sample(range(6), 6))
    for make in (shuffled, lambda: DataLoader(noisy(6), batch_sampler=Shuffling())):
        whole = []
        for number in range(4):
            whole.append([])
            for step, batch in enumerate(loader := make()):
                whole[-1].append(batch.tolist())
                if (number, step) == (1, 0):
                    state = json.dumps(loader.state_dict())
        restored = make()
        restored.set_state_dict(json.loads(state))
        assert epoch(restored) == whole[1][1:]
        assert [epoch(make()) for _ in range(2)] == whole[2:]
    """)


def test_epochs_that_repeat_under_the_scripts_own_seed_are_logged_once(caplog):
    def lines(seed, epochs=1, choose=None):
        caplog.clear()
        for number in range(5):
            loader = DataLoader(range(4), shuffle=True, seed=seed(number))
            if choose:
                loader.set_epoch(choose(number))
            for _ in range(epochs):
                list(loader)
        return caplog.text.count("built several times")

    assert lines(lambda _: 0) == 1
    assert lines(lambda number: number) == 0
    assert lines(lambda _: 0, epochs=2) == 0
    assert lines(lambda _: 0, choose=lambda number: number) == 0
    assert lines(lambda _: 0, choose=lambda _: 0) == 0
    for number in [0, 1] * 3:  # three trials
        sampler = DistributedBatchSampler(range(4), 2, shuffle=True)
        sampler.set_epoch(number)
        list(DataLoader(range(4), batch_sampler=sampler, seed=0))
    for side_by_side in [DataLoader(range(4), shuffle=True, seed=0) for _ in range(5)]:
        list(side_by_side)
    assert "built several times" not in caplog.text
