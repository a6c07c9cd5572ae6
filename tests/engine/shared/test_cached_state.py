"""A cached call gives what the plain call gives, wherever the state that it reads may lie."""

import asyncio
import functools
import io
import os
from types import ModuleType, SimpleNamespace

import numpy as np
import paddle
import pytest
from PIL import Image

from paddle_ext.io import DataLoader, shared_cache
from support.data import Samples, values

pytestmark = pytest.mark.usefixtures("no_leftovers")
cached = shared_cache("1MB")


def follows(function, change):
    """It sees each change, and still hits between them."""
    for size in (1, 2, 3):
        change(size)
        assert [function(), function()] == [size, size]
    assert function.stats()["hits"] == 3


class Forgetful:
    def __init__(self, size):
        self.size = size

    def __getstate__(self):
        return {}


def test_state_that_a_pickle_drops_counts():
    class Owner:
        read = cached(lambda self: self.part.size)
        formatted = cached(lambda self: int("{self.part.size}".format(**locals())))

    owner = Owner()
    for method in (owner.read, owner.formatted):
        follows(method, lambda size: setattr(owner, "part", Forgetful(size)))
    assert [*map(cached(lambda part: part.size), map(Forgetful, (1, 2)))] == [1, 2]
    make = cached(lambda: Forgetful(1))
    assert make().size == make().size == 1


def test_settings_on_classes_and_modules_count():
    class Settings:
        pass

    class Owner:
        get = classmethod(lambda cls: cls.size)
        by_type = cached(lambda self: type(self).size)
        by_helper = cached(lambda self: self.get())
        on_class = cached(classmethod(lambda cls: cls.size))

    for method in (Owner().by_type, Owner().by_helper, Owner.on_class):
        follows(method, functools.partial(setattr, Owner, "size"))
    module, owner = ModuleType("settings"), Owner()
    for owner.cfg, holder in [(Settings, Settings), (Settings(), Settings), (module, module)]:
        Owner.read = cached(lambda self: self.cfg.size)
        follows(owner.read, functools.partial(setattr, holder, "size"))


def test_captured_values_and_callable_objects_count():
    class Owner:
        def __call__(self, scale=1):
            return self.size * scale

    owner = Owner()
    forms = [owner, functools.partial(owner.__call__, scale=1), functools.partial(owner, 1)]
    forms += [functools.partial(Owner.__call__, owner), lambda: owner.size, lambda o=owner: o.size]
    for form in forms:
        follows(cached(form), functools.partial(setattr, owner, "size"))
    read = cached(lambda: number)
    for number in (1, 2):
        assert read() == number


def test_what_newer_interpreters_compile_or_store_in_another_way():
    class Owner:
        count = 0
        by_dict = cached(lambda self: self.settings["size"])

        @cached
        def in_generator(self):
            self.count += 1
            return sum(self.size for _ in "x")

        @cached
        def in_class(self):
            class Inner:
                size = self.size

            return Inner.size

    owner, config = Owner(), Forgetful(0)
    for method in (owner.in_generator, owner.in_class):
        follows(method, functools.partial(setattr, owner, "size"))
    owner.settings = vars(config)
    follows(owner.by_dict, functools.partial(setattr, config, "size"))


def test_options_beside_large_data_count():
    class Owner:
        option = cached(lambda self: self.tokenizer.limits["size"])
        weight = cached(lambda self: int(self.layer.weight.numpy().sum()))

    owner = Owner()
    owner.tokenizer = SimpleNamespace(words=dict.fromkeys(range(5000)), limits={})
    owner.layer = paddle.nn.Linear(1, 1)
    follows(owner.option, lambda size: owner.tokenizer.limits.update(size=size))
    follows(owner.weight, lambda size: owner.layer.weight.set_value(np.full((1, 1), size, "f")))


def test_what_a_method_has_assigned_counts():
    class Owner:
        tokenizer = None

        @cached
        def lazy(self):
            self.tokenizer = self.tokenizer or SimpleNamespace(size=8)
            return self.tokenizer.size

        @cached
        def sticky(self, size=None):
            self.size = size or self.size
            return self.size

    owner = Owner()
    assert owner.lazy() == 8
    follows(owner.lazy, functools.partial(setattr, owner.tokenizer, "size"))
    assert [owner.sticky(size) for size in (1, None, 2, None) * 2] == [1, 1, 2, 2] * 2


def test_counters_and_files_do_not_stop_hits():
    total, calls, captured = 0, [], (each for each in ())

    class Rows(Samples):
        count, pid, kinds = 0, None, {"read": 0}

        @cached
        def __getitem__(self, index):
            nonlocal total
            total += 1
            calls.append(abs(index))
            self.count += 1
            self.kinds["read"] += 1
            if self.pid != os.getpid():
                self.pid, self.source = os.getpid(), (each for each in ())
            return self.source and captured and index

    loader = DataLoader(Rows(None, 6), num_workers=2)
    assert values(loader) == values(loader) == list(range(6))
    assert Rows.__getitem__.stats()["hits"] == 6


def test_calls_that_change_what_they_read_are_made_and_logged_once(caplog):
    class Owner:
        note = cached(lambda self, key: self.notes.setdefault(key, len(self.notes)))

    owner, file = Owner(), io.BytesIO(b"ab")
    owner.notes = {}
    assert [*map(owner.note, range(20))] == list(range(20)) and not owner.note.stats()["entries"]
    read = cached(lambda file: file.read(1))
    for _ in range(2):
        assert [file.seek(0), read(file), read(file)] == [0, b"a", b"b"]
    first, second = caplog.messages
    assert "change notes" in first and "change an argument" in second


def test_images_keep_their_palette_and_their_file(caplog):
    def tinted(alpha):
        return Image.new("RGBA", (2, 2), (10, 20, 30, alpha)).quantize(4)

    def alpha_of(image):
        return image.convert("RGBA").getpixel((0, 0))[3]

    make, measure = cached(tinted), cached(alpha_of)
    for alpha in (40, 200) * 2:
        assert alpha_of(make(alpha)) == measure(tinted(alpha)) == alpha
    frames = [Image.new("L", (2, 2), level) for level in (1, 200)]
    frames[0].save(file := io.BytesIO(), "GIF", save_all=True, append_images=frames[1:])
    opened = cached(lambda data: Image.open(io.BytesIO(data)))
    converted = cached(lambda data: Image.open(io.BytesIO(data)).convert("RGB"))
    for _ in range(2):
        (image := opened(file.getvalue())).seek(1)
        assert image.convert("L").getpixel((0, 0)) == 200
        assert converted(file.getvalue()).getpixel((0, 0)) == (1, 1, 1)
    assert [each.stats()["hits"] for each in (make, measure, opened, converted)] == [2, 2, 0, 1]
    assert ["Image.open()" in line for line in caplog.messages] == [True]


def test_sentinels_and_gradient_flags_are_told_apart():
    missing = object()
    assert [*map(cached(lambda value: value is missing), (missing, object()))] == [True, False]
    assert cached(lambda: missing)() is missing
    flag = cached(lambda tensor: tensor.stop_gradient)
    for stop in (True, False):
        assert flag(paddle.to_tensor([1.0], stop_gradient=stop)) is stop


def test_an_async_connection_that_is_opened_on_first_use_does_not_stop_hits():
    class Remote:
        connection = None

        def __len__(self):
            return 12

        @shared_cache("1MB")
        async def __getitem__(self, index):
            loop = asyncio.get_running_loop()
            if self.connection is None:
                self.connection = asyncio.StreamReader(), loop.create_future()
            # It arrives between two calls, as a server's keep-alive does.
            loop.call_soon(loop.call_soon, self.connection[0].feed_data, b"ping")
            await asyncio.sleep(0)
            return index

    loader = DataLoader(Remote(), batch_size=2, num_workers=2)
    assert values(loader) == values(loader) == list(range(12))
    assert Remote.__getitem__.stats()["hits"] == 12


def test_an_attribute_that_cannot_be_compared_is_named(caplog):
    class Owner:
        read = cached(lambda self: len(self.items))

    owner = Owner()
    owner.items = []
    owner.items.append(owner.items)
    assert [owner.read(), owner.read()] == [1, 1]
    assert caplog.text.count("calls that read self.items, which cannot be compared") == 1
