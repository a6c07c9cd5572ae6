"""Trains a small convolutional net on scikit-learn's digits, with stock's loader and with ours."""

import time

import numpy as np
import paddle
from sklearn.datasets import load_digits
from tqdm import tqdm

import paddle_ext.io

LOADERS = {"paddle.io": paddle.io.DataLoader, "paddle_ext.io": paddle_ext.io.DataLoader}
EPOCHS = 8


class Digits(paddle.io.Dataset):
    """Enlarged to 16 x 16, shifted at random, and with some noise."""

    def __init__(self):
        digits = load_digits()
        large = np.kron(digits.images / 16, np.ones((2, 2)))
        self.images = np.pad(large, [(0, 0), (1, 1), (1, 1)])
        self.labels = digits.target

    def __len__(self):
        return len(self.labels)

    def __getitem__(self, index):
        top, left = np.random.randint(0, 3, 2)
        image = self.images[index, None, top : top + 16, left : left + 16]
        noise = np.random.normal(0, 0.05, image.shape)
        return (image + noise).astype("float32"), self.labels[index]


def make_loader(name="paddle_ext.io"):
    return LOADERS[name](Digits(), batch_size=32, shuffle=True, num_workers=2)


def train(name):
    """Returns each step's loss, and the seconds spent waiting for data."""
    np.random.seed(0)
    paddle.seed(0)
    net = paddle.nn.Sequential(
        paddle.nn.Conv2D(1, 8, 3, stride=2, padding=1),
        paddle.nn.ReLU(),
        paddle.nn.Conv2D(8, 16, 3, stride=2, padding=1),
        paddle.nn.ReLU(),
        paddle.nn.Flatten(),
        paddle.nn.Linear(256, 10),
    )
    optimizer = paddle.optimizer.Adam(3e-3, parameters=net.parameters())
    loader = make_loader(name)
    losses, waited = [], 0.0
    with tqdm(total=EPOCHS * len(loader), desc=f"{name:13}", unit="step") as bar:
        for _ in range(EPOCHS):
            asked = time.perf_counter()
            for images, labels in loader:
                waited += time.perf_counter() - asked
                loss = paddle.nn.functional.cross_entropy(net(images), labels)
                loss.backward()
                optimizer.step()
                optimizer.clear_grad()
                losses.append(loss.item())
                bar.set_postfix(loss=f"{losses[-1]:.3f}", refresh=False)
                bar.update()
                asked = time.perf_counter()
    return losses, waited


def imagenet_sized_rate(name):
    """Samples a second over a whole epoch, after one to warm up."""
    images = np.random.rand(64, 3, 224, 224).astype("float32")
    dataset = [(images[index % 64], index) for index in range(2048)]
    loader = LOADERS[name](dataset, batch_size=128, num_workers=2)
    for _ in range(2):
        started = time.perf_counter()
        count = sum(len(labels) for _, labels in loader)
    return count / (time.perf_counter() - started)


def main():
    results = {name: train(name) for name in LOADERS}
    (stock_losses, _), (losses, _) = results.values()
    if losses != stock_losses:
        raise SystemExit("The losses differ.")
    print(f"\nThe losses are equal at all {len(losses)} steps: {losses[0]:.3f} -> {losses[-1]:.3f}")
    for name, (_, waited) in results.items():
        print(f"  {name:13}  waited {waited:.2f} s for data")

    print("\nBatches of 128 x 3 x 224 x 224 float32, 2 workers:")
    for name in LOADERS:
        print(f"  {name:13}  {imagenet_sized_rate(name):7,.0f} samples/s")


if __name__ == "__main__":
    main()
