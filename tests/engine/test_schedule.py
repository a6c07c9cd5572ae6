from collections import deque

from hypothesis import given
from hypothesis import strategies as st

from feedline.messages import Drained, Failed
from feedline.progress import Progress
from feedline.schedule import Schedule, Task

DONE = Failed(None, 0, 0)


def assign_all(schedule, queues):
    while task := schedule.assign(queues):
        queues[task.worker].append(task)


@given(st.randoms(), st.integers(1, 4), st.booleans(), st.sampled_from([None, 1, 2]))
def test_every_task_is_taken_once_however_workers_finish(random, workers, in_order, most_queued):
    schedule, queues = (
        Schedule(workers, 0, in_order, most_queued),
        [deque() for _ in range(workers)],
    )
    for number in range(20):
        schedule.add(Task(number, None))
    taken = []
    while schedule.tasks:
        assign_all(schedule, queues)
        assert most_queued is None or max(map(len, queues)) <= most_queued
        random.choice([queue for queue in queues if queue]).popleft().outcome = DONE
        ready = list(schedule.ready())
        assert list(iter(schedule.take, None)) == ready
        taken += ready
    numbers = [task.number for task in taken]
    assert (numbers if in_order else sorted(numbers)) == list(range(20))
    assert most_queued or all(task.worker == task.number % workers for task in taken)


def test_a_drained_worker_loses_its_turn():
    schedule, queues = Schedule(3, 1, in_order=True), [deque() for _ in range(3)]
    schedule.add(Task(0, None))
    assign_all(schedule, queues)
    queues[1].popleft().outcome = Drained()
    schedule.take()
    for number in range(4):
        schedule.add(Task(number, None))
    assign_all(schedule, queues)
    assert [task.worker for task in schedule.tasks] == [2, 0, 2, 0]


@given(st.permutations(range(12)), st.integers(0, 12))
def test_progress_knows_just_what_was_delivered(order, count):
    progress = Progress()
    for number in order[:count]:
        progress.deliver(number)
    progress = Progress.from_state(progress.to_state({}), {})
    assert set(range(progress.reached)) - progress.missing == set(order[:count])
