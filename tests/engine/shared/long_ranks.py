"""The caches of real ranks, which take too long to start for `make test`."""

import socket
import sys

import pytest

from support.scripts import python

GLOO = {"PADDLE_DISTRI_BACKEND": "gloo", "GLOO_SOCKET_IFNAME": "lo", "POD_IP": "127.0.0.1"}
TRAIN = """
import sys
import cv2, numpy as np, paddle
import paddle.distributed as dist
from paddle_ext.io import DataLoader, shared_cache

@shared_cache("1MB")
def square(number):
    return number * number

class Rows:
    def __getitem__(self, index):
        return square(int(cv2.imread(f"{index}.png")[0, 0, 0]))

def train():
    dist.init_parallel_env()
    rank, order = dist.get_rank(), []
    loader = DataLoader(Rows(), batch_sampler=order, num_workers=2, image_cache="8MB", start_method=sys.argv[1])
    for half in (rank, 1 - rank):
        order[:] = [[index] for index in range(half, 8, 2)]
        assert [batch.item() for batch in loader] == [index * index for index, in order]
        dist.barrier()
    images, squares = loader.stats(), square.stats()
    with open(f"rank{rank}", "w") as file:
        print(images["image_cache_hits"], images["image_cache_entries"], squares["hits"], file=file)

if __name__ == "__main__":
    dist.spawn(train, nprocs=2, backend="gloo") if "by-spawn" in sys.argv else train()
"""


@pytest.mark.parametrize(
    ("launcher", "method"), [("launch", "fork"), ("wrapper", "forkserver"), ("spawn", "fork")]
)
def test_each_rank_hits_what_the_other_has_stored(launcher, method, tmp_path):
    from PIL import Image

    for index in range(8):
        Image.new("L", (4, 4), index).save(tmp_path / f"{index}.png")
    (tmp_path / "train.py").write_text(TRAIN)
    (tmp_path / "go.sh").write_text(f'{sys.executable} train.py "$@"; exit $?')
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        master = f"127.0.0.1:{probe.getsockname()[1]}"
    launch = f"-m paddle.distributed.launch --host 127.0.0.1 --master {master} --nproc_per_node 2"
    command = {
        "launch": f"{launch} train.py {method}",
        "wrapper": f"{launch} sh go.sh {method}",
        "spawn": f"train.py {method} by-spawn",
    }[launcher]
    python(*command.split(), cwd=tmp_path, **GLOO)
    assert [(tmp_path / f"rank{rank}").read_text() for rank in range(2)] == ["4 8 4\n"] * 2
