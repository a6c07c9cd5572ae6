"""Ranks are forks with a launcher's variables here. long_ranks.py has the real launchers."""

import os
import textwrap

import pytest

from support.scripts import run

RANKS = """
import multiprocessing
STYLES = {
    "paddle": "PADDLE_TRAINER_ID PADDLE_TRAINERS_NUM PADDLE_TRAINER_ENDPOINTS",
    "mpirun": "OMPI_COMM_WORLD_RANK OMPI_COMM_WORLD_SIZE PMIX_NAMESPACE",
    "slurm": "SLURM_PROCID SLURM_NTASKS SLURM_STEP_ID",
}

def serve(link, variables, scale, user):
    os.environ.update(variables)
    who = shared_cache("1MB")(lambda key: scale and os.getpid())
    if user:
        import ctypes
        os.setuid(user)
        ctypes.CDLL(None).prctl(4, 1)  # dumpable again, as if that user had started it
    while True:
        link.send(who(link.recv()))

class Rank:
    def __init__(self, rank, job="1", style="paddle", scale=1, user=0):
        self.link, far = multiprocessing.Pipe()
        variables = dict(zip(STYLES[style].split(), [str(rank), "8", job]))
        self.process = multiprocessing.get_context("fork").Process(target=serve, args=(far, variables, scale, user), daemon=True)
        self.process.start()
        far.close()
        self.pid = self.process.pid

    def who_computed(self, key="a"):
        self.link.send(key)
        return self.link.recv()

    def kill(self):
        self.process.kill()
        self.process.join()
"""


def with_ranks(source):
    run(RANKS + textwrap.dedent(source))


def test_ranks_share_though_they_come_and_go():
    with_ranks("""
        for style in STYLES:
            first = Rank(0, style=style)
            assert first.who_computed() == first.pid
            second = Rank(1, style=style)
            assert second.who_computed() == first.pid
            first.kill()
            third = Rank(2, style=style)
            assert third.who_computed() == first.pid and third.who_computed("b") == second.who_computed("b")
            second.kill(), third.kill()
            last = Rank(3, style=style)
            assert last.who_computed() == last.pid  # nothing has outlived the others
    """)


def test_ranks_that_start_together_make_one_cache():
    with_ranks("""
        ranks = [Rank(rank) for rank in range(8)]
        for number, rank in enumerate(ranks):
            rank.link.send(number)
        pids = [rank.link.recv() for rank in ranks]
        assert all([rank.who_computed(number) for number in range(8)] == pids for rank in ranks)
    """)


def test_other_jobs_and_other_closures_do_not_share():
    with_ranks("""
        earlier = [Rank(0), Rank(1)]
        assert [rank.who_computed() for rank in earlier] == [earlier[0].pid] * 2
        for stranger in (Rank(2, job="2"), Rank(3, scale=2)):
            assert stranger.who_computed() == stranger.pid
        earlier[0].kill()
        later = [Rank(0), Rank(1)]  # the same parent and ports, while a rank of the first job lingers
        assert [rank.who_computed() for rank in later] == [later[0].pid] * 2
        if not os.fork():  # another launcher
            stranger = Rank(4)
            alone = stranger.who_computed() == stranger.pid
            stranger.kill()
            os._exit(not alone)
        assert os.wait()[1] == 0
    """)


@pytest.mark.skipif(os.geteuid() != 0, reason="needs to become another user")
def test_other_users_do_not_share_in_either_direction():
    with_ranks("""
        for job, users in [("1", (0, 65534)), ("2", (65534, 0))]:
            ranks = [Rank(rank, job, user=user) for rank, user in enumerate(users)]
            assert [rank.who_computed() for rank in ranks] == [rank.pid for rank in ranks]
    """)
