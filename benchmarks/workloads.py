"""The datasets that every contender loads. Each sample has its index, for the consumer to check."""

import importlib.util
import io
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from PIL import Image

# Ready samples come from a pool that is larger than the processor's cache.
POOL_BYTES = 80 << 20


def pool(shape, dtype, most=4096):
    count = min(most, POOL_BYTES // (int(np.prod(shape)) * np.dtype(dtype).itemsize))
    rng = np.random.default_rng(0)
    return [rng.integers(0, 256, shape, np.uint8).astype(dtype) for _ in range(count)]


class Pooled:
    def __init__(self, length):
        self.length = length
        self.pool = self.make_pool()
        self.count = len(self.pool)

    def __len__(self):
        return self.length


class FloatImages(Pooled):
    def make_pool(self):
        return pool((3, 224, 224), np.float32)

    def __getitem__(self, index):
        return {"image": self.pool[index % self.count], "label": index}


class ByteImages(Pooled):
    def make_pool(self):
        return pool((224, 224, 3), np.uint8)

    def __getitem__(self, index):
        return self.pool[index % self.count], index


class Tokens(Pooled):
    def make_pool(self):
        return pool((128,), np.int64)

    def __getitem__(self, index):
        ids, mask = self.pool[index % self.count], self.pool[index % 7]
        return {"ids": ids, "mask": mask, "label": index, "text": f"document {index}"}


class Rows(Pooled):
    def make_pool(self):
        return pool((32,), np.float32)

    def __getitem__(self, index):
        return self.pool[index % self.count], index


class Detection(Pooled):
    def make_pool(self):
        sizes = np.random.default_rng(0).integers(384, 513, (32, 2))
        return [pool((3, *size), np.float32, most=1)[0] for size in sizes]

    def __getitem__(self, index):
        boxes = np.full((1 + index % 20, 4), index, np.float32)
        return {"image": self.pool[index % self.count], "boxes": boxes, "label": index}


def pad_images(samples):
    images = np.zeros((len(samples), 3, 512, 512), np.float32)
    for padded, sample in zip(images, samples, strict=True):
        _, height, width = sample["image"].shape
        padded[:, :height, :width] = sample["image"]
    return {
        "image": images,
        "boxes": [sample["boxes"] for sample in samples],
        "label": np.array([sample["label"] for sample in samples]),
    }


class Jpegs(Pooled):
    """The two 640 x 427 photographs that scikit-learn ships."""

    MEAN = np.array([123.7, 116.3, 103.5], np.float32).reshape(3, 1, 1)
    SCALE = 1 / np.array([58.4, 57.1, 57.4], np.float32).reshape(3, 1, 1)

    def make_pool(self):
        folder = Path(importlib.util.find_spec("sklearn").origin).parent / "datasets" / "images"
        return [file.read_bytes() for file in sorted(folder.glob("*.jpg"))]

    def __getitem__(self, index):
        image = Image.open(io.BytesIO(self.pool[index % self.count]))
        pixels = np.asarray(image.resize((224, 224), Image.Resampling.BILINEAR))
        planes = np.ascontiguousarray(pixels.transpose(2, 0, 1), np.float32)
        return (planes - self.MEAN) * self.SCALE, index


class NumberLists(Pooled):
    def make_pool(self):
        return [row.tolist() for row in pool((64,), np.int64)]

    __getitem__ = Rows.__getitem__


class WideRecords(Pooled):
    def make_pool(self):
        rows = pool((199, 4), np.float32, most=256)
        return [{f"field {i}": value for i, value in enumerate(row)} for row in rows]

    def __getitem__(self, index):
        return {**self.pool[index % self.count], "label": index}


class ReadyBatches(Pooled):
    def make_pool(self):
        return pool((32, 128), np.int64, most=256)

    def __getitem__(self, index):
        return self.pool[index % self.count], np.array([index])


class VaryingBatches(Pooled):
    def make_pool(self):
        return pool((3, 512, 512), np.float32)

    def __getitem__(self, index):
        height = 64 + index // 16 * 97 % 448  # the same within a batch of 16
        return self.pool[index % self.count][:, :height], index


def tensor_samples(length):
    import paddle

    class TensorSamples(Rows):
        def make_pool(self):
            return [paddle.to_tensor(row) for row in super().make_pool()]

    return TensorSamples(length)


def tensor_dataset(length):
    import paddle

    return paddle.io.TensorDataset([paddle.rand([length, 32]), paddle.arange(length)])


def stream(length):
    import paddle

    rows = Rows(length)

    class Stream(paddle.io.IterableDataset):
        def __iter__(self):
            info = paddle.io.get_worker_info()
            start, step = (info.id, info.num_workers) if info else (0, 1)
            return map(rows.__getitem__, range(start, length, step))

    return Stream()


@dataclass(frozen=True)
class Workload:
    title: str
    make: Callable
    length: int
    batch_size: int | None
    target: float | None  # our rate over the best peer's
    collate_fn: Callable | None = None


AGAINST_PEERS = {
    "float-images": Workload("float32 images, batch 128", FloatImages, 8192, 128, 2),
    "byte-images": Workload("uint8 images, batch 64", ByteImages, 32768, 64, 3),
    "tokens": Workload("Token dicts, batch 32", Tokens, 131072, 32, 5),
    "rows": Workload("32 floats, batch 256", Rows, 1048576, 256, 3),
    "detection": Workload("Padded detection, batch 8", Detection, 2048, 8, 2, pad_images),
    "jpeg": Workload("JPEG decode, batch 128", Jpegs, 2048, 128, None),
}

AGAINST_STOCK = {
    "number-lists": Workload("Lists of 64 Python ints, batch 64", NumberLists, 16384, 64, 2),
    "tensor-samples": Workload("Tensor samples, batch 64", tensor_samples, 65536, 64, 2),
    "tensor-dataset": Workload("TensorDataset, batch 64", tensor_dataset, 65536, 64, 2),
    "iterable": Workload("IterableDataset, batch 64", stream, 131072, 64, 2),
    "unbatched": Workload("batch_size=None", ReadyBatches, 8192, None, 2),
    "single": Workload("Batch size 1", Rows, 8192, 1, 2),
    "wide": Workload("200 fields, batch 32", WideRecords, 4096, 32, 2),
    "varying": Workload("Images of varying height, batch 16", VaryingBatches, 2048, 16, 2),
}

WORKLOADS = AGAINST_PEERS | AGAINST_STOCK
