"""Checks the kernels against the installed Pillow and OpenCV, once in a process.

Each check takes a millisecond or two. Where one fails, the library does that work itself.
"""

import functools
import hashlib
import io
import math
import sys
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from paddle.vision.transforms import functional
from PIL import Image

from feedline import image as kernels

_FILTERS = kernels.Filter.__members__
# Pillow resizes in two passes and rounds between them, so their order shows in the result. Versions
# differ in that order, and each rule here is that of some versions. Given how many pixels the width
# and the height lose, it says whether the pass down the columns comes first.
_ORDERS: list[Callable[[int, int], bool]] = [
    lambda narrower, lower: lower > max(2 * narrower, 0),
    lambda narrower, lower: False,
]
# Some versions have yet another order for an image that is this many times as high as wide.
_SLENDER = 100
# The check resizes 24 x 30 to these. They lie on both sides of each bound of the first order.
_SIZES = (19, 20), (19, 19), (24, 9), (9, 30), (31, 29), (25, 31), (50, 41), (5, 4), (17, 3)


def noise(*shape: int) -> NDArray[np.uint8]:
    """Pixels that look random, but are always the same and use up no random numbers."""
    return np.frombuffer(hashlib.shake_128().digest(math.prod(shape)), np.uint8).reshape(shape)


class Resizer(NamedTuple):
    """A filter of the kernels, with a rule for the order of its two passes."""

    filter: kernels.Filter
    is_down_first: Callable[[int, int], bool]

    def resize(
        self, geometry: kernels.Geometry, width: int, height: int, to_width: int, to_height: int
    ) -> bool:
        """False if this resize must be left to Pillow."""
        if height > _SLENDER * width or max(to_width, to_height) > 1 << 24:
            return False
        down_first = self.is_down_first(width - to_width, height - to_height)
        geometry.resize(to_width, to_height, self.filter, down_first)
        return True

    def agrees(self, interpolation: str, pixels: NDArray[np.uint8]) -> bool:
        image = Image.fromarray(pixels)
        for width, height in _SIZES:
            wanted = np.asarray(functional.resize(image, (height, width), interpolation))
            geometry, got = kernels.Geometry(*image.size), np.empty_like(wanted)
            self.resize(geometry, *image.size, width, height)
            geometry.render(pixels, 0, 0, None, got)
            if got.tobytes() != wanted.tobytes():
                return False
        return True


def resizer(interpolation: Any) -> Resizer | None:
    """The one that gives the installed Pillow's pixels for this interpolation, if any does."""
    return _resizer(interpolation) if type(interpolation) is str else None


@functools.cache
def _resizer(interpolation: str) -> Resizer | None:
    for order in _ORDERS if interpolation in _FILTERS else ():
        way = Resizer(_FILTERS[interpolation], order)
        if way.agrees(interpolation, noise(30, 24, 3)) and way.agrees(interpolation, noise(30, 24)):
            return way
    return None


def _decoded_by_pillow(file: bytes) -> NDArray[np.uint8]:
    return np.asarray(Image.open(io.BytesIO(file)).convert("RGB"))


def _decoded_by_opencv(file: bytes) -> Any:
    import cv2

    return cv2.imdecode(np.frombuffer(file, np.uint8), cv2.IMREAD_COLOR)[..., ::-1]  # type: ignore[index]


@functools.cache
def jpeg_library(backend: str) -> kernels.Libjpeg | None:
    """Pillow's own libjpeg-turbo, if a crop through it has the pixels that `backend` decodes."""
    library = kernels.Libjpeg.linked_with(str(sys.modules["PIL._imaging"].__file__))
    if library is None:
        return None
    decoded = _decoded_by_opencv if backend == "cv2" else _decoded_by_pillow
    try:
        agrees = all(_crop_agrees(library, file, decoded(file)) for file in _sample_files())
    except Exception:  # such as a missing OpenCV, which Paddle's loader will report
        return None
    return library if agrees else None


def _sample_files() -> list[bytes]:
    image, files = Image.fromarray(noise(40, 40, 3)), []
    for subsampling in ("4:4:4", "4:2:2", "4:2:0"):
        file = io.BytesIO()
        image.save(file, "JPEG", subsampling=subsampling)
        files.append(file.getvalue())
    return files


def _crop_agrees(library: kernels.Libjpeg, file: bytes, whole: NDArray[np.uint8]) -> bool:
    jpeg = library.parse(file)
    part = jpeg and jpeg.start() and jpeg.decode(19, 17, 13, 15)
    if not part:
        return False
    pixels, left, top = part
    return np.array_equal(pixels[17 - top :, 19 - left : 32 - left], whole[17:32, 19:32])
