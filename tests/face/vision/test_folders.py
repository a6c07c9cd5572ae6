"""The folder datasets give what stock's give, for sound, odd and damaged files."""

import functools
import os
import random
import traceback

import cv2
import numpy as np
import paddle.vision as stock
import pytest
from paddle.vision import transforms as T
from PIL import Image, ImageFile, ImageOps

import paddle_ext.vision as ours
from paddle_ext.io import DataLoader
from paddle_ext.vision import _files
from support.images import MEAN, STD, described, encoded, failed, noise, outcome

ROUNDS = int(os.environ.get("VISION_ROUNDS", 1))
TRAINING = [
    T.RandomResizedCrop(24, (0.002, 1)),
    T.RandomHorizontalFlip(),
    T.Transpose(),
    T.Normalize(MEAN, STD),
]
RECIPES = [
    TRAINING,
    [T.Resize(30), T.CenterCrop(24), T.ToTensor()],
    [T.RandomCrop(5, pad_if_needed=True)],
    [T.CenterCrop(70), T.Transpose()],
    [T.Resize(20), T.BrightnessTransform(0.3), T.ToTensor()],
    [T.BrightnessTransform(0.3), T.Resize(20)],
    [],
]


@pytest.fixture(params=["pil", "cv2"])
def backend(request):
    stock.set_image_backend(request.param)
    yield request.param
    stock.set_image_backend("pil")


def photo(width=83, height=61):
    return Image.fromarray(noise(height, width, 3, seed=width))


def exif(orientation):
    tags = Image.Exif()
    tags[0x0112] = orientation
    return tags.tobytes()


def with_segment(file, marker, body):
    return file[:2] + bytes([0xFF, marker]) + (len(body) + 2).to_bytes(2, "big") + body + file[2:]


def odd_files():
    plain = encoded(photo())
    return {
        "grey.jpg": encoded(photo().convert("L")),
        "cmyk.jpg": encoded(photo().convert("CMYK")),
        "rgb.jpg": encoded(photo(), keep_rgb=True),
        "progressive.jpg": encoded(photo(), progressive=True),
        "restarts.jpg": encoded(photo(), restart_marker_blocks=3),
        "rotated.jpg": encoded(photo(), exif=exif(6)),
        "profile.JPEG": encoded(photo(), icc_profile=b"profile", comment=b"hello"),
        "stereo.jpg": encoded(photo(), "MPO", save_all=True, append_images=[photo(40)]),
        "tiny.jpg": encoded(photo(1, 1)),
        "narrow.jpg": encoded(photo(3, 40)),
        "trailer.jpg": plain + b"more\xff\x01",
        "png.jpg": encoded(photo(), "PNG"),
        "jpeg.png": plain,
        "alpha.png": encoded(Image.fromarray(noise(40, 50, 4)), "PNG"),
        "palette.png": encoded(photo().convert("P"), "PNG"),
        "transparent.png": encoded(photo(), "PNG", transparency=(1, 2, 3)),
        "deep.png": encoded(Image.fromarray(noise(40, 50).astype(np.uint16) * 200), "PNG"),
        "bitmap.bmp": encoded(photo(), "BMP"),
        "empty.jpg": b"",
        "text.jpg": b"<html>",
        "cut.jpg": plain[:-300],
        "cut_progressive.jpg": encoded(photo(), progressive=True)[:-300],
        "no_end.jpg": plain[:-2],
        "early_end.jpg": plain[:-900] + b"\xff\xd9",
        "late_marker.jpg": plain[:-40] + b"\xff\xc0" + plain[-38:],
        "short_jfif.jpg": with_segment(plain, 0xE0, b"JFIF\0"),
        "short_profile.jpg": with_segment(plain, 0xE2, b"ICC_PROFILE\0"),
    }


def folder_of(root, files):
    (root / "class").mkdir()
    for name, content in files.items():
        (root / "class" / name).write_bytes(content)
    return str(root)


def compare(root, steps, seeds=(0,), kind="DatasetFolder"):
    """Returns how many samples raised."""
    wanted = getattr(stock.datasets, kind)(root, transform=T.Compose(steps))
    got = getattr(ours.datasets, kind)(root, transform=ours.transforms.Compose(steps))
    failures = 0
    for index, sample in enumerate(wanted.samples):
        for seed in seeds:
            expected = outcome(wanted.__getitem__, index, seed + 1000 * index)
            same = outcome(got.__getitem__, index, seed + 1000 * index) == expected
            assert same, (sample, seed, steps)
            failures += failed(expected)
    return failures


@pytest.mark.parametrize("tolerant", [False, True])
def test_odd_files(tmp_path, backend, tolerant, monkeypatch):
    monkeypatch.setattr(ImageFile, "LOAD_TRUNCATED_IMAGES", tolerant)
    root = folder_of(tmp_path, odd_files())
    for steps in RECIPES:
        assert 2 <= compare(root, steps) <= 8
    compare(root, TRAINING, kind="ImageFolder")


def test_crops_at_any_place_with_any_subsampling(tmp_path, backend):
    rng = random.Random(0)
    files = {
        f"{number}.jpg": encoded(
            photo(rng.randint(1, 100), rng.randint(1, 100)),
            subsampling=number % 3,
            progressive=number % 5 == 0,
            restart_marker_rows=number % 4 == 0,
            quality=rng.choice([30, 90, 100]),
        )
        for number in range(30 * ROUNDS)
    }
    for number in range(10 * ROUNDS):  # Pillow cannot write 4:4:0 or 4:1:1
        sampling = [cv2.IMWRITE_JPEG_SAMPLING_FACTOR, 0x121111 if number % 5 else 0x411111]
        pixels = noise(rng.randint(1, 100), rng.randint(1, 100), 3)
        files[f"rare-{number}.jpg"] = cv2.imencode(".jpg", pixels, sampling)[1].tobytes()
    root = folder_of(tmp_path, files)
    for size in (1, 2, (3, 17), (16, 16)):
        assert not compare(root, [T.RandomCrop(size, pad_if_needed=True), T.Transpose()], range(3))
    assert not compare(root, TRAINING, range(3))


def test_damage_anywhere(tmp_path, backend):
    rng, files = random.Random(0), {}
    for number in range(300 * ROUNDS):
        options = rng.choice([{}, {}, {"progressive": True}, {"restart_marker_blocks": 2}])
        file = bytearray(encoded(photo(48, 48), subsampling=number % 3, **options))
        at = rng.randrange(len(file))
        file[at : at + rng.randint(0, 2)] = rng.choice([b"", b"\xff", rng.randbytes(1)])
        files[f"{number}.jpg"] = file
    failures = compare(folder_of(tmp_path, files), [T.RandomCrop(8), T.Transpose()])
    assert 0 < failures < len(files) / 2


def test_sound_jpegs_do_not_reach_paddles_loader(tmp_path, backend, monkeypatch):
    files = {name: odd_files()[name] for name in ("grey.jpg", "progressive.jpg", "profile.JPEG")}
    dataset = ours.DatasetFolder(folder_of(tmp_path, files), transform=T.Compose(TRAINING))
    monkeypatch.delattr(_files.File, "load")
    assert [dataset[index][0].shape for index in range(3)] == [(3, 24, 24)] * 3


def test_an_error_names_the_file(tmp_path, backend):
    root = folder_of(tmp_path, {"broken.jpg": encoded(photo())[:200]})
    with pytest.raises(Exception) as caught:
        ours.ImageFolder(root, transform=T.Compose(TRAINING))[0]
    assert f"{root}/class/broken.jpg" in "".join(traceback.format_exception(caught.value))


@pytest.mark.parametrize("limit", [83 * 61 - 1, 100])
def test_pillows_limit_on_pixels(tmp_path, limit, monkeypatch):
    monkeypatch.setattr(Image, "MAX_IMAGE_PIXELS", limit)
    assert compare(folder_of(tmp_path, {"a.jpg": encoded(photo())}), TRAINING) == (limit == 100)


def test_a_later_step_sees_the_files_metadata(tmp_path):
    root = folder_of(tmp_path, {"a.jpg": encoded(photo(), exif=exif(6))})
    steps = [T.Resize((20, 30)), ImageOps.exif_transpose]
    assert ours.ImageFolder(root, transform=T.Compose(steps))[0][0].size == (20, 30)


def test_loader_and_transform_are_read_at_each_sample(tmp_path):
    class Doubling(T.Compose):
        def __call__(self, data):
            return super().__call__(data) * 2

    root = folder_of(tmp_path, {"a.jpg": encoded(photo())})
    pair = stock.DatasetFolder(root), ours.DatasetFolder(root)
    for name, value in [
        ("transform", None),
        ("transform", T.ToTensor()),
        ("transform", Doubling(TRAINING)),
        ("transform", ours.Compose(TRAINING)),
        ("loader", stock.datasets.folder.cv2_loader),
        ("loader", lambda path: Image.open(path).rotate(90)),
    ]:
        for dataset in pair:
            setattr(dataset, name, value)
        wanted, got = (outcome(dataset.__getitem__, 0) for dataset in pair)
        assert got == wanted and not failed(got)


@pytest.mark.parametrize("tones", [TRAINING[2:], [T.ToTensor()]], ids=["arrays", "tensors"])
@pytest.mark.parametrize(
    "options",
    [{}, {"num_workers": 2}, {"num_workers": 2, "image_cache": "8MB"}],
    ids=["alone", "workers", "cache"],
)
def test_batches(tmp_path, tones, options):
    root = folder_of(tmp_path, {f"{n}.jpg": encoded(photo(50 + n)) for n in range(12)})

    def epochs(vision, **more):
        dataset = vision.DatasetFolder(root, transform=vision.Compose(TRAINING[:2] + tones))
        loader = DataLoader(dataset, batch_size=4, shuffle=True, seed=1, **more)
        return described([list(loader), list(loader)])

    assert epochs(ours, **options) == epochs(stock)


def test_cached_files_of_every_kind_are_not_spoilt_by_edits(tmp_path, backend):
    def spoiling(image):
        seen = repr(described(image))
        image.fill(0) if backend == "cv2" else image.paste(0, (0, 0, *image.size))
        return seen

    root = folder_of(tmp_path, odd_files())
    for steps in ([T.CenterCrop((61, 83))], [T.Resize(61)], TRAINING[:3]):
        last = spoiling if len(steps) == 1 else lambda array: repr(described(array))

        def epochs(vision, steps=(*steps, last), **more):
            dataset = vision.ImageFolder(root, transform=vision.Compose(steps))
            loader = DataLoader(dataset, seed=1, max_skipped=8, **more)
            return [list(loader), list(loader)], loader.stats()

        got, stats = epochs(ours, num_workers=1, image_cache="16MB")
        assert got == epochs(stock)[0]
        assert stats["image_cache_hits"] >= 17


def test_spawned_workers(tmp_path):
    root = folder_of(tmp_path, {f"{n}.jpg": encoded(photo(50 + n)) for n in range(4)})
    dataset = ours.DatasetFolder(root, transform=ours.Compose(TRAINING))
    here = DataLoader(dataset, batch_size=2, seed=1)
    spawned = DataLoader(dataset, batch_size=2, seed=1, num_workers=1, start_method="spawn")
    assert described(list(spawned)) == described(list(here))


def inverting(function):
    def patched(*args, **kwargs):
        result = function(*args, **kwargs)
        image = result[0] if isinstance(result, tuple) else result
        return ImageOps.invert(image) if isinstance(image, Image.Image) else 255 - image

    return functools.wraps(function)(patched)


@pytest.mark.parametrize(
    ("owner", "name"),
    [
        (T.Resize, "__call__"),
        (T.BaseTransform, "__call__"),
        (T.Compose, "__call__"),
        (T.functional, "resize"),
        (Image.Image, "crop"),
        (Image, "open"),
        (stock.DatasetFolder, "__getitem__"),
    ],
)
def test_a_patch_takes_effect(tmp_path, monkeypatch, owner, name):
    (tmp_path / "class").mkdir()
    photo().save(tmp_path / "class" / "image.jpg")
    steps = [T.Resize(30), T.CenterCrop(24), T.Transpose()]
    theirs, mine = (
        each.DatasetFolder(tmp_path, transform=each.Compose(steps)) for each in (stock, ours)
    )
    before = described(mine[0])
    monkeypatch.setattr(owner, name, inverting(getattr(owner, name)))
    assert described(mine[0]) == described(theirs[0]) != before
