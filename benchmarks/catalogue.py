"""Every workload with its contenders, and the parts that `make bench PART=...` chooses from."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial

import image_folder_loaders as folder
import real_workloads as real
import workloads as ready
from contenders import (
    EVERY_LOADER,
    OURS_AND_STOCK,
    Spdl,
    SpdlBySample,
    ours,
    persistent_pytorch,
    stock,
)

OURS, CACHED, STOCK, REFERENCE = "paddle_ext", "image_cache", "Paddle", "reference"
WORKERS = 2


@dataclass(frozen=True)
class Workload:
    """A dataset, and how each contender is to load it."""

    title: str
    make: Callable  # from the length to the dataset
    length: int
    batch_size: int | None
    contenders: dict = field(default_factory=lambda: OURS_AND_STOCK)
    collate_fn: Callable | None = None
    shuffle: bool = False
    settings: Callable | None = None  # from the dataset to a suite's own arguments for the loader
    indexed: bool = True  # whether a sample's label is its index
    reference: Callable = stock  # the loader whose batches ours must equal
    seconds: float = 1  # about how long each contender is timed for
    first_epochs: int = 1  # in how many new processes our first epoch is timed


WITH_CACHE = OURS_AND_STOCK | {CACHED: partial(ours, image_cache="2GB")}
FOLDER_LOADERS = WITH_CACHE | {
    "PyTorch, Pillow": persistent_pytorch,
    "PyTorch, tensors": lambda photographs, *rest: persistent_pytorch(
        folder.TorchPhotographs(photographs), *rest
    ),
    "SPDL, FFmpeg": folder.spdl,
    "SPDL, Pillow": Spdl,
    "DALI": folder.Dali,
}
AT_ONCE = WORKERS * real.FETCH_CONCURRENCY
CONCURRENT = {
    OURS: partial(ours, fetch_concurrency=real.FETCH_CONCURRENCY),
    "SPDL": lambda dataset, workload, _: SpdlBySample(dataset, workload, AT_ONCE),
}
BY_BATCH = {"SPDL by batch": lambda dataset, workload, _: Spdl(dataset, workload, AT_ONCE)}


def image_folder(title, training):
    make = partial(real.image_folder, training=training)
    return Workload(
        title, make, 1536, 64, FOLDER_LOADERS, shuffle=training, seconds=5, first_epochs=3
    )


def arrow(title, form, length, shuffle=True):
    make = partial(real.arrow_rows, form=form)
    contenders = OURS_AND_STOCK | {"PyTorch": persistent_pytorch}
    return Workload(title, make, length, 64, contenders, shuffle=shuffle, seconds=3)


def storage(title, make, contenders):
    def without_waiting(dataset, *rest):
        return stock(dataset.at_hand, *rest)

    return Workload(title, make, 8192, 32, contenders, reference=without_waiting, seconds=6)


def tensors(title, make):
    """Stock's workers do not survive batches of Tensors, so it runs only with none."""

    def without_workers(dataset, workload, _):
        return stock(dataset, workload, 0)

    return Workload(title, make, 65536, 64, reference=without_workers)


WORKLOADS = {
    "training": image_folder("Training recipe", training=True),
    "evaluation": image_folder("Evaluation recipe", training=False),
    "cifar": Workload("32 x 32 images, batch 128", real.SmallImages, 32768, 128, shuffle=True),
    "paddleseg": Workload(
        "PaddleSeg, 2048 x 1024 PNGs",
        real.segmentation,
        64,
        2,
        WITH_CACHE,
        settings=real.segmentation_settings,
        indexed=False,
        seconds=8,
    ),
    "arrow-numpy": arrow("numpy format, shuffled", "numpy", 32768),
    "arrow-ordered": arrow("numpy format, in order", "numpy", 32768, shuffle=False),
    "arrow-lists": arrow("Default format, shuffled", None, 4096),
    "latency-threads": storage("`def __getitem__`", real.SlowStorage, CONCURRENT | BY_BATCH),
    "latency-async": storage("`async def __getitem__`", real.AsyncStorage, CONCURRENT),
    "float-images": Workload(
        "float32 images, batch 128", ready.FloatImages, 8192, 128, EVERY_LOADER, first_epochs=3
    ),
    "byte-images": Workload("uint8 images, batch 64", ready.ByteImages, 32768, 64, EVERY_LOADER),
    "detection": Workload(
        "Padded detection, batch 8", ready.Detection, 2048, 8, EVERY_LOADER, ready.pad_images
    ),
    "tokens": Workload("Token dicts, batch 32", ready.Tokens, 131072, 32, EVERY_LOADER),
    "rows": Workload("32 floats, batch 256", ready.Rows, 1048576, 256, EVERY_LOADER),
    "number-lists": Workload("Lists of 64 Python ints, batch 64", ready.NumberLists, 16384, 64),
    "tensor-samples": tensors("Tensor samples, batch 64", ready.tensor_samples),
    "tensor-dataset": tensors("TensorDataset, batch 64", ready.tensor_dataset),
    "iterable": Workload("IterableDataset, batch 64", ready.stream, 131072, 64),
    "unbatched": Workload("batch_size=None", ready.ReadyBatches, 8192, None),
    "single": Workload("Batch size 1", ready.Rows, 8192, 1),
    "wide": Workload("200 fields, batch 32", ready.WideRecords, 4096, 32),
    "varying": Workload("Images of varying height, batch 16", ready.VaryingBatches, 2048, 16),
}


def contenders_of(name, workers):
    """Those that can load this workload with so many workers."""
    names = list(WORKLOADS[name].contenders)
    if workers == 0:
        return [each for each in names if each in (OURS, CACHED, STOCK, "PyTorch")]
    return [OURS] if name.startswith("tensor-") else names


# These set-ups are slow to time and gain little or nothing, so only compare.py runs them.
ALSO_RANS = (
    "Paddle, shm cache",
    "PyTorch, persistent",
    "Grain, processes",
    "PyTorch, Pillow",
    "SPDL, Pillow",
)


def cases(*names, workers=(WORKERS,), among=None):
    def wanted(contender):
        return contender in among if among else contender not in ALSO_RANS

    return [
        (name, count, list(filter(wanted, contenders_of(name, count))))
        for name in names
        for count in workers
    ]


ARRAYS, RECORDS = ("float-images", "byte-images", "detection"), ("tokens", "rows")
KINDS = ("number-lists", "tensor-samples", "tensor-dataset", "iterable", "unbatched", "single")

# Each part fills the block of its name in docs/performance.md.
PARTS = {
    "images": cases("training", "evaluation"),
    "small": cases("cifar", workers=(WORKERS, 0)),
    "seg": cases("paddleseg"),
    "arrow": cases("arrow-numpy", "arrow-lists"),
    "latency": cases("latency-threads", "latency-async"),
    "arrays": cases(*ARRAYS),
    "records": cases(*RECORDS),
    "no-workers": cases(*ARRAYS, *RECORDS, workers=(0,)),
    "kinds": cases(*KINDS, "wide", "varying", workers=(WORKERS, 0)),
    "scaling": cases("tokens", workers=(1, 2, 4, 8, 16), among=(OURS, "PyTorch")),
    "scenarios": [],  # test_scenarios.py has these
}
