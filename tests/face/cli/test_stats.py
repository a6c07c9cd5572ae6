import re

from support.scripts import python

SCRIPT = """
import multiprocessing, time, paddle, psutil
from support.data import Samples
def loader(pause):
    return paddle.io.DataLoader(Samples(lambda index: time.sleep(pause * (index == 2)) or index, 4), num_workers=1)
def rank():
    list(loader(0))
for epoch in range(3):
    for batch in loader(0.1):
        pass
quick = iter(loader(0))
for batch in quick:
    time.sleep(0.1)
del quick
assert not psutil.Process().children()
unused = loader(0)
child = multiprocessing.get_context("fork").Process(target=rank)
child.start()
child.join()
model, rows = paddle.Model(paddle.nn.Linear(1, 1)), paddle.io.TensorDataset([paddle.ones([2, 1])] * 2)
model.prepare(paddle.optimizer.SGD(parameters=model.parameters()), paddle.nn.MSELoss())
model.fit(rows, rows, verbose=0)
raise RuntimeError
"""


def test_each_loader_is_summed_up_though_dropped_and_the_script_fails(tmp_path):
    (tmp_path / "train.py").write_text(SCRIPT)
    err = python("-m", "paddle_ext", "run", "--stats", "train.py", cwd=tmp_path, expect=1).stderr
    found = re.findall(
        r"loader (\d) \(Samples, made at train.py:5\)(.*): .* (\d+)% .* (\d+) batches", err
    )
    assert [(number, built, batches) for number, built, _, batches in found] == [
        ("1", "", "4"),
        ("1", ", built 3 times", "12"),
        ("4", "", "4"),
    ]
    assert int(found[1][2]) > int(found[2][2])
    assert "12 batches.\n  Slowest samples: 2 (" in err
    assert "loader 6 (TensorDataset, train_loader in fit(), from train.py:22)" in err
    assert "loader 7 (TensorDataset, eval_loader in fit(), from train.py:22)" in err
