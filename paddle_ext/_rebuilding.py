"""Keeps a script that builds a new loader for each epoch from repeating its first under a seed.

Under a seed, the order and the random draws follow from the epoch's number, and a new loader starts
at 0. A script that gets its seed from outside cannot know that. So there, a new loader that may
shuffle goes on from the one that the same code built before, as if `set_epoch` had been called.
"""

import collections
import contextlib
from collections.abc import Hashable
from typing import Any

from feedline import Engine, Job, Sampling, reports

from ._calls import ENGINE, callers

# A second start at epoch 0 may be training after a look at one batch, so the third is logged.
_STARTS_TO_WARN_AT = 3

# For each succession of loaders: the epoch at which its next loader is to start.
_next_epochs: dict[Hashable, int] = {}
_starts_at_0 = collections.Counter[Hashable]()


class Succession:
    """One loader's place among those that are built by the same calls, with the same options.

    Their datasets also have one class and length, which tells training from validation in a loop
    over both. The first epoch is settled when the loader is made, so loaders that are built side by
    side all start alike. Nothing depends on when an older loader is collected.
    """

    def __init__(self, key: Hashable) -> None:
        self._key = key
        self._epoch = _next_epochs.get(key, 0)  # the number of this loader's next epoch
        self._is_new = True
        self._may_go_on = True  # until the script has chosen, or been told, where it starts

    @classmethod
    def of(cls, loader: Any, job: Job) -> "Succession | None":
        """For a loader that is being made. None unless its seed comes from outside."""
        if job.options.seed is None or "seed" in loader._extra_options:
            return None
        stack = callers()
        # If a dataset makes loaders, how many one worker has made depends on the number of workers.
        if any(call.file.startswith(ENGINE) for call in stack):
            return None
        length = None
        with contextlib.suppress(Exception):  # base classes have a __len__ that raises
            length = None if job.iterable else len(loader.dataset)
        return cls((stack, repr(job.options), type(loader.dataset).__qualname__, length))

    def note_state_read(self) -> None:
        """A state from before the first `iter()` says epoch 0, and that must then be true."""
        if self._is_new and self._may_go_on:
            self._epoch, self._may_go_on = 0, False

    def note_chosen(self, epoch: int) -> None:
        """The script has chosen the next epoch, with `set_epoch` or `set_state_dict`."""
        self._epoch = _next_epochs[self._key] = epoch
        self._may_go_on = False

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
        if epoch == 0:
            _starts_at_0[self._key] += 1
            if _starts_at_0[self._key] == _STARTS_TO_WARN_AT:
                reports.log.warning(reports.rebuilt_under_a_seed())


def _shuffles(sampling: Sampling) -> bool:
    return sampling.random or getattr(sampling.sampler, "shuffle", False) is True
