"""The stand-in for Paddle's CIFAR datasets gives their samples."""

import pickle
import tarfile

import pytest
from paddle.vision import transforms as T
from paddle.vision.datasets import Cifar10

from paddle_ext.vision import Compose
from paddle_ext.vision._cifar import without_pillow
from support.images import MEAN, STD, failed, noise, outcome


@pytest.fixture
def archive(tmp_path):
    batch = tmp_path / "data_batch_1"
    batch.write_bytes(pickle.dumps({b"data": noise(8, 3072), b"labels": list(range(8))}))
    with tarfile.open(tmp_path / "cifar.tar", "w") as file:
        file.add(batch, batch.name)
    return str(tmp_path / "cifar.tar")


@pytest.mark.parametrize(
    "steps",
    [
        [T.Pad(4, 300), T.RandomCrop(32), T.RandomHorizontalFlip(), T.Normalize(MEAN, STD, "HWC")],
        [T.RandomResizedCrop(40), T.BrightnessTransform(0.3), T.ToTensor()],
        [T.CenterCrop(40), T.ToTensor()],
        [T.Grayscale()],
    ],
)
def test_the_same_samples(archive, steps):
    stock = Cifar10(archive, transform=T.Compose(steps), download=False)
    dataset = Cifar10(archive, transform=Compose(steps), download=False)
    rows = without_pillow(dataset)
    assert rows is not dataset and len(rows) == 8
    for index in range(8):
        wanted = outcome(stock.__getitem__, index, index)
        assert outcome(rows.__getitem__, index, index) == wanted and not failed(wanted)


def test_the_transform_may_be_replaced_at_any_time(archive):
    dataset = Cifar10(archive, transform=Compose([T.ToTensor()]), download=False)
    rows = without_pillow(dataset)
    dataset.transform = T.Transpose()
    assert outcome(rows.__getitem__, 1, 1) == outcome(dataset.__getitem__, 1, 1)


def test_other_datasets_stay(archive):
    child = type("Child", (Cifar10,), {})
    for dataset in (
        Cifar10(archive, transform=Compose([]), download=False, backend="cv2"),
        Cifar10(archive, download=False),
        child(archive, transform=Compose([]), download=False),
    ):
        assert without_pillow(dataset) is dataset
