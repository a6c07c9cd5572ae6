from hypothesis import given
from hypothesis import strategies as st

from feedline.model.messages import Drained, Failed, Fetch
from feedline.order.schedule import Schedule

DONE = Failed(None, 0)


def add(schedule, count):
    for number in range(count):
        schedule.add(Fetch(0, number, []))


def assign_all(schedule):
    while schedule.unassigned and (slot := schedule.assign()):
        schedule.queues[slot.worker].append(slot)


@given(st.randoms(), st.integers(1, 4), st.booleans(), st.sampled_from([None, 1, 2]))
def test_every_slot_is_taken_once_however_workers_finish(random, workers, in_order, most_queued):
    schedule, taken = Schedule(workers, in_order, most_queued), []
    add(schedule, 20)
    while schedule.slots:
        assign_all(schedule)
        assert most_queued is None or max(map(len, schedule.queues)) <= most_queued
        random.choice([queue for queue in schedule.queues if queue]).popleft().outcome = DONE
        ready = list(schedule.ready())
        assert list(iter(schedule.take, None)) == ready
        taken += ready
    numbers = [slot.task.number for slot in taken]
    assert (numbers if in_order else sorted(numbers)) == list(range(20))
    assert most_queued or all(slot.worker == slot.task.number % workers for slot in taken)


def test_a_drained_worker_loses_its_turn():
    schedule = Schedule(3, in_order=True)
    schedule.clear(first_worker=1)
    add(schedule, 1)
    assign_all(schedule)
    schedule.queues[1].popleft().outcome = Drained()
    schedule.take()
    add(schedule, 4)
    assign_all(schedule)
    assert [slot.worker for slot in schedule.slots] == [2, 0, 2, 0]
