"""Loads a folder of JPEGs with ImageNet's training recipe, through stock Paddle and through ours.

The files are cut from scikit-learn's two photographs, by danielbuechele and vultilion (CC BY 2.0).
"""

import random
import tempfile
import time
from pathlib import Path

import numpy as np
import paddle
from PIL import Image
from sklearn.datasets import load_sample_images
from xxhash import xxh3_64_digest

import paddle_ext.io
import paddle_ext.vision

FILES = 768


def write_photographs(root):
    photographs = [Image.fromarray(pixels) for pixels in load_sample_images().images]
    for number in range(FILES):
        kind, left, top = number % 2, random.randrange(140), random.randrange(52)
        (root / str(kind)).mkdir(exist_ok=True)
        cutting = photographs[kind].crop((left, top, left + 500, top + 375))
        cutting.save(root / str(kind) / f"{number}.jpg", quality=92)


def make_loader(package, root, **options):
    """`package` is `paddle` or `paddle_ext`. Nothing else differs."""
    transforms = package.vision.transforms
    recipe = transforms.Compose(
        [
            transforms.RandomResizedCrop(224),
            transforms.RandomHorizontalFlip(),
            transforms.Transpose(),
            transforms.Normalize([123.675, 116.28, 103.53], [58.395, 57.12, 57.375]),
        ]
    )
    dataset = package.vision.datasets.DatasetFolder(str(root), transform=recipe)
    return package.io.DataLoader(dataset, batch_size=32, shuffle=True, num_workers=2, **options)


def fingerprints(loader):
    """A hash of every bit of each batch of an epoch, from a fixed seed."""
    np.random.seed(0)
    return [xxh3_64_digest(tensor.numpy()) for batch in loader for tensor in batch]


def rate(loader):
    started = time.perf_counter()
    return sum(len(labels) for _, labels in loader) / (time.perf_counter() - started)


def main():
    with tempfile.TemporaryDirectory() as directory:
        root = Path(directory)
        write_photographs(root)
        loaders = {
            "paddle": make_loader(paddle, root),
            "paddle_ext": make_loader(paddle_ext, root),
            "paddle_ext, image_cache": make_loader(paddle_ext, root, image_cache="1GB"),
        }
        print(f"\n{FILES} JPEGs of 500 x 375: random crop, flip and normalise, with 2 workers")
        rates, results = [], []
        for name, loader in loaders.items():
            if "image_cache" in name:
                rate(loader)  # fills the cache, so that the batches compared come from it
            results.append(fingerprints(loader))
            rates.append(rate(loader))
            print(f"  {name:23}  {rates[-1]:6,.0f} images/s  {rates[-1] / rates[0]:4.1f}x")
    if any(result != results[0] for result in results):
        raise SystemExit("The batches differ.")
    print(f"All {len(loader)} batches of an epoch are equal, bit for bit.")


if __name__ == "__main__":
    main()
