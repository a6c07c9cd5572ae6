"""ImageNet's two recipes on a folder of JPEGs, each written the way that its library advises."""

import math
import random

import numpy as np
from PIL import Image

from contenders import Spdl

SIDE, SHORTER_SIDE = 224, 256
MEAN, STD = [123.675, 116.28, 103.53], [58.395, 57.12, 57.375]
SCALE = 1 / np.array(STD, np.float32).reshape(3, 1, 1)
SHIFT = np.array(MEAN, np.float32).reshape(3, 1, 1) * -SCALE


class Photographs:
    """The folder and its recipe. As a dataset, it makes the Pillow calls that torchvision makes."""

    def __init__(self, folder, training):
        self.folder, self.training = folder, training
        self.files = sorted(map(str, folder.glob("*/*.jpg")))

    def __len__(self):
        return len(self.files)

    def __getitem__(self, index):
        image = Image.open(self.files[index]).convert("RGB")
        if self.training:
            left, top, width, height = random_box(*image.size)
            image = image.crop((left, top, left + width, top + height))
            image = image.resize((SIDE, SIDE), Image.BILINEAR)
            if random.random() < 0.5:
                image = image.transpose(Image.FLIP_LEFT_RIGHT)
        else:
            width, height, left, top = central_box(*image.size)
            image = image.resize((width, height), Image.BILINEAR)
            image = image.crop((left, top, left + SIDE, top + SIDE))
        return normalised(np.asarray(image)), index

    def through(self, vision):
        """The dataset as `paddle.vision`, or a module with its names, has it."""
        steps = vision.transforms
        geometry = (
            [steps.RandomResizedCrop(SIDE), steps.RandomHorizontalFlip()]
            if self.training
            else [steps.Resize(SHORTER_SIDE), steps.CenterCrop(SIDE)]
        )
        recipe = steps.Compose([*geometry, steps.Transpose(), steps.Normalize(MEAN, STD)])
        return vision.datasets.DatasetFolder(str(self.folder), transform=recipe)

    def check(self, batch):
        """Every loader must give the same kind of batch, and unless it draws, like pixels."""
        images, labels = (np.asarray(column) for column in batch)
        assert images.dtype == np.float32 and images.shape[1:] == (3, SIDE, SIDE)
        assert -2.2 < images.min() < -1 and 1 < images.max() < 2.7
        if not self.training:
            # Means of blocks, because libraries round the crop's position differently.
            error = (images[-1] - self[int(labels[-1])][0]) / SCALE
            levels = np.abs(error.reshape(3, 7, 32, 7, 32).mean((2, 4))).mean()
            assert levels < 4, f"the pixels differ by {levels:.1f} levels of 255"


def normalised(pixels):
    planes = np.ascontiguousarray(pixels.transpose(2, 0, 1), np.float32)
    planes *= SCALE
    planes += SHIFT
    return planes


def random_box(width, height):
    """Left, top, width and height of 8% to 100% of the area, at an aspect of 3:4 to 4:3."""
    for _ in range(10):
        area, aspect = random.uniform(0.08, 1) * width * height, (4 / 3) ** random.uniform(-1, 1)
        across, down = round(math.sqrt(area * aspect)), round(math.sqrt(area / aspect))
        if across <= width and down <= height:
            return random.randint(0, width - across), random.randint(0, height - down), across, down
    return 0, 0, width, height


def central_box(width, height):
    """The resized width and height, and the left and top of the crop from them."""
    resized = [SHORTER_SIDE * side // min(width, height) for side in (width, height)]
    return *resized, *(round((side - SIDE) / 2) for side in resized)


class TorchPhotographs:
    """The calls of torchvision's v2 transforms on uint8 tensors, which it advises for speed."""

    def __init__(self, photographs):
        self.files, self.training = photographs.files, photographs.training

    def __len__(self):
        return len(self.files)

    def __getitem__(self, index):
        import torch

        def resize(pixels, *size):
            return torch.nn.functional.interpolate(pixels, size, mode="bilinear", antialias=True)

        image = Image.open(self.files[index])
        pixels = torch.from_numpy(np.array(image))[None].permute(0, 3, 1, 2)
        if self.training:
            left, top, width, height = random_box(*image.size)
            pixels = resize(pixels[..., top : top + height, left : left + width], SIDE, SIDE)
        else:
            width, height, left, top = central_box(*image.size)
            pixels = resize(pixels, height, width)[..., top : top + SIDE, left : left + SIDE]
        planes = pixels[0].contiguous()
        if self.training and random.random() < 0.5:
            planes = planes.flip(-1)
        return planes.float().mul_(torch.from_numpy(SCALE)).add_(torch.from_numpy(SHIFT)), index


class FfmpegPhotographs:
    """SPDL's own decoding, with FFmpeg's filters for the geometry."""

    def __init__(self, photographs):
        self.files, self.training = photographs.files, photographs.training

    def __len__(self):
        return len(self.files)

    def __getitem__(self, index):
        import spdl.io

        packets = spdl.io.demux_image(self.files[index])
        size = packets.codec.width, packets.codec.height
        if self.training:
            left, top, width, height = random_box(*size)
            filters = f"crop={width}:{height}:{left}:{top},scale={SIDE}:{SIDE}:flags=bilinear"
            filters += ",format=rgb24" + ",hflip" * (random.random() < 0.5)
        else:
            width, height, left, top = central_box(*size)
            filters = f"scale={width}:{height}:flags=bilinear,format=rgb24"
            filters += f",crop={SIDE}:{SIDE}:{left}:{top}"
        frames = spdl.io.decode_packets(packets, filter_desc=filters)
        return normalised(spdl.io.to_numpy(spdl.io.convert_frames(frames))), index


def spdl(photographs, workload, workers):
    return Spdl(FfmpegPhotographs(photographs), workload, workers)


class Dali:
    """DALI on the CPU. It is asked for exactly an epoch's batches, so it rests between epochs."""

    QUEUE_DEPTH = 2

    def __init__(self, photographs, workload, workers):
        from nvidia.dali import fn, pipeline_def, types

        @pipeline_def(
            batch_size=workload.batch_size,
            num_threads=workers,
            device_id=None,
            prefetch_queue_depth=self.QUEUE_DEPTH,
        )
        def recipe():
            files, labels = fn.readers.file(
                file_root=str(photographs.folder), shuffle_after_epoch=workload.shuffle
            )
            bilinear = {"interp_type": types.INTERP_LINEAR, "antialias": True}
            if photographs.training:
                images = fn.decoders.image_random_crop(
                    files, random_area=[0.08, 1], random_aspect_ratio=[3 / 4, 4 / 3]
                )
                images = fn.resize(images, size=[SIDE, SIDE], **bilinear)
            else:
                images = fn.resize_crop_mirror(
                    fn.decoders.image(files),
                    resize_shorter=SHORTER_SIDE,
                    crop=[SIDE, SIDE],
                    **bilinear,
                )
            mirror = fn.random.coin_flip() if photographs.training else 0
            return fn.crop_mirror_normalize(
                images, crop=[SIDE, SIDE], mean=MEAN, std=STD, mirror=mirror, output_layout="CHW"
            ), labels

        self.pipeline, self.batches = recipe(), len(photographs) // workload.batch_size
        self.pipeline.build()
        self.started = False

    def __iter__(self):
        # The very first call fills the whole queue, and each later one asks for one batch.
        for _ in range(self.QUEUE_DEPTH if self.started else 1):
            self.pipeline.schedule_run()
        self.started = True
        for number in range(self.batches):
            images, labels = self.pipeline.share_outputs()
            try:
                yield np.asarray(images.as_tensor()), labels.as_array().ravel()
            finally:
                self.pipeline.release_outputs()
            if number + self.QUEUE_DEPTH < self.batches:
                self.pipeline.schedule_run()
