import numpy as np
import pytest
from PIL import Image

from support.scripts import run

READERS = """
from feedline import shared_cache

@shared_cache("1MB")
def double(number):
    return 2 * number

def scaler(scale):
    unpicklable = (each for each in [scale])
    return shared_cache("1MB")(lambda number: unpicklable and scale * number)

triple, quadruple = scaler(3), scaler(4)
double(0)

def read(path):
    from cv2 import imread
    from PIL import Image
    return int(imread(path)[0, 0, 0]) + Image.open(path).getpixel((0, 0))

def all_three(number):
    return double(number) + triple(number) + quadruple(number)
"""
LATE = """
import os
from feedline import shared_cache

@shared_cache("1MB")
def who_computed(number):
    return os.getpid()
"""


@pytest.mark.parametrize("method", ["fork", "forkserver", "spawn"])
def test_functions_find_their_cache_wherever_they_are_defined(method, tmp_path):
    (tmp_path / "readers.py").write_text(READERS)
    (tmp_path / "late.py").write_text(LATE)
    Image.fromarray(np.full((4, 4), 5, np.uint8)).save(tmp_path / "a.png")
    run(f"""
        import multiprocessing
        from feedline import Engine, Job, Options, Sampling
        from support.bare import NoFramework
        os.chdir({str(tmp_path)!r})
        sys.path.insert(0, os.getcwd())
        import readers

        class Box:
            def __init__(self, number):
                self.number = number

        @shared_cache("1MB")
        def boxed(box):
            return Box(-box.number)

        class Rows:
            def __init__(self):
                self.calls = multiprocessing.get_context("spawn").Value("i")
                self.offset = multiprocessing.get_context("spawn").Value("i")
                self.increment = shared_cache("1MB")(lambda number: number + 1)

            @shared_cache("1MB")
            def counted(self, number):
                with self.calls.get_lock():
                    self.calls.value += 1
                return number

            @shared_cache("1MB")
            def shifted(self):
                return self.offset.value

            def __getitem__(self, index):
                import late
                box = boxed(Box(index))
                assert type(box) is Box
                found = readers.all_three(index), box.number, self.counted(index), self.increment(index)
                return np.array([*found, readers.read("a.png"), late.who_computed(index)])

        rows, engine = Rows(), Engine()
        job = Job(rows, NoFramework(), Options(2, start_method={method!r}, image_cache="1MB"))
        epochs = []
        for order in ([[1], [2]], [[2], [1]]):
            epoch = engine.begin(job, Sampling(order))
            epochs.append(sorted(batch.arrays[0][0].tolist() for batch in iter(epoch.next, None)))
        assert epochs[0] == epochs[1]
        assert [row[:5] for row in epochs[0]] == [[9, -1, 1, 2, 10], [18, -2, 2, 3, 10]]
        for function in (readers.double, readers.triple, readers.quadruple, boxed, rows.counted, rows.increment):
            assert function.stats()["hits"] == 2, function
        assert rows.calls.value == 2 and "late" not in sys.modules
        assert [rows.shifted() for rows.offset.value in (1, 2)] == [1, 2]
        stats = engine.summary()
        assert stats["image_cache_hits"] >= 4 and stats["image_cache_entries"] == 2
    """)
