"""What a fork would have shared survives the pickling of a job, or is refused."""

import functools
import multiprocessing
import random
import sys
import types

import numpy as np
import pytest
from PIL import Image, ImageFile

from feedline.base import LoaderError
from feedline.model import Job, pickling, shipping
from feedline.model.options import Options


class NoFramework:
    reducers = {}  # noqa: RUF012

    def enter_process(self):
        pass


@pytest.fixture(autouse=True)
def _leaves_no_shipped_classes(monkeypatch):
    monkeypatch.setattr(pickling, "shipped_classes", {})


def ship(dataset, remote=None, **options):
    options = Options(num_workers=1, start_method="spawn", **options)
    return shipping.ship(Job(dataset, NoFramework(), options), remote).data


def shipped(dataset, remote=None, **options):
    return shipping.receive(ship(dataset, remote, **options), []).dataset


def test_the_global_generators_arrive_as_the_workers_own():
    frozen = pytest.importorskip("scipy.stats").randint(0, 10**9)
    draws = [random.random, functools.partial(random.randint, 0, 10**9), np.random.rand, frozen.rvs]

    def drawn(functions):
        random.seed(1)
        np.random.seed(1)
        return [draw() for draw in functions]

    assert drawn(shipped(draws)) == drawn(draws)


def test_torchs_global_generator_arrives_as_the_workers_own_and_in_its_state():
    torch = pytest.importorskip("torch")
    torch.manual_seed(5)
    data, expected = ship([torch.default_generator]), torch.rand(3).tolist()
    assert shipping.receive(data, []).dataset[0] is torch.default_generator
    assert torch.rand(3).tolist() == expected


def test_a_module_that_no_import_finds_travels_past_an_old_style_finder(monkeypatch, tmp_path):
    module = types.ModuleType("loaded_by_path")
    module.__file__ = str(tmp_path / "loaded_by_path.py")
    exec("def answer(): return 42", vars(module))
    monkeypatch.setitem(sys.modules, module.__name__, module)
    with monkeypatch.context() as program:
        old_finder = types.SimpleNamespace(find_module=lambda *_: None)
        program.setattr(sys, "meta_path", [*sys.meta_path, old_finder])
        data = ship([module.answer])
    assert shipping.receive(data, []).dataset[0]() == 42


def test_an_open_text_file_is_refused(monkeypatch):
    monkeypatch.setattr(sys, "stderr", sys.__stderr__)
    assert shipped([sys.stderr]) == [sys.stderr]
    with open(__file__) as file, pytest.raises(LoaderError, match=r"dataset\[0\].*an open file"):
        ship([file])


def test_mapped_arrays_stay_in_their_file(tmp_path):
    table = np.memmap(tmp_path / "old name", np.int32, "w+", offset=5000, shape=(4, 3000))
    reading = np.memmap(tmp_path / "old name", np.int32, "r", offset=5000, shape=(4, 3000))
    (tmp_path / "old name").rename(tmp_path / "new name")
    whole, column, read = shipped([table, np.asarray(table)[::-1, 2000], reading[1:]])
    table[:, 2000] = range(4)
    whole[3, 1] = 9
    whole.flush()
    assert column.tolist() == [3, 2, 1, 0] and table[3, 1] == read[2, 1] == 9
    assert (type(whole), whole.offset, type(column)) == (np.memmap, 5000, np.ndarray)
    assert not read.flags.writeable and whole.base is column.base


def test_mapped_arrays_that_cannot_be_shared_are_refused_if_writable(tmp_path):
    table = np.memmap(tmp_path / "table", np.int32, "w+", shape=4)
    table[:] = 7
    reading, private = (np.memmap(tmp_path / "table", np.int32, mode) for mode in "rc")
    private[0] = 1
    with pytest.raises(LoaderError, match=r"dataset\[0\] .*mapping of .*table.*mode='r'"):
        ship([table], remote={})
    copies = [*shipped([reading], remote={}), *shipped([private])]
    (tmp_path / "table").unlink()
    (tmp_path / "table").write_bytes(bytes(16))
    copies += shipped([reading])
    for nameless in (table, np.frombuffer(multiprocessing.RawArray("d", 4))):
        with pytest.raises(LoaderError, match="has no path"):
            ship([nameless])
    table[:] = 0
    assert [each.tolist() for each in copies] == [[7] * 4, [1, 7, 7, 7], [7] * 4]


def test_the_settings_of_numpy_and_pillow_travel(monkeypatch):
    with monkeypatch.context() as program, np.errstate(divide="raise"):
        program.setattr(ImageFile, "LOAD_TRUNCATED_IMAGES", True)
        program.setattr(Image, "MAX_IMAGE_PIXELS", None)
        data = ship([])
    monkeypatch.setattr(ImageFile, "LOAD_TRUNCATED_IMAGES", False)
    monkeypatch.setattr(Image, "MAX_IMAGE_PIXELS", 1)
    with np.errstate(divide="ignore"):
        shipping.receive(data, [])
        assert np.geterr()["divide"] == "raise"
    assert ImageFile.LOAD_TRUNCATED_IMAGES and Image.MAX_IMAGE_PIXELS is None


def test_torchs_shared_memory_is_refused_for_persistent_workers():
    torch = pytest.importorskip("torch")
    epoch = torch.tensor(3).share_memory_()
    assert shipped([epoch]) == shipped([epoch.clone()], persistent_workers=True) == [3]
    with pytest.raises(LoaderError, match=r"dataset\[0\].*torch's shared memory"):
        ship([epoch], persistent_workers=True)
