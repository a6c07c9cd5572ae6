"""Reports of a loader, an iterator or a state that is used in a way that cannot work."""

from feedline.base.errors import LoaderError
from feedline.base.reports.summary import SHORT, curable


def stream_is_not_split(workers: int) -> str:
    return (
        f"All {workers} DataLoader workers began with the same batch, so each sample of this"
        f" IterableDataset probably comes {workers} times. In __iter__, yield only the part that"
        " belongs to paddle.io.get_worker_info().id, or set num_workers=1."
    )


def unshuffled() -> str:
    return (
        "shuffle=True has no effect with batch_size=None: as in stock Paddle, samples come in"
        " order. To shuffle, use batch_size=1 and a collate_fn that gives samples[0]."
    )


def forked_beside_a_sample(seconds: float) -> str:
    return (
        f"A DataLoader thread has been busy with one sample for over {seconds:g} s, so workers are"
        " being forked beside it. Any lock that it holds stays locked in them. If they hang, pass"
        ' start_method="forkserver".'
    )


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
    return ValueError(
        f"The state does not fit this loader: {name} is {saved!r} in the state, but {current!r}"
        " here. Build the loader as it was when the state was saved."
    )


def not_a_state(state: object) -> ValueError:
    return ValueError(f"Expected what DataLoader.state_dict() returns, not {SHORT.repr(state)}")


def unknown_format(saved: object, known: int) -> ValueError:
    return ValueError(
        f"The state has format version {saved!r}, but this release reads version {known}."
        " Upgrade paddle_ext."
    )


def order_not_repeatable() -> ValueError:
    return ValueError(
        "The sampler's order cannot be repeated, so resuming would lose some samples and repeat"
        " others. Pass seed= to DataLoader, and draw only from generators that it covers."
    )


_REPEATABLE = (
    "Pass seed= to DataLoader and draw from the global generators, or give the dataset state_dict"
    " and set_state_dict."
)


def stream_not_repeatable() -> ValueError:
    problem = "The dataset gave other samples when it was replayed, so it cannot be resumed."
    return curable(ValueError, problem, _REPEATABLE)


def stream_differs() -> str:
    return (
        "Some fields had other values when DataLoader replayed the dataset to resume it. If its"
        f" order is random, samples are being lost and repeated. {_REPEATABLE}"
    )
