"""Where a Picture's pixels come from: an array, or a Pillow image."""

import functools
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from feedline import image as kernels

# A Pillow image's mode, or the shape of one pixel of an array. None if no kernel can read it.
Kind: TypeAlias = str | tuple[int, ...] | None
# Some of an image's pixels, and the left and top of their place in it.
Part: TypeAlias = tuple[NDArray[np.uint8], int, int]

# How Pillow keeps each mode that the kernels read. RGB has a fourth byte.
PACKING = {"RGB": "RGBX", "L": "L"}
_UINT8 = np.dtype(np.uint8)
# Copying a larger image out of Pillow can cost more than Pillow's own crop or resize.
_MOST_PIXELS_TO_COPY = 1 << 19
_MOST_PIXELS_TO_COPY_WHOLE = 1 << 14  # of a larger one, only the part that is needed is copied


class Source:
    """The pixels of a whole image, none of which anything here changes."""

    __slots__ = "height", "is_movable", "kind", "pixels", "width"

    kind: Kind
    width: int
    height: int
    is_movable: bool  # whether its crops, flips, pads and resizes may be fused
    pixels: Any

    def read(self, geometry: kernels.Geometry) -> Part:
        """At least the pixels that `geometry` needs."""
        return self.pixels, 0, 0

    def info(self) -> dict[Any, Any]:
        """What Pillow passes on to an image that is made from this one."""
        return {}


class Foreign(Source):
    """An image that only Paddle's functions can read."""

    def __init__(self, image: Any) -> None:
        self.kind, self.is_movable = None, False
        self.width, self.height = image.shape[1::-1] if hasattr(image, "shape") else image.size


class Array(Source):
    """An array of uint8, with any strides."""

    __slots__ = ()

    def __init__(self, pixels: NDArray[np.uint8]) -> None:
        shape = pixels.shape
        self.pixels, self.height, self.width, self.kind = pixels, shape[0], shape[1], shape[2:]
        # It needs several channels: Paddle's functions add and drop a grey array's last axis.
        self.is_movable = self.kind > (1,)


class _Pillow(Source):
    """An RGB or grey image, which is read in place if Pillow allows it."""

    __slots__ = ("_image",)

    def __init__(self, image: Image.Image) -> None:
        self._image, self.kind = image, image.mode
        self.width, self.height = width, height = image.size
        self.pixels = _in_place(image) if _can_read_in_place() else None
        self.is_movable = self.pixels is not None or width * height <= _MOST_PIXELS_TO_COPY

    def read(self, geometry: kernels.Geometry) -> Part:
        if self.pixels is not None:
            return self.pixels, 0, 0
        if (area := self.width * self.height) > _MOST_PIXELS_TO_COPY_WHOLE:
            left, top, width, height = geometry.needed()
            if 2 * width * height < area:
                return _copied(self._image.crop((left, top, left + width, top + height))), left, top
        return _copied(self._image), 0, 0

    def info(self) -> dict[Any, Any]:
        return self._image.info.copy()


def in_memory(image: Any) -> Source | None:
    """None unless the kernels can read this image, or may once it has been decoded."""
    if type(image) is np.ndarray:
        fits = image.ndim == 2 or (image.ndim == 3 and image.shape[2] <= 4)
        return Array(image) if fits and image.dtype is _UINT8 and image.size else None
    if not isinstance(image, Image.Image):
        return None
    if type(image) is not Image.Image:
        if is_undecoded(image):
            return Foreign(image)
        image.load()
    # Padding keeps the transparent colour in some versions of Pillow, and drops it in others.
    if image.mode in PACKING and all(image.size) and "transparency" not in image.info:
        return _Pillow(image)
    return None


def is_undecoded(image: Any) -> bool:
    """Whether `Image.open` has only read its header.

    We decode it no sooner than Paddle's steps would, so a bad file fails after the same draws.
    """
    return bool(getattr(image, "tile", None))


def pixel_shape(kind: Kind) -> tuple[int, ...]:
    return kind if isinstance(kind, tuple) else (3,) if kind == "RGB" else ()


def image_of(kind: Kind, pixels: NDArray[np.uint8]) -> Any:
    return Image.fromarray(pixels) if isinstance(kind, str) else pixels


def blank(kind: Kind, width: int, height: int) -> Any:
    return image_of(kind, np.zeros((height, width, *pixel_shape(kind)), np.uint8))


def within_pillows_limit(width: int, height: int) -> bool:
    """Pillow warns of, or refuses, an image or a crop that is larger."""
    return Image.MAX_IMAGE_PIXELS is None or width * height <= Image.MAX_IMAGE_PIXELS


def _copied(image: Image.Image) -> NDArray[np.uint8]:
    pixels = np.frombuffer(image.tobytes("raw", PACKING[image.mode]), np.uint8)
    return pixels.reshape(image.height, image.width, -1)[..., :3]


def _in_place(image: Any) -> NDArray[np.uint8] | None:
    if image.readonly:  # its memory is not Pillow's, and some versions crash on exporting that
        return None
    try:
        exported = image.im.__arrow_c_array__()
    except (AttributeError, ValueError):  # before Pillow 11.2, or if it is in several blocks
        return None
    width, height = image.size
    return kernels.view_arrow(exported, width, height, len(image.mode))


@functools.cache
def _can_read_in_place() -> bool:
    """Not if the export's layout is another, as it is when Pillow is set to align its rows."""
    images = [Image.frombytes(mode, (5, 3), bytes(range(45))) for mode in ("RGB", "L")]
    return all(np.array_equal(_in_place(each), _copied(each)) for each in images)  # type: ignore[arg-type]
