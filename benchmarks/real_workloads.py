"""Datasets whose time goes into `__getitem__`, built as their libraries' users build them."""

import asyncio
import functools
import random
import time

import corpora
from image_folder_loaders import MEAN, STD, Photographs
from workloads import Rows

LATENCY_SECONDS, FETCH_CONCURRENCY = 0.03, 64


def image_folder(length, training):
    return Photographs(corpora.jpegs(length), training)


class SmallImages:
    """Paddle's `Cifar10` with the usual training recipe."""

    def __init__(self, length):
        self.archive = str(corpora.cifar(length) / "cifar.tar")

    def through(self, vision):
        steps = vision.transforms
        geometry = [steps.Pad(4), steps.RandomCrop(32), steps.RandomHorizontalFlip()]
        recipe = steps.Compose([*geometry, steps.Transpose(), steps.Normalize(MEAN, STD)])
        return vision.datasets.Cifar10(self.archive, transform=recipe, download=False)


def segmentation(length):
    """The training set of PaddleSeg's configs/_base_/cityscapes.yml."""
    import paddleseg.transforms as steps
    from paddleseg.datasets import Cityscapes

    recipe = [
        steps.ResizeStepScaling(0.5, 2, 0.25),
        steps.RandomPaddingCrop((1024, 512)),
        steps.RandomHorizontalFlip(),
        steps.RandomDistort(brightness_range=0.4, contrast_range=0.4, saturation_range=0.4),
        steps.Normalize(),
    ]
    return Cityscapes(recipe, str(corpora.cityscapes(length)))


def segmentation_settings(dataset):
    """The loader's arguments in PaddleSeg's training loop."""
    from paddle.io import DistributedBatchSampler
    from paddleseg.utils import worker_init_fn

    class Sampler(DistributedBatchSampler):
        """Takes its order from the seed, so that it is the same after any number of epochs."""

        def __iter__(self):
            self.set_epoch(random.randrange(1000))
            return super().__iter__()

    sampler = Sampler(dataset, batch_size=2, shuffle=True, drop_last=True)
    return {"batch_sampler": sampler, "return_list": True, "worker_init_fn": worker_init_fn}


def arrow_rows(length, form):
    from datasets import load_from_disk

    return load_from_disk(corpora.token_table(length)).with_format(form)


class SlowStorage(Rows):
    """Waits for each sample as for a remote read."""

    def __getitem__(self, index):
        time.sleep(LATENCY_SECONDS)
        return super().__getitem__(index)

    def check(self, batch):
        Rows.check(self.at_hand, batch)

    @functools.cached_property
    def at_hand(self):
        """The same samples with no wait."""
        return Rows(self.length)


class AsyncStorage(SlowStorage):
    """Waits on the event loop."""

    async def __getitem__(self, index):
        await asyncio.sleep(LATENCY_SECONDS)
        return Rows.__getitem__(self, index)
