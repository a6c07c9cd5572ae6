"""Makes room in shared memory for the batch that the training loop is waiting for."""

import enum
import gc
import weakref
from collections import deque
from time import sleep

from feedline import _core
from feedline.model import PRIVATE_MEMORY, FlatBatch
from feedline.pools.process.arena import Arena
from feedline.pools.process.handle import WorkerHandle
from feedline.pools.process.serve import IDLE_TRIM_SECONDS
from feedline.pools.process.wire import CODEC, Retry, Starved, Trim, Trimmed


class _Step(enum.Enum):
    """What is tried for a starved worker, in this order."""

    RETRY = enum.auto()  # the loop may have let go of batches since
    TRIM = enum.auto()
    COLLECT_AND_TRIM = enum.auto()  # batches may be held by unreachable cycles
    RETRY_AGAIN = enum.auto()
    WAIT_FOR_OTHER_LOADERS = enum.auto()  # their idle workers give memory back unprompted


class Recovery:
    """While it is `active`, only the awaited worker gets tasks and retries.

    Other starved workers stay so, which is what prefetching less amounts to.
    """

    def __init__(self, workers: list[WorkerHandle], arena: Arena, most_in_flight: int) -> None:
        self._workers, self._arena = workers, arena
        self.active = False
        # The newest batches. One that has been delivered is gone, since tensors replace it.
        self.undelivered: deque[weakref.ref[FlatBatch]] = deque(maxlen=2 * most_in_flight)
        self._steps: dict[WorkerHandle, list[_Step]] = {}  # those left for the awaited worker

    def note(self, worker: WorkerHandle, message: Starved | Trimmed) -> None:
        if isinstance(message, Starved):
            worker.starved, self.active = message, True
        else:
            worker.trims_owed -= 1

    def start_over(self) -> None:
        self._steps.clear()

    def blocker(self, awaited: int) -> int:
        """The worker that has to act before the awaited one can."""
        return next((n for n, each in enumerate(self._workers) if each.trims_owed), awaited)

    def advance(self, awaited: WorkerHandle) -> bool:
        """Takes the next step, if the last one is complete. False when nothing is left to try."""
        if any(each.trims_owed for each in self._workers):
            return True
        if not awaited.starved:
            self.active = any(each.starved for each in self._workers)
            for each in [awaited] if self.active else self._workers:
                while each.held_back:
                    each.channel.send(each.held_back.pop(0))
            return True
        steps = self._steps.get(awaited, list(_Step))
        self._steps = {awaited: steps[1:]}
        if not steps:
            return False
        if steps[0] is _Step.WAIT_FOR_OTHER_LOADERS:
            if not self._arena.others_reserved_bytes():
                return False
            sleep(2 * IDLE_TRIM_SECONDS)
        if steps[0] not in (_Step.TRIM, _Step.COLLECT_AND_TRIM):
            awaited.starved, awaited.retried = None, True
            awaited.channel.send(CODEC.encode(Retry()))
            return True
        for batch in filter(None, [each() for each in self.undelivered]):
            _core.adopt(batch.arrays, PRIVATE_MEMORY)
        much_is_held = self._arena.held_bytes > 2 * awaited.starved.needed_bytes
        if steps[0] is _Step.COLLECT_AND_TRIM and much_is_held:
            gc.collect()
        Arena.shrink_all()
        for each in self._workers:
            each.trims_owed += 1
            each.channel.send(CODEC.encode(Trim()))
        return True
