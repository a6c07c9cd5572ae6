"""Whole programs on a cluster: the switch, ranks, signals, and their own use of Ray."""

import re
import shutil
import signal

import pytest

from cluster import nodes
from support.leftovers import wait_until
from support.scripts import ROOT, program, python, started

pytestmark = pytest.mark.usefixtures("no_actor_stays")

UNEDITED = """
import socket, paddle
from helper import twice

class Numbers(paddle.io.IterableDataset):
    def __iter__(self):
        start = int(open("start.txt").read()) + 10 * paddle.distributed.get_rank()
        return ((twice(start + step), socket.gethostname()) for step in range(2))

batches = list(paddle.io.DataLoader(Numbers(), batch_size=None, num_workers=1))
print([(number, node[:4]) for number, node in batches])
"""


def test_ranks_of_an_unedited_script(tmp_path):
    for name, text in [("train.py", UNEDITED), ("helper.py", "def twice(n): return 2 * n")]:
        (tmp_path / name).write_text(text)
    (tmp_path / "start.txt").write_text("1")
    command = "-m", "paddle_ext", "run", "--start-method", "ray", "train.py"
    job = {"cwd": tmp_path, "RAY_ADDRESS": nodes.ADDRESS, "PADDLE_TRAINERS_NUM": "2"}
    with (
        started(*command, PADDLE_TRAINER_ID="0", **job) as first,
        started(*command, PADDLE_TRAINER_ID="1", **job) as second,
    ):
        outputs = [rank.communicate(timeout=100) for rank in (first, second)]
    assert "[(2, 'node'), (4, 'node')]" in outputs[0][0], outputs
    assert "[(22, 'node'), (24, 'node')]" in outputs[1][0], outputs


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGKILL])
def test_a_signal_ends_the_program_and_its_stuck_worker(pair, number):
    source = """
        from support import data, faults
        dataset = data.Samples(lambda index: faults.hang() if index else index)
        for batch in DataLoader(dataset, num_workers=1, start_method="ray"):
            print("loading", flush=True)
    """
    with started(*program(source), RAY_ADDRESS=nodes.ADDRESS) as process:
        assert process.stdout.readline() == "loading\n"
        assert sum(len(node.workers()) for node in pair) == 2  # the actor and its worker
        process.send_signal(number)
        assert process.wait(10) != 0
        assert process.stderr.read().count("KeyboardInterrupt") == (number == signal.SIGINT)
    assert wait_until(lambda: not any(node.workers() for node in pair))


def test_the_programs_own_init_and_shutdown():
    source = """
        import ray
        loader = DataLoader(list(range(20)), batch_size=None, num_workers=1, start_method="ray")
        ray.init()
        next(batches := iter(loader))
        ray.shutdown()
        try:
            list(batches)
        except LoaderError as error:
            print(error, ray.is_initialized())
        ray.init()
        print(sum(loader))
    """
    output = python(*program(source), RAY_ADDRESS=nodes.ADDRESS).stdout
    assert "ray.shutdown() was called" in output and "False\n190\n" in output


def test_code_that_only_the_training_machine_has():
    (folder := nodes.ONLY_ON_THE_HEAD / "code").mkdir()
    (folder / "data.txt").write_text("7")
    (folder / "reader.py").write_text("def read(_): return int(open('data.txt').read())")
    source = """
        import reader
        from support.data import Samples, values
        ray_options = {"runtime_env": {"working_dir": "."}}
        dataset = Samples(reader.read, 2)
        print(values(DataLoader(dataset, num_workers=1, start_method="ray", ray_options=ray_options)))
    """
    assert python(*program(source), cwd=folder, RAY_ADDRESS=nodes.ADDRESS).stdout == "[7, 7]\n"


def test_another_version_on_the_nodes():
    copy = nodes.ONLY_ON_THE_HEAD / "later/paddle_ext"
    shutil.copytree(ROOT / "paddle_ext", copy)
    with open(copy / "io.py", "a") as file:
        file.write("# a later release\n")
    source = 'list(DataLoader([0], num_workers=1, start_method="ray"))'
    done = python(*program(source), expect=1, cwd=copy.parent, RAY_ADDRESS=nodes.ADDRESS)
    assert re.search("on node .* has another version of paddle_ext", done.stderr)
