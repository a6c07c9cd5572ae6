"""Brings a sampler to where it stood when an epoch began."""

import dataclasses
from dataclasses import dataclass
from typing import Any, NamedTuple

from feedline.base import reports
from feedline.base.progress import Progress
from feedline.model import Job, Salts
from feedline.order.draws import END, UNKNOWN_ORIGIN, Draws, put_back_held_generators
from feedline.order.sampler_state import Checkpoint, SamplerState
from feedline.order.sampling import Sampling


class PastEpoch(NamedTuple):
    """How the sampler was run in an earlier epoch."""

    epoch: int
    sampler_epoch: int | None
    draws: int
    first_format: bool


@dataclass(frozen=True)
class History:
    """What earlier epochs have done to a sampler that may carry something from one to the next.

    A sampler with a state of its own needs only that state. Any other must run the epochs again.
    """

    epochs: tuple[PastEpoch, ...] = ()
    # The digest of the last epoch's draws, if running that epoch again must repeat them.
    last_digest: int | None = None
    near_end: Checkpoint | None = None  # the sampler's state after the last epoch's last batch
    at_start: Checkpoint | None = None  # and as this epoch began

    def starting_now(self, sampling: Sampling) -> "History":
        return dataclasses.replace(self, at_start=SamplerState(sampling.stateful).read(0, 0))

    def set_own_state(self, job: Job, sampling: Sampling) -> None:
        """Gives the sampler the state that it had as this epoch began.

        Some samplers take a state from after an epoch's end to mean that nothing is left. So this
        first tries the state from just before that end, and lets the sampler find the end again.
        """
        assert self.at_start is not None
        own = SamplerState(sampling.stateful)
        if self.near_end:
            own.set(self.near_end)
            draws = Draws(job, sampling, 0, {}, False, origin=UNKNOWN_ORIGIN)
            draws.open()
            if draws.next() is END and own.read(0, 0) == self.at_start:
                return
        own.set(self.at_start)


def run_again(
    epochs: tuple[PastEpoch, ...], job: Job, sampling: Sampling, salts: Salts, origin: Any = None
) -> int:
    """Draws as those epochs did, and fetches nothing. Returns the digest of the last one."""
    total = sum(each.draws for each in epochs)
    progress, digest = Progress("the sampler's earlier epochs", total, reports.log.warning), 0
    for past in epochs:
        sampling.restore_epoch(past.sampler_epoch)
        start = origin or UNKNOWN_ORIGIN
        put_back_held_generators(job, sampling, start["held"][0])
        draws = Draws(job, sampling, past.epoch, salts, past.first_format, start)
        with draws.lent():
            draws.open()
            while draws.count < past.draws and draws.next(noted=False) is not END:
                progress.advance()
        digest = draws.digest
    return digest
