"""Compose gives what stock's gives, and draws the same numbers."""

import copy
import io
import os
import pickle
import random
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import paddle
import pytest
from paddle.vision import transforms as T
from paddle.vision.transforms import functional, functional_pil
from PIL import Image

from feedline import image as kernels
from paddle_ext.vision import _agreement
from paddle_ext.vision.transforms import Compose
from support.images import MEAN, STD, described, encoded, failed, noise, outcome

ROUNDS = int(os.environ.get("VISION_ROUNDS", 1))
FUNCTIONS = ["resize", "crop", "center_crop", "pad", "hflip", "vflip", "normalize", "to_tensor"]
FILTERS = ["bilinear", "bicubic", "nearest", "lanczos"]


@pytest.fixture(params=[True, False], ids=["vector", "portable"])
def both_kernels(request):
    was = kernels.set_vectorised(request.param)
    yield
    kernels.set_vectorised(was)


def assert_same(steps, image, seed=0):
    wanted = outcome(T.Compose(steps), image, seed)
    same = outcome(Compose(steps), image, seed) == wanted
    assert same, (seed, [(type(step).__name__, vars(step)) for step in steps], described(image)[:2])
    return wanted


def any_image(rng):
    height, width = (rng.choice([rng.randint(1, 9), rng.randint(10, 90)]) for _ in "hw")
    seed = rng.randrange(1000)
    rgb, grey = noise(height, width, 3, seed=seed), noise(height, width, seed=seed)
    labelled = Image.fromarray(rgb)
    labelled.info["dpi"] = (72, 72)
    usual = [labelled, labelled, Image.fromarray(grey), Image.fromarray(grey).copy(), rgb]
    unusual = [
        grey,
        grey[..., None],
        rgb[::-1, ::-1, ::-1],
        noise(3, height, width).transpose(1, 2, 0),
        noise(height * 2, width * 2, 4)[::2, 1::2],
        noise(height, width, 4)[..., 1:],
        noise(height, width, 2),
        np.broadcast_to(grey[..., None], rgb.shape),
        rgb.astype(np.float32),
        labelled.convert(rng.choice(["RGBA", "P", "CMYK", "1", "I", "F"])),
        (labelled, 7),
        (rgb,),
    ]
    return rng.choice(usual if rng.random() < 0.7 else unusual)


def any_move(rng):
    def size():
        return rng.choice([rng.randint(1, 40), (rng.randint(1, 70), rng.randint(1, 70)), [9, 8]])

    filter = rng.choice(FILTERS * 3 + ["box", "hamming", "area"])
    padding = rng.choice([0, 3, (2, 5), [1, 0, 4, 2], (12, 0, 0, 30), -1])
    border = {
        "fill": rng.choice([0, 0, 77, 0x102030, (9, 80, 200), [1, 2, 3], "red", 2.5]),
        "padding_mode": rng.choice(["constant", "constant", "edge", "reflect", "symmetric"]),
    }
    return rng.choice(
        [
            T.Resize(size(), filter),
            T.RandomResizedCrop(size(), interpolation=filter),
            T.RandomResizedCrop(size(), (0.9, 1.5), (0.2, 0.4), filter),
            T.CenterCrop(size()),
            T.CenterCrop(rng.randint(1, 12)),
            T.RandomCrop(size(), rng.choice([None, padding]), rng.random() < 0.9, **border),
            T.Pad(padding, **border),
            T.RandomHorizontalFlip(),
            T.RandomVerticalFlip(0.7),
        ]
    )


def any_tones(rng):
    return rng.choice(
        [
            [],
            [T.Transpose()],
            [T.ToTensor()],
            [T.ToTensor("HWC")],
            [T.Transpose(), T.Normalize(MEAN, STD)],
            [T.Transpose(), T.Normalize(MEAN, STD, to_rgb=True)],
            [T.Normalize(MEAN, STD, "HWC", to_rgb=True), T.Transpose()],
            [T.Normalize(127.5, 2, "HWC")],
            [T.Normalize([127.5], [127.5])],
            [T.Normalize(MEAN, STD)],
            [T.Normalize(np.array(MEAN), np.array(STD), "HWC"), T.ToTensor()],
            [T.ToTensor(), T.Normalize([0.485, 0.456, 0.406], [0.229, 0.224, 0.225])],
            [T.ToTensor(), T.Normalize([0.5], [0.5]), T.Transpose((1, 2, 0))],
            [T.ToTensor(), T.Normalize(np.array(MEAN), np.array(STD))],
            [T.Transpose(), T.Normalize(0, 255), T.Normalize(0.5, 0.25)],
            [T.Transpose(), T.Normalize(0, 0)],
            [T.Transpose((2, 1, 0)), T.Normalize(MEAN, STD)],
            [T.Transpose(), T.ToTensor()],
        ]
    )


@pytest.mark.parametrize("round", range(ROUNDS))
def test_any_chain_on_any_image(round, both_kernels):
    failures = 0
    for seed in range(700 * round, 700 * (round + 1)):
        rng = random.Random(seed)
        steps = [any_move(rng) for _ in range(rng.randint(0, 4))] + any_tones(rng)
        if rng.random() < 0.15:
            other = rng.choice([T.BrightnessTransform(0.4), T.Grayscale(), any_move(rng)])
            steps.insert(rng.randint(0, len(steps)), other)
        failures += failed(assert_same(steps, any_image(rng), seed))
    assert failures < 300


@pytest.mark.parametrize("filter", FILTERS)
def test_any_resize(filter, both_kernels):
    rng = random.Random(filter)
    for seed in range(60 * ROUNDS):
        height, width, *size = (int(2 ** rng.uniform(0, 9)) for _ in range(4))
        pixels = noise(height, width, *rng.choice([(3,), (3,), ()]), seed=seed)
        if seed % 2:  # extremes overflow what mid-tones do not
            pixels = np.where(pixels < 128, 0, 255).astype(np.uint8)
        assert not failed(assert_same([T.Resize(size, filter)], Image.fromarray(pixels)))


def test_a_slender_image_and_one_that_pillow_keeps_in_several_blocks():
    assert_same([T.Resize((500, 2))], Image.fromarray(noise(900, 5, 3)))
    large = Image.fromarray(noise(2100, 2100, 3))
    assert_same([T.RandomCrop(200), T.Resize(90), T.RandomHorizontalFlip(), T.ToTensor()], large)


@pytest.mark.parametrize("filter", FILTERS)
def test_the_usual_recipes_call_none_of_paddles_functions(filter):
    image = Image.fromarray(noise(60, 80, 3))
    moves = [T.RandomResizedCrop(40, interpolation=filter), T.Pad(4), T.RandomCrop(32)]
    moves += [T.CenterCrop(30), T.RandomHorizontalFlip(1), T.RandomVerticalFlip(1)]
    for tones in ([T.Transpose(), T.Normalize(MEAN, STD)], [T.ToTensor(), T.Normalize(0.5, 0.5)]):
        compose = Compose(moves + tones)
        wanted = outcome(compose, image)
        called = set()
        sys.setprofile(lambda frame, *_, note=called.add: note(frame.f_code))
        try:
            assert outcome(compose, image) == wanted and not failed(wanted)
        finally:
            sys.setprofile(None)
        assert Compose.__call__.__code__ in called
        assert not called & {getattr(functional, name).__code__ for name in FUNCTIONS}


def test_a_pillow_that_resizes_differently_is_called(monkeypatch):
    monkeypatch.setitem(functional_pil._pil_interp_from_str, "bilinear", Image.BOX)
    _agreement._resizer.cache_clear()
    try:
        assert_same([T.Resize(20), T.ToTensor()], Image.fromarray(noise(60, 80, 3)))
    finally:
        _agreement._resizer.cache_clear()


def test_changes_after_construction_count():
    image = Image.fromarray(noise(50, 60, 3))
    steps = [T.Resize(30), T.RandomHorizontalFlip(0), T.Transpose(), T.Normalize(list(MEAN), STD)]
    ours, seen = Compose(steps), []
    for change in (
        lambda: None,
        lambda: setattr(steps[0], "size", (20, 24)),
        lambda: setattr(steps[0], "interpolation", "bicubic"),
        lambda: setattr(steps[1], "prob", 1),
        lambda: steps[3].mean.reverse(),
        lambda: setattr(steps[3], "std", np.array(MEAN)),
        lambda: steps[3].std.fill(2),
        lambda: steps.insert(1, T.CenterCrop(10)),
        lambda: steps.__setitem__(1, T.CenterCrop(12)),
        lambda: setattr(steps[2], "_apply_image", functional.vflip),
        lambda: setattr(steps[1], "keys", ("other",)),
        lambda: setattr(ours, "transforms", steps[:2]),
    ):
        change()
        seen.append(outcome(ours, image))
        assert seen[-1] == outcome(T.Compose(ours.transforms), image)
        assert seen[-1] not in seen[:-1] and not failed(seen[-1])


def test_subclasses_and_keys_run_as_they_are():
    class Inverting(T.Resize):
        def _apply_image(self, image):
            return super()._apply_image(image).point(lambda level: 255 - level)

    image, mask = Image.fromarray(noise(50, 60, 3)), Image.fromarray(noise(50, 60))
    both = T.Resize(20, keys=("image", "image"))
    steps = [T.RandomResizedCrop(40), Inverting(30), both, T.Pad(2), T.ToTensor()]
    assert not failed(assert_same(steps, (image, mask, "label")))


@pytest.mark.parametrize("cut", [0, 300])
def test_an_image_that_is_only_opened(cut):
    file = encoded(Image.fromarray(noise(70, 90, 3)))
    file = file[: len(file) - cut]
    for seed in range(80):
        rng = random.Random(seed)
        steps = [any_move(rng) for _ in range(rng.randint(0, 3))] + [T.ToTensor()]
        wanted = outcome(T.Compose(steps), Image.open(io.BytesIO(file)), seed)
        assert outcome(Compose(steps), Image.open(io.BytesIO(file)), seed) == wanted, seed


def test_static_mode_is_left_to_paddle():
    paddle.enable_static()
    try:
        with paddle.static.program_guard(paddle.static.Program()):
            assert_same([T.Resize(8), T.ToTensor()], noise(20, 20, 3))
    finally:
        paddle.disable_static()


def test_a_later_step_gets_stocks_layout_in_memory():
    steps = [T.Resize(40), T.Transpose(), T.Normalize(MEAN, STD), lambda x: (x.strides, x.sum())]
    assert_same(steps, Image.fromarray(noise(50, 60, 3)))


def test_tensors_follow_the_default_type():
    steps, image = [T.ToTensor(), T.Normalize(0.4, 0.3)], noise(9, 9, 3)
    assert_same(steps, image)
    paddle.set_default_dtype("float64")
    try:
        assert_same(steps, image)
    finally:
        paddle.set_default_dtype("float32")


def test_copies_have_steps_of_their_own():
    image, ours = noise(20, 20, 3), Compose([T.CenterCrop(8), T.Normalize(1, 2, "HWC")])
    for twin in (copy.deepcopy(ours), pickle.loads(pickle.dumps(ours))):
        twin.transforms[0].size = 4, 4
        assert twin(image).shape == (4, 4, 3) and ours(image).shape == (8, 8, 3)


def test_threads_share_one():
    steps = [T.Resize(120), T.CenterCrop(100), T.ToTensor(), T.Normalize(MEAN, STD)]
    images = [Image.fromarray(noise(150 + seed, 200, 3, seed=seed)) for seed in range(40)]
    with ThreadPoolExecutor(4) as pool:
        got = list(pool.map(Compose(steps), images))
    assert described(got) == described(list(map(T.Compose(steps), images)))
