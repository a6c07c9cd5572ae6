import os
import socket
import threading

import pytest
from hypothesis import given
from hypothesis import strategies as st

from feedline import _core


def pair():
    near, far = socket.socketpair()
    with near, far, open(_core.memory_file("paddle_ext-test"), "rb") as memory:
        return [_core.Channel(end is near, memory.fileno(), end.fileno()) for end in (near, far)]


@given(
    st.lists(
        st.sampled_from([0, 1, 1000, _core.CHANNEL_BYTES // 2 - 300, _core.CHANNEL_BYTES * 3]),
        max_size=8,
    )
)
def test_messages_of_any_size_arrive_whole_and_then_the_close(sizes):
    owner, worker = pair()
    messages, received = [os.urandom(size) for size in sizes], []

    def write():
        for message in messages:
            sent = worker.send(message)
            while not sent:
                sent = worker.wait_for_room(1000)
        worker.close()

    writer = threading.Thread(target=write)
    writer.start()
    while not owner.closed:
        _core.wait([owner], None, 1000)  # a lost wake-up would hang here
        received += iter(owner.receive, None)
    writer.join()
    assert received == messages


def test_the_queue_is_bounded():
    owner, _worker = pair()
    assert owner.send(b"small")
    assert not owner.send(bytes(_core.CHANNEL_BYTES))


def test_a_kill_wakes_the_peer_and_keeps_its_first_cause():
    owner, worker = pair()
    threading.Timer(0.05, lambda: (worker.kill(11), worker.kill(9))).start()
    assert _core.wait([owner], None, 1000)
    assert owner.cause == 11


def test_a_vanished_peer_ends_the_wait():
    owner, worker = pair()
    assert not _core.wait([owner], None, 0.01)
    del worker
    assert _core.wait([owner], None, 1000) and owner.cause == 0


def test_a_refused_reservation_is_an_os_error():
    with open(os.devnull) as not_memory, pytest.raises(OSError):
        _core.Channel(True, not_memory.fileno(), not_memory.fileno())
