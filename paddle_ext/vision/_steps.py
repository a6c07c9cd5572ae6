"""Which of Paddle's steps are fused, and what each does to a Picture.

Crops are drawn by the steps' own methods, so the draws are those of the installed Paddle.
"""

import random
from collections.abc import Callable, Iterable
from typing import Any

from paddle.vision import transforms as stock
from PIL import Image

from ._patches import Functions, steps_call_originals
from ._picture import Picture


class _Sized(Image.Image):
    """Takes an image's place in a call of a step's method that reads only its size."""

    size: Any = None

    def __init__(self, picture: Picture) -> None:
        self.size = picture.width, picture.height


def _resize(step: Any, picture: Picture) -> None:
    picture.resize(step.size, step.interpolation)


def _random_resized_crop(step: Any, picture: Picture) -> None:
    picture.crop(*step._dynamic_get_param(_Sized(picture)))
    picture.resize(step.size, step.interpolation)


def _centre_crop(step: Any, picture: Picture) -> None:
    picture.centre_crop(step.size)


def _pad(step: Any, picture: Picture) -> None:
    picture.pad(step.padding, step.fill, step.padding_mode)


def _random_crop(step: Any, picture: Picture) -> None:
    if step.padding is not None:
        picture.pad(step.padding, step.fill, step.padding_mode)
    if step.pad_if_needed:
        if picture.width < step.size[1]:
            picture.pad((step.size[1] - picture.width, 0), step.fill, step.padding_mode)
        if picture.height < step.size[0]:
            picture.pad((0, step.size[0] - picture.height), step.fill, step.padding_mode)
    picture.crop(*step._get_param(_Sized(picture), step.size))


def _random_mirror(step: Any, picture: Picture) -> None:
    if random.random() < step.prob:
        picture.mirror()


def _random_flip(step: Any, picture: Picture) -> None:
    if random.random() < step.prob:
        picture.flip()


# The steps that move pixels, and how each is noted in a Picture.
MOVES: dict[type, Callable[[Any, Picture], None]] = {
    stock.Resize: _resize,
    stock.RandomResizedCrop: _random_resized_crop,
    stock.CenterCrop: _centre_crop,
    stock.RandomCrop: _random_crop,
    stock.Pad: _pad,
    stock.RandomHorizontalFlip: _random_mirror,
    stock.RandomVerticalFlip: _random_flip,
}
CROPS = stock.RandomResizedCrop, stock.CenterCrop, stock.RandomCrop
RESIZES = stock.Resize, stock.RandomResizedCrop
# The steps that treat every pixel alike, and whether each computes new values.
TONES: dict[type, bool] = {stock.Transpose: False, stock.Normalize: True, stock.ToTensor: True}

_METHODS = {kind: Functions(kind, "__call__ _get_params _apply_image") for kind in (*MOVES, *TONES)}
_ONLY_THE_IMAGE = ("image",), ["image"]


def are_stock(steps: Iterable[Any]) -> bool:
    """Whether all are of the classes above, with no `keys` and no function of the program's."""
    for step in steps:
        methods, own = _METHODS.get(type(step)), getattr(step, "__dict__", ())
        if not (methods and methods.are_original() and step.keys in _ONLY_THE_IMAGE):
            return False
        if "_apply_image" in own or "_get_params" in own:
            return False
    return steps_call_originals()
