"""Which worker loads which batch, and which batch comes next. A state machine with no I/O."""

from collections import deque
from collections.abc import Iterator
from dataclasses import dataclass

from feedline.model.messages import Deferred, Drained, Failed, Fetch, Outcome, Take, Task


@dataclass(slots=True, eq=False)
class Slot:
    """One place in the order of delivery. Where the sampler has failed, it has no request."""

    request: Task | Deferred | None
    worker: int | None = None
    outcome: Outcome | None = None

    @property
    def task(self) -> Task | None:
        task = self.request.drawn if type(self.request) is Deferred else self.request
        return task if isinstance(task, (Fetch, Take)) else None


class Schedule:
    """Gives each slot to one worker, and each answered slot to the caller once.

    It lives as long as its workers, whose queues may still hold slots of an abandoned epoch.
    """

    def __init__(
        self, workers: int, in_order: bool, most_queued: int | None = None, lockstep: bool = False
    ) -> None:
        """Given `most_queued`, slots go to whichever worker has the fewest, and else in turn."""
        self.slots: deque[Slot] = deque()  # added and not yet taken, oldest first
        self.unassigned: deque[Slot] = deque()
        self.queues: list[deque[Slot]] = [deque() for _ in range(workers)]  # not yet answered
        self._in_order, self._most_queued = in_order, most_queued
        self._lockstep = lockstep  # no slot is taken while the one worker is still loading
        self._next_worker = 0
        self._drained: set[int | None] = set()

    def clear(self, first_worker: int | None = None) -> None:
        """Forgets the epoch. Unless told who is first, the workers go on taking turns."""
        for collection in (self.slots, self.unassigned, self._drained):
            collection.clear()
        self._next_worker = self._next_worker if first_worker is None else first_worker

    @property
    def all_drained(self) -> bool:
        return len(self._drained) == len(self.queues)

    def add(self, drawn: Task | Deferred | Failed) -> None:
        if isinstance(drawn, Failed):
            self.slots.append(Slot(None, outcome=drawn))
        else:
            self.slots.append(slot := Slot(drawn))
            self.unassigned.append(slot)

    def assign(self) -> Slot | None:
        """Gives the oldest unassigned slot a worker, if one can take it now."""
        if self._most_queued is None:
            worker = self._next_worker
            while worker in self._drained:
                worker = (worker + 1) % len(self.queues)
            self._next_worker = (worker + 1) % len(self.queues)
        else:
            most, drained = self._most_queued, self._drained
            lengths = [most if n in drained else len(each) for n, each in enumerate(self.queues)]
            worker = lengths.index(min(lengths))
            if lengths[worker] >= most:
                return None
        slot = self.unassigned.popleft()
        slot.worker = worker
        return slot

    def ready(self) -> Iterator[Slot]:
        """The slots that take() would give without waiting, in its order."""
        for slot in self.slots:
            if slot.outcome is not None:
                yield slot
            elif self._in_order:
                return

    def take(self) -> Slot | None:
        slots = self.slots
        if self._lockstep and self.queues[0]:
            return None
        if slots and slots[0].outcome is not None:
            slot = slots.popleft()
        elif self._in_order or (found := next(self.ready(), None)) is None:
            return None
        else:
            slots.remove(slot := found)
        if type(slot.outcome) is Drained:
            self._drained.add(slot.worker)
            while self.all_drained and self.unassigned:
                slots.remove(self.unassigned.pop())
        return slot
