"""Works out once, from the options, how an epoch is to be run."""

from dataclasses import dataclass
from typing import Any, Literal, NamedTuple

from feedline.model.options import Options

# Loading may run further ahead than prefetch_factor asks, by up to this much: where any worker may
# take any batch, to get past a slow one; and for workers on other machines, to share calls.
_LOOKAHEAD_BYTES = 256 << 20
_LOOKAHEAD_BATCHES_PER_WORKER = 32


class Demand(NamedTuple):
    """How the training loop takes its batches."""

    places: int = 1
    buffered: int = 0  # batches that it wants ready beyond the workers' own
    copies_ahead: bool = False  # whether it copies those to a device during the step
    stateless_sampler: bool = True  # if not, drawing further ahead than stock could lose samples


@dataclass(frozen=True)
class Policy:
    """Every decision that depends on more than one option, so that no later code makes it again."""

    # In "lockstep", one thread loads with the loop's own generators, so only while the loop waits.
    pool: Literal["processes", "ray", "threads", "lockstep"]
    workers: int  # at least 1
    anonymous: bool  # the user has asked for no workers: no worker info, init function or number
    persistent: bool
    keeps_dataset: bool  # the object that one epoch reads serves the next too
    depth: int  # tasks in flight between steps, which decides when the sampler is drawn from
    fills_at_start: bool  # else nothing is loaded before the first next()
    samples_in_flight: int  # for each worker, which may take more tasks than `depth`
    most_depth: int  # what the depth may grow to while the batches fit in `lookahead_bytes`
    lookahead_bytes: int
    most_queued: int | None  # tasks go to the worker with fewest, up to this; None for in turn
    defers_draws: bool  # the loading thread draws a batch's indices just before loading, as stock's
    reseeds_copies: bool  # the generators that user code holds would repeat in each worker

    @classmethod
    def resolve(cls, options: Options, iterable: bool, demand: Demand) -> "Policy":
        workers, seeded = options.num_workers, options.seed is not None
        lockstep = seeded and not workers
        if workers:
            depth = options.prefetch_factor * max(workers, demand.places)
            depth = max(depth, 2 * demand.copies_ahead)  # one to copy while the next one loads
        elif lockstep:
            depth = demand.buffered * demand.copies_ahead
        else:
            depth = options.prefetch_factor * demand.places + demand.buffered
        any_worker = workers > 1 and (not options.in_order or (seeded and not iterable))
        # After a break, persistent workers would load the further batches and then draw otherwise.
        remote = not (options.in_threads or options.in_processes or options.persistent_workers)
        looks_ahead = (any_worker or remote) and not iterable and demand.stateless_sampler
        far = _LOOKAHEAD_BATCHES_PER_WORKER
        # As many samples wait as are under way, so that each that ends has a successor at once.
        samples = 0 if lockstep or options.fetch_concurrency == 1 else 2 * options.fetch_concurrency
        persistent = options.persistent_workers and workers > 0
        copied_again = not options.in_threads and (workers > 1 or not persistent)
        away: Any = "processes" if options.in_processes else "ray"
        return cls(
            pool=("lockstep" if lockstep else "threads") if options.in_threads else away,
            workers=max(workers, 1),
            anonymous=not workers,
            persistent=persistent,
            keeps_dataset=persistent or not workers,
            depth=depth,
            fills_at_start=not lockstep,
            samples_in_flight=samples,
            most_depth=max(depth, max(workers, 1) * max(samples + 1, far * looks_ahead)),
            lookahead_bytes=_LOOKAHEAD_BYTES * looks_ahead,
            most_queued=max(options.prefetch_factor, samples + 1) if any_worker else None,
            defers_draws=not (workers or seeded or samples),
            reseeds_copies=copied_again and not seeded and not iterable,
        )
