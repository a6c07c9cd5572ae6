"""Reports about batched and concurrent fetching."""

from feedline.base.errors import LoaderError
from feedline.base.reports.advice import option
from feedline.base.reports.summary import curable


def getitems_set_aside(because: str) -> str:
    return (
        f"The dataset's __getitems__ {because}, so it does not stand for its __getitem__. Samples"
        " are loaded one by one."
    )


def concurrent_stream() -> ValueError:
    return ValueError(
        "fetch_concurrency needs a map-style dataset: an iterator gives one sample after another"
    )


def too_concurrent(count: int, most: int) -> ValueError:
    return ValueError(f"fetch_concurrency must be at most {most}, not {count}")


def event_loop_waits_for_itself() -> LoaderError:
    return curable(
        LoaderError,
        "A DataLoader over an async dataset is being read inside an async def __getitem__. That"
        " blocks the event loop on which its own samples have to run.",
        "Read it in a function, and call that with await asyncio.to_thread(function).",
    )


def dataset_reads_on(generators: list[str]) -> LoaderError:
    return curable(
        LoaderError,
        "seed would lose records of this dataset. It reads on from an iterator, a file or a queue,"
        " so the same indices give other samples each time. And the first batch that draws from a"
        f" generator of its own ({', '.join(generators)}) has to be loaded twice.",
        "Make it an IterableDataset, or let the index choose the record. Or draw from np.random in"
        f" place of that generator, or leave out {option('seed')}.",
    )


def concurrent_draws(generators: list[str]) -> ValueError:
    return curable(
        ValueError,
        "seed cannot be used with fetch_concurrency on this dataset: its samples draw random"
        f" numbers ({', '.join(generators)}), and would do so in another order in each run.",
        f"Leave out {option('seed')} or {option('fetch_concurrency')}. Or move the draws to"
        " collate_fn, or make a generator for each sample: np.random.default_rng([epoch, index]).",
    )
