"""Keeps a script that builds a new loader for each epoch from repeating its first under a seed.

Under a seed, the order and the random draws follow from the epoch's number, and a new loader starts
at 0. A script that gets its seed from outside cannot know that. So there, a new loader that may
shuffle goes on from the one that the same code built before, as if `set_epoch` had been called.
A script that passes the seed itself keeps the epochs that it asks for, and is told if they repeat.
"""

import collections
import contextlib
from typing import Any

from feedline import Engine, Job, Sampling, reports

from ._calls import ENGINE, Call, callers

# A second start at epoch 0 may be training after a look at one batch, so the third is logged.
_REPEATS_TO_WARN_AT = 2

# For each succession of loaders: the epoch at which its next loader is to start.
# The keys are hashes, so that a script which gives each loader another seed piles up no stacks.
_next_epochs: dict[int, int] = {}
_repeats = collections.Counter[int]()
# For each kind of loader: the succession that has last been given a stored state.
_restored: dict[int, int] = {}


class Succession:
    """One loader's place among those that are built by the same calls, with the same options.

    Their datasets also have one class and length, which tells training from validation in a loop
    over both. The first epoch is settled when the loader is made, so loaders that are built side by
    side all start alike. Nothing depends on when an older loader is collected.
    """

    def __init__(self, kind: int, stack: tuple[Call, ...], goes_on: bool) -> None:
        """`kind` stands for the options and the dataset."""
        self._kind, self._key = kind, hash((kind, stack))
        # A script may restore one loader before its loop, and build the later ones inside it.
        before = self._key if self._key in _next_epochs else _restored.get(kind, self._key)
        reached = _next_epochs.get(before, 0)
        self._epoch = reached if goes_on else 0  # the number of this loader's next epoch
        self._is_new = True
        self._may_go_on = goes_on  # until the script has chosen, or been told, where it starts
        # Under the script's own seed, loaders that each run several epochs are trials or folds,
        # which are meant to start alike.
        self._may_repeat = self._key in _next_epochs and (goes_on or reached == 1)

    @classmethod
    def of(cls, loader: Any, job: Job) -> "Succession | None":
        """For a loader that is being made. None unless it has a seed."""
        if job.options.seed is None:
            return None
        stack = callers()
        # If a dataset makes loaders, how many one worker has made depends on the number of workers.
        if any(call.file.startswith(ENGINE) for call in stack):
            return None
        length = None
        with contextlib.suppress(Exception):  # base classes have a __len__ that raises
            length = None if job.iterable else len(loader.dataset)
        kind = hash((repr(job.options), type(loader.dataset).__qualname__, length))
        # Any line may ask a generator for its next batch, so the calls beyond one do not count.
        last = next((at for at, call in enumerate(stack) if call.in_generator), len(stack))
        return cls(kind, stack[: last + 1], goes_on="seed" not in loader._extra_options)

    def note_state_read(self) -> None:
        """A state from before the first `iter()` says epoch 0, and that must then be true."""
        if self._is_new and self._may_go_on:
            self._epoch, self._may_go_on = 0, False

    def note_chosen(self, epoch: int) -> None:
        """The script has chosen the next epoch, with `set_epoch`."""
        self._epoch = _next_epochs[self._key] = epoch
        self._may_go_on = self._may_repeat = False

    def note_restored(self, epoch: int) -> None:
        self.note_chosen(epoch)
        _restored[self._kind] = self._key

    def begin(self, engine: Engine, job: Job, sampling: Sampling) -> None:
        """Called just before each epoch begins."""
        is_new, self._is_new = self._is_new, False
        if job.options.seed is None or (sampling.stateless and not _shuffles(sampling)):
            return  # so a validation loader draws the same each time that it is built
        # A sampler or a stream with an epoch of its own decides the number. If that is 0, nothing
        # shows whether the script has set it, so it is left alone.
        counts_itself = sampling.takes_epoch or sampling.get_epoch() is not None
        if is_new and self._may_go_on and self._epoch and not counts_itself:
            engine.set_epoch(self._epoch, job, sampling)
        elif is_new and _shuffles(sampling):
            self._note_start(sampling.get_epoch() if counts_itself else self._epoch)
        self._epoch = _next_epochs[self._key] = self._epoch + 1

    def _note_start(self, epoch: int | None) -> None:
        """Counts the repeats of epoch 0 that come in a row, and logs them once."""
        if _repeats[self._key] < _REPEATS_TO_WARN_AT:
            repeats = epoch == 0 and self._may_repeat
            _repeats[self._key] = _repeats[self._key] + 1 if repeats else 0
            if _repeats[self._key] == _REPEATS_TO_WARN_AT:
                reports.log.warning(reports.rebuilt_under_a_seed())


def _shuffles(sampling: Sampling) -> bool:
    return sampling.random or getattr(sampling.sampler, "shuffle", False) is True
