import gc
import io
import os
import shutil
import time
import zipfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import cv2
import numpy as np
import pytest
from cv2 import imread
from PIL import Image, ImageFile, PngImagePlugin

from feedline import _cache, image_cache
from paddle_ext.io import DataLoader
from support.data import MODES, Samples

pytestmark = pytest.mark.usefixtures("no_leftovers")
NOISE = np.random.default_rng(0).integers(0, 256, (150, 170, 4), np.uint8)


class Whole:
    """Passes through collation as it is."""

    def __init__(self, value):
        self.value = value


def loader_of(function, count=1, image_cache="64MB", **options):
    samples = Samples(lambda index: Whole(function(index)), count)
    return DataLoader(samples, collate_fn=lambda rows: rows[0], image_cache=image_cache, **options)


def epoch(loader):
    return [each.value for each in loader]


def counts(loader):
    return loader.stats()["image_cache_hits"], loader.stats()["image_cache_misses"]


def plain(array):
    return None if array is None else (array.dtype, array.shape, array.tobytes())


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    """Files of each kind that a decoder treats in its own way."""
    folder = tmp_path_factory.mktemp("images")
    rgba = Image.fromarray(NOISE)
    rgb, exif = rgba.convert("RGB"), Image.Exif()
    exif[0x0112] = 6
    for mode in ("RGB", "RGBA", "L", "LA", "1"):
        rgba.convert(mode).save(folder / f"{mode}.png")
    for mode in ("RGB", "L", "CMYK"):
        rgb.convert(mode).save(folder / f"{mode}.jpg", exif=exif, progressive=mode == "L")
    rgb.convert("P").save(folder / "P.png", transparency=3)
    rgb.quantize(4).save(folder / "bits.png", bits=2, transparency=b"\0\x80\xff")
    Image.fromarray(NOISE.view(np.uint16)[..., 0].copy()).save(folder / "deep.png")
    Image.fromarray(NOISE[..., 0] / np.float32(3)).save(folder / "F.tif", compression="tiff_lzw")
    rgb.save(folder / "turned.tif", compression="tiff_lzw", exif=exif)
    for name in ("frames.png", "frames.gif", "frames.mpo", "frames.webp", "frames.tif"):
        rgb.save(
            folder / name, save_all=True, append_images=[rgb.rotate(9)], compression="packbits"
        )
    for name in ("RGB.bmp", "RGB.webp", "RGB.jp2"):
        rgb.save(folder / name)
    rgba.save(folder / "RGBA.webp", exif=exif)
    png, late = (folder / "RGB.png").read_bytes(), io.BytesIO()
    PngImagePlugin.putchunk(late, b"tEXt", b"note\0after the data")
    PngImagePlugin.putchunk(late, b"eXIf", exif.tobytes()[6:])
    (folder / "late.png").write_bytes(png[:-12] + late.getvalue() + png[-12:])
    (folder / "endless.png").write_bytes(png[:-12])
    (folder / "cut.png").write_bytes(png[:30_000])
    (folder / "cut.jpg").write_bytes((folder / "RGB.jpg").read_bytes()[:9000])
    (folder / "text.png").write_text("no image")
    return folder


@pytest.fixture(params=["fresh", "settled"])
def age(request, monkeypatch):
    """Files are known by their content at first, and by their stamp some seconds later."""
    stamp, settled = _cache.stamp, request.param == "settled"
    monkeypatch.setattr(
        _cache, "stamp", lambda file: (facts := stamp(file)) and (facts[0], settled)
    )


@pytest.mark.parametrize("mode", MODES)
def test_workers_share_images_and_the_loop_is_left_alone(mode, folder):
    def sample(index):
        path = str(folder / ("RGB.png", "L.jpg")[index])
        arrays = imread(path), cv2.imdecode(np.fromfile(path, np.uint8), 0)
        found = [*map(plain, arrays), plain(np.asarray(Image.open(path)))]
        for array in arrays:
            array[:] = 0
        return found

    loader = loader_of(sample, 2, **MODES[mode])
    for _ in range(3):
        assert [[each.value, sample(index)] for index, each in enumerate(loader)] == [
            [sample(index)] * 2 for index in range(2)
        ]
    assert counts(loader) == (12, 6) and cv2.imread is imread
    assert loader.stats()["image_cache_entries"] == 6
    assert loader.stats()["image_cache_bytes"] > 10 * 150 * 170


def test_opencv_gives_what_it_would(folder, age):
    def outcome(call):
        try:
            return plain(call())
        except (cv2.error, TypeError) as error:
            return str(error)

    def sample(_):
        found = []
        for path in [*map(str, sorted(folder.iterdir())), str(folder), "missing", "", "a\0b"]:
            data = np.fromfile(path, np.uint8) if os.path.isfile(path) else np.zeros(0, np.uint8)
            for flags in (-1, 0, 1, np.int64(2), cv2.IMREAD_REDUCED_COLOR_2, 1 | 128):
                found.append(outcome(lambda: cv2.imread(path, flags=flags)))  # noqa: B023
                found.append(outcome(lambda: cv2.imdecode(data, flags)))  # noqa: B023
        path, target = str(folder / "RGB.png"), np.zeros((150, 170, 3), np.uint8)
        odd = [(Path(path),), (path, 1.0), (path, True), (path, target, 1), (None,), ()]
        return found + [outcome(lambda: imread(*each)) for each in odd] + [plain(target)]  # noqa: B023

    loader = loader_of(sample)
    assert epoch(loader) == epoch(loader) == [sample(0)]
    assert counts(loader)[0] > 200


def observe(source, prepare=None):
    """All that a program can see of an image."""
    try:
        image = Image.open(source)
        file = image.fp
        if prepare:
            prepare(image)
        image.load()
        facts = [image.mode, image.size, image.tobytes(), image.convert("RGBA").tobytes()]
        facts += [image.getpalette(), dict(image.info), dict(image.getexif()), image.readonly]
        facts += [type(image), file.closed, image.fp is None, getattr(image, "text", None)]
        image.paste(0, (0, 0, 9, 9))
        if getattr(image, "n_frames", 1) > 1:
            image.seek(1 - image.tell())
            facts += [image.tobytes(), dict(image.info)]
        image.close()
    except (OSError, EOFError) as error:
        return type(error), str(error).partition("<")[0]
    return facts


@pytest.mark.filterwarnings("ignore::ResourceWarning")
def test_pillow_gives_what_it_would(folder, age, monkeypatch, tmp_path):
    paths = sorted(folder.iterdir())
    archive = shutil.make_archive(tmp_path / "all", "zip", folder)

    def sample(index):
        path = paths[index]
        steps = [lambda image: image.draft("L", (40, 40)), lambda image: image.seek(1)]
        with open(path, "rb") as file:
            sources = [observe(each) for each in (path, file, io.BytesIO(path.read_bytes()))]
        with zipfile.ZipFile(archive) as members:
            sources.append(observe(members.open(path.name)))
        return sources + [observe(path, step) for step in steps]

    loader = loader_of(sample, len(paths))
    for truncated in (True, False):
        monkeypatch.setattr(ImageFile, "LOAD_TRUNCATED_IMAGES", truncated)
        expected = [sample(index) for index in range(len(paths))]
        for _ in range(2):
            before = counts(loader)[0]
            for path, found, wanted in zip(paths, epoch(loader), expected, strict=True):
                assert found == wanted, path.name
        assert counts(loader)[0] - before >= 5 * 20


def test_each_compressed_format_is_kept(folder):
    names = ["RGB.png", "RGB.jpg", "RGB.jp2", "RGB.webp", "F.tif", "frames.mpo", "late.png"]
    loader = loader_of(lambda index: Image.open(folder / names[index]).tobytes(), len(names))
    assert epoch(loader) == epoch(loader) and counts(loader) == (len(names), len(names))


def write_grey(path, level):
    """Files of one size, whatever the level."""
    Image.new("L", (8, 8), level).save(path, "png", compress_level=0)


def read_both(path):
    return int(cv2.imread(str(path), 0)[0, 0]), Image.open(path).getpixel((0, 0))


def test_a_file_that_is_rewritten_within_one_tick(tmp_path, monkeypatch):
    monkeypatch.setattr(_cache, "stamp", lambda _: (b"a clock that stands still", False))

    def sample(level):
        write_grey(tmp_path / "a.png", level % 3)
        return read_both(tmp_path / "a.png")

    loader = loader_of(sample, 6)
    assert epoch(loader) == [(0, 0), (1, 1), (2, 2)] * 2 and counts(loader) == (6, 6)


def test_a_file_that_is_rewritten_while_it_is_read(tmp_path, age):
    path = tmp_path / "a.png"

    def decode():
        pixels = np.asarray(Image.open(path))
        write_grey(path, 4)
        os.utime(path, (0, 0))
        return pixels

    def sample(_):
        write_grey(path, 1)
        image = Image.open(path)
        write_grey(path, 2)
        found = [image.getpixel((0, 0)), Image.open(path).getpixel((0, 0))]
        write_grey(path, 3)
        return found + [image_cache.pixels(str(path), "grey", decode)[0, 0] for _ in range(2)]

    loader = loader_of(sample)
    assert epoch(loader) == [[1, 2, 3, 4]]


def test_relative_paths_and_links_mean_the_file_that_they_lead_to(tmp_path, monkeypatch, age):
    for level in (1, 2):
        (tmp_path / str(level)).mkdir()
        write_grey(tmp_path / f"{level}/a.png", level)
    link = tmp_path / "link"
    loader = loader_of(lambda _: read_both("a.png") + read_both(link))
    for level in (1, 2):
        monkeypatch.chdir(tmp_path / str(level))
        link.unlink(missing_ok=True)
        link.symlink_to(f"{level}/a.png")
        assert epoch(loader) == [(level,) * 4]
    assert counts(loader) == (4, 4)


def test_threads_of_the_datasets_own_in_a_worker(folder):
    def sample(_):
        with ThreadPoolExecutor(1) as pool:
            return pool.submit(read_both, folder / "L.png").result()

    loader = loader_of(sample, 2, num_workers=1)
    assert epoch(loader) == [sample(0)] * 2 and counts(loader) == (2, 2)


def test_loaders_of_one_size_share_a_cache_until_the_last_has_gone(folder):
    def sample(_):
        return read_both(folder / "L.png")

    gc.collect()
    loaders = [loader_of(sample, image_cache=size) for size in ("3MB", 3 << 20, "4MB", None)]
    for loader in loaders:
        epoch(loader)
    assert [counts(loader) for loader in loaders] == [(0, 2), (2, 0), (0, 2), (0, 0)]
    del loaders
    epoch(loader := loader_of(sample, image_cache="3MB"))
    assert counts(loader) == (0, 2)


def test_the_folder_datasets_get_views_and_stop_decoding_once_it_is_full(folder):
    path, decoded = str(folder / "RGB.png"), []

    def sample(index):
        view = image_cache.pixels(path, f"way {index}", lambda: decoded.append(0) or imread(path))
        assert view is None or (not view.flags.writeable and np.array_equal(view, expected))
        return view is not None

    expected = imread(path)
    assert sample(0) is False
    loader = loader_of(sample, 400, image_cache=3.5 * expected.nbytes)
    assert all(epoch(loader)[:3]) and len(decoded) < 40
    assert all(epoch(loader)[:3]) and counts(loader) == (3, 797)


@pytest.mark.parametrize("name", ["RGB.jp2", "RGB.jpg"])
def test_a_hit_leaves_the_file_where_decoding_does(name, tmp_path):
    Image.fromarray(np.tile(NOISE[..., :3], (3, 3, 1))).save(tmp_path / name, quality=95)

    def position(_):
        with open(tmp_path / name, "rb") as file:
            return Image.open(file).tobytes(), file.tell()

    loader = loader_of(position, 2)
    assert epoch(loader) == [position(0)] * 2 and counts(loader) == (1, 1)


@pytest.fixture(scope="module", autouse=True)
def read_while_new(tmp_path_factory):
    """The file settles while the other tests run, so that the last one need not wait for it."""
    write_grey(path := tmp_path_factory.mktemp("settling") / "a.png", 1)
    loader = loader_of(lambda _: read_both(path), image_cache="37MB", num_workers=1)
    return path, loader, epoch(loader), _cache.stamp(str(path))[1]


def test_a_file_settles_and_is_then_replaced_with_its_times_kept(read_while_new):
    path, loader, first_epoch, was_settled = read_while_new
    facts = path.stat()
    assert first_epoch == [(1, 1)] and not was_settled
    while not _cache.stamp(str(path))[1]:
        time.sleep(0.1)
    assert epoch(loader) == epoch(loader) == [(1, 1)] and counts(loader) == (4, 2)
    write_grey(path, 2)
    os.utime(path, ns=(facts.st_atime_ns, facts.st_mtime_ns))
    assert epoch(loader) == [(2, 2)]
