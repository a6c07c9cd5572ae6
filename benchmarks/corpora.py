"""The files that the real workloads read. Each set is made once, under build/, and then reused.

The images are cut from photographs that scikit-learn and scikit-image ship:

- china and flower, by danielbuechele and vultilion on Flickr (CC BY 2.0);
- astronaut, by NASA, and rocket, by SpaceX (public domain);
- chelsea, by Stefan van der Walt, and coffee, by Rachel Michetti (CC0);
- motorcycle, from the Middlebury 2014 stereo data sets, by Daniel Scharstein and others.
"""

import functools
import importlib.util
import pickle
import tarfile
import tempfile
from pathlib import Path

import numpy as np
from PIL import Image

ROOT = Path(__file__).parents[1] / "build" / "corpora"
PHOTOGRAPHS = {
    "sklearn": ["datasets/images/china.jpg", "datasets/images/flower.jpg"],
    "skimage": [
        "data/astronaut.png",
        "data/chelsea.png",
        "data/coffee.png",
        "data/motorcycle_left.png",
        "data/rocket.jpg",
    ],
}
JPEG_SIZES = [(500, 375)] * 4 + [(375, 500), (500, 333), (500, 400)]


def package_folder(name):
    return Path(importlib.util.find_spec(name).origin).parent


@functools.cache
def photographs():
    return [
        Image.open(package_folder(package) / file).convert("RGB")
        for package, files in PHOTOGRAPHS.items()
        for file in files
    ]


def cutting(rng, size):
    """A large part of some photograph, at this size, and perhaps mirrored."""
    photograph = photographs()[rng.integers(len(photographs()))]
    zoom = min(photograph.width / size[0], photograph.height / size[1]) * rng.uniform(0.8, 1)
    width, height = size[0] * zoom, size[1] * zoom
    left, top = rng.uniform(0, [photograph.width - width, photograph.height - height])
    image = photograph.resize(size, Image.BICUBIC, (left, top, left + width, top + height))
    return image.transpose(Image.FLIP_LEFT_RIGHT) if rng.random() < 0.5 else image


def corpus(write):
    """Turns `write(folder, count, rng)` into `folder_of(count)`, which is never half written."""

    def folder_of(count):
        folder = ROOT / f"{write.__name__}-{count}"
        if not folder.exists():
            ROOT.mkdir(parents=True, exist_ok=True)
            draft = Path(tempfile.mkdtemp(dir=ROOT))
            write(draft, count, np.random.default_rng(0))
            draft.rename(folder)
        return folder

    return folder_of


@corpus
def jpegs(folder, count, rng):
    """Files like ImageNet's. Each is a class of its own, so that a label is a sample's index."""
    for index in range(count):
        (folder / f"{index:06}").mkdir()
        cutting(rng, JPEG_SIZES[index % len(JPEG_SIZES)]).save(
            folder / f"{index:06}" / "photograph.jpg",
            quality=96,
            subsampling="4:4:4" if index % 3 else "4:2:0",
        )


@corpus
def cifar(folder, count, rng):
    """An archive in the format of CIFAR-10, with each image's index as its label."""
    sheets = np.stack([cutting(rng, (128, 128)) for _ in range(count // 16)])
    rows = sheets.reshape(-1, 4, 32, 4, 32, 3).transpose(0, 1, 3, 5, 2, 4).reshape(count, -1)
    batch = folder / "data_batch_1"
    batch.write_bytes(pickle.dumps({b"data": rows, b"labels": list(range(count))}))
    with tarfile.open(folder / "cifar.tar", "w") as archive:
        archive.add(batch, batch.name)
    batch.unlink()


@corpus
def cityscapes(folder, count, rng):
    """Mosaics of 2048 x 1024 with masks of 19 classes, laid out and named as Cityscapes is."""
    images, masks = (folder / kind / "train" / "city" for kind in ("leftImg8bit", "gtFine"))
    images.mkdir(parents=True)
    masks.mkdir(parents=True)
    for index in range(count):
        image = Image.new("RGB", (2048, 1024))
        for tile in range(6):
            image.paste(cutting(rng, (683, 512)), (tile % 3 * 683, tile // 3 * 512))
        image.save(images / f"{index:06}_leftImg8bit.png", compress_level=4)
        regions = image.convert("L").reduce(64).resize(image.size, Image.BICUBIC)
        mask = regions.point(lambda brightness: brightness * 19 // 256)
        mask.save(masks / f"{index:06}_gtFine_labelTrainIds.png")


@corpus
def token_table(folder, count, rng):
    """An Arrow table of tokenised texts, as `Dataset.map` with a tokeniser leaves it."""
    from datasets import Dataset

    mask = np.arange(128) < rng.integers(16, 129, (count, 1))
    ids = rng.integers(1, 30000, mask.shape) * mask
    Dataset.from_dict(
        {
            "input_ids": list(ids.astype(np.int32)),
            "attention_mask": list(mask.astype(np.int8)),
            "label": np.arange(count),
        }
    ).save_to_disk(folder)


def ffmpeg_path():
    """A library path on which SPDL finds the FFmpeg of PyAV's wheel, whose names are mangled."""
    libraries, links = package_folder("av").with_name("av.libs"), ROOT / "ffmpeg"
    links.mkdir(parents=True, exist_ok=True)
    for library in (*libraries.glob("libav*"), *libraries.glob("libsw*")):
        major = library.name.split(".so.")[1].split(".")[0]
        link = links / f"{library.name.split('-')[0]}.so.{major}"
        link.unlink(missing_ok=True)
        link.symlink_to(library)
    return f"{links}:{libraries}"
