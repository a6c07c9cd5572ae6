"""Datasets that are held in memory. Each sample has its index, for the consumer to check."""

import numpy as np

# Ready samples come from a pool that is larger than the processor's cache.
POOL_BYTES = 80 << 20


def pool(shape, dtype, most=4096):
    count = min(most, POOL_BYTES // (int(np.prod(shape)) * np.dtype(dtype).itemsize))
    rng = np.random.default_rng(0)
    return [rng.integers(0, 256, shape, np.uint8).astype(dtype) for _ in range(count)]


class Pooled:
    """Serves any number of samples from a pool of ready ones."""

    def __init__(self, length):
        self.length = length
        self.pool = self.make_pool()
        self.count = len(self.pool)

    def __len__(self):
        return self.length

    def check(self, batch):
        """The first field of the batch's last sample must be the dataset's, apart from padding."""
        payload, labels = payload_and_labels(batch)
        expected = np.asarray(payload_and_labels(self[int(labels[-1])])[0])
        assert np.array_equal(np.asarray(payload[-1])[tuple(map(slice, expected.shape))], expected)


def payload_and_labels(batch):
    return (next(iter(batch.values())), batch["label"]) if isinstance(batch, dict) else batch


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

    paddle.seed(0)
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
