"""A sampler's own state, noted after each draw, since the sampler runs ahead of the loop."""

import pickle
from time import monotonic
from typing import Any, NamedTuple

from feedline.base import reports
from feedline.model.job import state_loader_of

# A state that is slow to read is read less often, so that it takes no more than this share of the
# time. A resume then makes the draws since the last one again.
_QUICK_SECONDS = 1e-3
_MOST_SHARE = 0.05


class Checkpoint(NamedTuple):
    """The sampler's state after so many draws, and the digest of those."""

    draws: int
    digest: int
    state: bytes


class SamplerState:
    """Reads and sets the state of a sampler that may have none. Reading never raises."""

    def __init__(self, owner: Any) -> None:
        self._owner = owner
        self._next_read = 0.0

    def read(self, draws: int, digest: int) -> Checkpoint | None:
        if self._owner is None or (started := monotonic()) < self._next_read:
            return None
        try:
            state = pickle.dumps(self._owner.state_dict())
        except Exception:  # a program that never saves must not fail, and a replay still works
            return None
        if draws and (seconds := monotonic() - started) > _QUICK_SECONDS:
            self._next_read = started + seconds / _MOST_SHARE
        return Checkpoint(draws, digest, state)

    def set(self, checkpoint: Checkpoint) -> None:
        if self._owner is None:
            raise reports.state_has_no_taker("sampler")
        getattr(self._owner, str(state_loader_of(self._owner)))(pickle.loads(checkpoint.state))
