"""Turns a chain of `Transpose`, `Normalize` and `ToTensor` into a table and a layout.

Both are read off what Paddle's own steps make of a test card, a small image with every level in
every channel. So none of their arithmetic is repeated here. A chain whose result no table can give
runs as it is.
"""

import pickle
from typing import Any, NamedTuple

import numpy as np
import paddle
from numpy.typing import NDArray
from paddle.vision.transforms import Normalize, ToTensor

from feedline import empty_sample, fields
from feedline import image as kernels

from .. import _paddle, _tensors
from . import _sources
from ._picture import Picture
from ._sources import Kind

# The card's sides tell its axes apart in the result, and no list of means is likely to fit them.
_CARD_HEIGHT, _CARD_WIDTH = 17, 19
_CHW = 2, 0, 1
_MOST_RECIPES = 1024


class Recipe(NamedTuple):
    """What one chain does to one kind of image."""

    planes: kernels.Tones  # writes the result one channel after another
    pixels: kernels.Tones  # the same, with the channels of a pixel side by side
    channels: int
    dtype: np.dtype[Any]
    is_chw: bool  # the order of the axes of Paddle's result
    is_chw_in_memory: bool  # False if that result is only a transposed view
    is_tensor: bool
    mirrors: bool  # `to_rgb` reverses the last axis, whichever that is


# Shared by all chains, because some datasets make a new Compose for each sample.
_recipes: dict[tuple[Any, ...], Recipe | None] = {}


class Tones:
    """The steps at the end of a run that treat all pixels alike. Each call reads their settings."""

    def __init__(self, steps: list[Any], is_last: bool) -> None:
        self._steps, self._is_last = steps, is_last
        self._makes_tensor = any(type(step) is ToTensor for step in steps)

    def apply(self, picture: Picture) -> Any:
        if picture.kind is None:
            picture.decode()
        recipe = self._recipe_for(picture.kind)
        if recipe is None:
            data = picture.image()
            for step in self._steps:
                data = step(data)
            return data
        planes, pixels, channels, dtype, is_chw, is_chw_in_memory, is_tensor, mirrors = recipe
        if mirrors:
            picture.mirror()
        # A later step gets Paddle's layout in memory too, which decides how its sums are rounded.
        planar = is_chw if self._is_last else is_chw_in_memory
        height, width = picture.height, picture.width
        allocate: Any = _lendable if is_tensor else empty_sample if self._is_last else np.empty
        out = allocate((channels, height, width) if planar else (height, width, channels), dtype)
        picture.render(planes if planar else pixels, out)
        if is_tensor:
            return _tensors.to_tensors([out])[0]
        return out if planar == is_chw else out.transpose(_CHW)

    def _recipe_for(self, kind: Kind) -> Recipe | None:
        if kind is None:
            return None
        default_type = None
        if self._makes_tensor:
            if type(_paddle.current_place()) is not paddle.CPUPlace:
                return None
            default_type = paddle.get_default_dtype()
        try:
            # Unlike equality, a pickle tells 1 from 1.0, and can hold arrays.
            key = kind, default_type, pickle.dumps([*map(vars, self._steps)])
        except Exception:
            return None
        try:
            return _recipes[key]
        except KeyError:
            if len(_recipes) >= _MOST_RECIPES:  # the program keeps changing the settings
                return None
        recipe = _recipes[key] = _read_off(self._steps, kind)
        return recipe


def _lendable(shape: tuple[int, ...], dtype: np.dtype[Any]) -> NDArray[Any]:
    """An empty array that can become a Tensor with no copy."""
    previous = fields.PRIVATE_MEMORY.activate()
    try:
        return np.empty(shape, dtype)
    finally:
        fields.PRIVATE_MEMORY.restore(previous)


def _card(kind: Kind) -> NDArray[np.uint8]:
    """Each channel has all 256 levels, in an order of its own, and some of them twice."""
    channels = max(_sources.pixel_shape(kind), default=1)
    places = np.arange(_CARD_HEIGHT * _CARD_WIDTH).reshape(_CARD_HEIGHT, _CARD_WIDTH, 1)
    return (places % (256 + 3 * np.arange(channels))).astype(np.uint8)


def _read_off(steps: list[Any], kind: Kind) -> Recipe | None:
    """Runs the steps on the card. None if they fail or warn, or if no table gives their result."""
    card = _card(kind)
    data = _sources.image_of(kind, card.reshape(*card.shape[:2], *_sources.pixel_shape(kind)))
    try:
        with np.errstate(all="raise", under="ignore"):  # steps that warn must run unfused
            for step in steps:
                data = step(data)
    except Exception:
        return None
    is_tensor = isinstance(data, paddle.Tensor)
    result = data.numpy() if is_tensor else data
    if result.ndim != 3 or result.dtype not in (np.uint8, np.float32, np.float64):
        return None
    is_chw = result.shape[1:] == card.shape[:2]
    values = result.transpose(1, 2, 0) if is_chw else result
    if values.shape[:2] != card.shape[:2] or not 1 <= values.shape[2] <= 4:
        return None
    is_chw_in_memory = is_chw and (is_tensor or result.flags.c_contiguous)
    for mirrors in (False, True):
        if found := _tables(card[:, ::-1] if mirrors else card, values):
            sources, table = found
            guesses = _formulas(steps, len(sources))
            planes = kernels.Tones(sources, table, True, guesses)
            pixels = kernels.Tones(sources, table, False, guesses)
            layout = is_chw, is_chw_in_memory, is_tensor, mirrors
            return Recipe(planes, pixels, len(sources), result.dtype, *layout)
    return None


def _tables(card: NDArray[np.uint8], values: NDArray[Any]) -> tuple[list[int], bytes] | None:
    """The channel of the card that each channel of `values` is a function of, and the functions."""
    sources, tables = [], b""
    for channel in values.transpose(_CHW):
        table = np.empty(256, values.dtype)
        for source, levels in enumerate(card.transpose(_CHW)):
            table[levels] = channel
            if table[levels].tobytes() == channel.tobytes():
                sources.append(source)
                tables += table.tobytes()
                break
        else:
            return None
    return sources, tables


def _formulas(steps: list[Any], channels: int) -> list[Any]:
    """A guess at each channel's scale, mean and deviation. The kernel checks it on the table."""
    formulas = np.tile([1.0, 0.0, 1.0], (channels, 1))
    try:
        for step in steps:
            if type(step) is ToTensor:
                formulas[:, 0] = 1 / 255
            elif type(step) is Normalize:
                formulas[:, 1], formulas[:, 2] = np.ravel(step.mean), np.ravel(step.std)
    except (TypeError, ValueError):
        return []
    return list(formulas.tolist())
