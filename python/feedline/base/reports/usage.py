"""Reports of a loader, an iterator or a state that is used in a way that cannot work."""

from feedline.base.errors import LoaderError
from feedline.base.reports.advice import option, pass_option
from feedline.base.reports.summary import SHORT, curable


def stream_is_not_split(workers: int) -> str:
    return (
        f"All {workers} DataLoader workers began with the same batch, so each sample of this"
        f" IterableDataset probably comes {workers} times. In __iter__, yield only the part that"
        f" belongs to paddle.io.get_worker_info().id, or use {option('num_workers', 1)}."
    )


def unshuffled() -> str:
    return (
        "shuffle=True has no effect with batch_size=None: as in stock Paddle, samples come in"
        " order. To shuffle, use batch_size=1 and a collate_fn that gives samples[0]."
    )


def read_by_one_worker(because: str) -> str:
    return (
        f"One DataLoader worker reads this whole stream, because {because}. Splitting it between"
        " workers could lose or repeat samples."
    )


def not_a_dataset(kind: str, iterable: bool) -> TypeError:
    problem = (
        f"dataset must have __getitem__ or be a paddle.io.IterableDataset, but it is a {kind}."
    )
    wrapper = (
        " Wrap it, where make_samples() gives a new iterable of it. With num_workers above 1, each"
        " worker would give every sample, unless __iter__ splits them by get_worker_info().\n\n"
        "class Stream(paddle.io.IterableDataset):\n"
        "    def __iter__(self):\n"
        "        return iter(make_samples())"
    )
    return TypeError(problem + (wrapper if iterable else ""))


def torch_init_in_threads() -> ValueError:
    return ValueError(
        "This stream or its worker_init_fn calls torch's get_worker_info(), which cannot tell"
        f" threads apart. Use worker processes, as with {option('start_method', 'fork')}."
    )


def beside_a_sample(seconds: float, for_fork: bool) -> str:
    risk = (
        "workers are being forked beside it. Any lock that it holds stays locked in them. If they"
        f" hang, use {option('start_method', 'forkserver')}."
        if for_fork
        else "a loader with seed= is drawing beside it. If both draw, the batches will not repeat."
    )
    return f"A DataLoader thread has been busy with one sample for over {seconds:g} s, so {risk}"


def superseded() -> LoaderError:
    return LoaderError(
        "This iterator is no longer valid: with persistent_workers=True, a newer iter(loader) has"
        " taken over the workers. Use the newer one, or set persistent_workers=False."
    )


def cut_short(error_kind: str) -> LoaderError:
    return LoaderError(
        f"This epoch was cut short by an earlier {error_kind}. Call iter(loader) for a new one."
    )


def inherited() -> LoaderError:
    return LoaderError(
        "This iterator belongs to the process that this one was forked from."
        " Call iter(loader) for one of its own."
    )


def state_mismatch(name: str, saved: object, current: object) -> ValueError:
    cure = "Build the loader as it was when the state was saved."
    if "rank" in name:
        cure = (
            "Only DistributedBatchSampler and LazyBatchSampler can go on with other ranks. Else"
            " give each rank the state that it saved, on as many ranks."
        )
    return ValueError(
        f"The state does not fit this loader: {name} is {saved!r} in the state, but {current!r}"
        f" here. {cure}"
    )


def state_was_changed() -> ValueError:
    return ValueError(
        "The state has been edited or cut short since state_dict() returned it, so resuming could"
        " lose or repeat samples. Use it as it was saved. To choose an epoch, call set_epoch()."
    )


def resume_was_spent(epoch: int) -> str:
    return (
        f"Epoch {epoch} starts from its beginning, so the samples from before the save come again."
        " Only the first iter(loader) after set_state_dict resumes, and that one was left"
        " unfinished. To look at a batch, do so before set_state_dict."
    )


def state_has_no_taker(owner: str) -> ValueError:
    return ValueError(
        f"The state holds the {owner}'s own, but this {owner} lacks state_dict with set_state_dict"
        " or load_state_dict. Build the loader as it was when the state was saved."
    )


def cannot_go_back(owner: str) -> ValueError:
    return ValueError(
        f"This loader's {owner} has moved on from where the state was saved, and cannot be taken"
        f" back. Set the state on a new loader with a new {owner}, or give the {owner} state_dict"
        " and set_state_dict."
    )


def not_elastic_out_of_order() -> ValueError:
    return ValueError(
        "With in_order=False, one rank's state does not say what the others have had. Give each"
        " rank the state that it saved, on as many ranks and with the same batch_size."
    )


def unknown_dealing() -> ValueError:
    return ValueError(
        "This release of Paddle orders DistributedBatchSampler's samples in a way that paddle_ext"
        " does not know. Resume with the same ranks and batch_size, or upgrade paddle_ext."
    )


def replaying(what: str, done: int, total: int | None, seconds: float) -> str:
    count = f"{done:,} batches"
    if total and total >= done:
        count = f"{done:,} of {total:,} batches, about {(total / done - 1) * seconds:.0f} s to go"
    return (
        f"DataLoader is replaying {what} to resume: {count}. With state_dict and set_state_dict of"
        " its own, it would resume at once."
    )


def not_a_state(state: object) -> ValueError:
    return ValueError(f"Expected what DataLoader.state_dict() returns, not {SHORT.repr(state)}")


def unknown_format(saved: object, known: int) -> ValueError:
    return ValueError(
        f"The state has format version {saved!r}, but this release reads up to {known}."
        " Upgrade paddle_ext."
    )


def order_not_repeatable(seeded: bool) -> ValueError:
    problem = "The sampler's order cannot be repeated, so resuming would lose and repeat samples."
    seed = (
        f"Draw only from generators that {option('seed')} covers" if seeded else pass_option("seed")
    )
    cure = (
        f"{seed}, or give the sampler state_dict and set_state_dict. Build it as before, from the"
        " same data and with the same seeds for anything that its constructor shuffles."
    )
    return curable(ValueError, problem, cure)


def _make_repeatable() -> str:
    return (
        f"{pass_option('seed')} and give any generator or shuffle of the dataset's own a fixed"
        " seed, or give the dataset state_dict and set_state_dict."
    )


def stream_not_repeatable() -> ValueError:
    problem = "The dataset gave other samples when it was replayed, so it cannot be resumed."
    return curable(ValueError, problem, _make_repeatable())


def stream_differs() -> str:
    return (
        "Some fields had other values when DataLoader replayed the dataset to resume it. If its"
        f" order is random, samples are being lost and repeated. {_make_repeatable()}"
    )
