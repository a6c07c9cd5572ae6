"""Which worker loads which batch, and which batch comes next. A state machine with no I/O."""

from collections import deque
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from .messages import Drained, Outcome


@dataclass(slots=True, eq=False)
class Task:
    number: int
    indices: Any
    worker: int = -1  # not assigned yet
    outcome: Outcome | None = None


class Schedule:
    """Hands out tasks in turn or, given `most_queued`, to whichever worker has the fewest."""

    def __init__(
        self, workers: int, first_worker: int, in_order: bool, most_queued: int | None = None
    ) -> None:
        self.next_worker = first_worker
        self.tasks: deque[Task] = deque()  # added and not yet taken, oldest first
        self._unassigned: deque[Task] = deque()
        self._workers = workers
        self._in_order = in_order
        self._most_queued = most_queued
        self._drained: set[int] = set()

    @property
    def all_drained(self) -> bool:
        return len(self._drained) == self._workers

    def add(self, task: Task) -> None:
        self.tasks.append(task)
        if task.outcome is None:
            self._unassigned.append(task)

    def assign(self, queues: list[deque[Task]]) -> Task | None:
        """The oldest task that can go to a worker now, given what each has still to answer."""
        if not self._unassigned:
            return None
        if self._most_queued is None:
            worker = self.next_worker
            while worker in self._drained:
                worker = (worker + 1) % self._workers
            self.next_worker = (worker + 1) % self._workers
        else:
            lengths = list(map(len, queues))
            for drained in self._drained:
                lengths[drained] = self._most_queued
            worker = lengths.index(min(lengths))
            if lengths[worker] >= self._most_queued:
                return None
        task = self._unassigned.popleft()
        task.worker = worker
        return task

    def ready(self) -> Iterator[Task]:
        """The tasks that take() would give without waiting, in its order."""
        for task in self.tasks:
            if task.outcome is not None:
                yield task
            elif self._in_order:
                return

    def take(self) -> Task | None:
        tasks = self.tasks
        if tasks and tasks[0].outcome is not None:
            task = tasks.popleft()
        elif self._in_order or (found := next(self.ready(), None)) is None:
            return None
        else:
            tasks.remove(task := found)
        if type(task.outcome) is Drained:
            self._drained.add(task.worker)
            while self.all_drained and self._unassigned:
                tasks.remove(self._unassigned.pop())
        return task
