"""An image whose crops, flips, pads and resizes have been noted, but not yet computed."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray
from paddle.vision.transforms import functional
from PIL import Image

from feedline import image as kernels

from . import _agreement, _sources
from ._sources import Kind, Source

_BORDERS = kernels.Border.__members__
# Writes RGB pixels as Pillow keeps them, with a fourth byte of 255.
_RGBX = kernels.Tones([0, 1, 2, 0], bytes(range(256)) * 3 + b"\xff" * 256, False, [])


class Picture:
    """An image on its way through a fused run. Its methods only note what is to be done to it.

    Each leads to the pixels that Paddle's function of that name would give. Where the kernels
    cannot promise that, as with odd arguments and those that Paddle refuses, the method computes
    the image so far and calls that function.
    """

    __slots__ = "_geometry", "_image", "_keeps_info", "_source", "height", "kind", "width"

    _geometry: kernels.Geometry | None  # None if all steps are left to Paddle
    _image: Any  # the image as Paddle would have it now, if it exists

    def __init__(self, source: Source, image: Any = None) -> None:
        self._source, self._image, self._keeps_info = source, image, True
        self.kind, self.width, self.height = source.kind, source.width, source.height
        self._geometry = kernels.Geometry(self.width, self.height) if source.is_movable else None

    @staticmethod
    def of(image: Any) -> Picture | None:
        source = _sources.in_memory(image)
        return None if source is None else Picture(source, image)

    @property
    def is_pillow(self) -> bool:
        return type(self.kind) is str

    def image(self) -> Any:
        """A Pillow image or an array. It shares no memory with a file's cached pixels."""
        if self._image is not None:
            return self._image
        kind, size = self.kind, (self.width, self.height)
        shape = (4,) if kind == "RGB" else _sources.pixel_shape(kind)
        pixels = np.empty((self.height, self.width, *shape), np.uint8)
        self.render(_RGBX if kind == "RGB" else None, pixels)
        if not isinstance(kind, str):
            return pixels
        image = Image.new(kind, size, None)
        image.frombytes(pixels.data, "raw", _sources.PACKING[kind])
        if self._keeps_info:
            image.info = self._source.info()
        return image

    def render(self, tones: kernels.Tones | None, out: NDArray[Any]) -> None:
        geometry = self._geometry or kernels.Geometry(self.width, self.height)
        pixels, left, top = self._source.read(geometry)
        geometry.render(pixels, left, top, tones, out)

    def _leave_to(self, function: Callable[..., Any], *args: Any, image: Any = None) -> None:
        """Calls Paddle's function on the image so far, and starts again from its result."""
        self._restart(function(self.image() if image is None else image, *args))

    def _restart(self, image: Any) -> None:
        Picture.__init__(self, _sources.in_memory(image) or _sources.Foreign(image), image)

    def decode(self) -> None:
        """Lets the kernels read an image that `Image.open` has only opened."""
        if _sources.is_undecoded(image := self._image):
            image.load()
            self._restart(image)

    def mirror(self) -> None:
        if self._geometry is None:
            return self._leave_to(functional.hflip)
        self._image = None
        return self._geometry.mirror()

    def flip(self) -> None:
        if self._geometry is None:
            return self._leave_to(functional.vflip)
        self._image = None
        return self._geometry.flip()

    def crop(self, top: Any, left: Any, height: Any, width: Any) -> None:
        if not (
            self._geometry
            and type(top) is type(left) is type(height) is type(width) is int
            and 0 <= left < left + width <= self.width
            and 0 <= top < top + height <= self.height
            and _sources.within_pillows_limit(width, height)
        ):
            return self._leave_to(functional.crop, top, left, height, width)
        self._image, self.width, self.height = None, width, height
        return self._geometry.crop(left, top, width, height)

    def centre_crop(self, size: Any) -> None:
        if not _are_counts(size, 2):
            return self._leave_to(functional.center_crop, size)
        height, width = size
        top, left = round((self.height - height) / 2), round((self.width - width) / 2)
        return self.crop(top, left, height, width)

    def pad(self, padding: Any, fill: Any, mode: Any) -> None:
        if type(padding) is int:
            left = top = right = bottom = padding
        elif _are_counts(padding, 2) or _are_counts(padding, 4):
            left, top, right, bottom = (*padding, *padding)[:4]
        else:
            return self._leave_to(functional.pad, padding, fill, mode)
        try:
            border, colour, keeps_info = _border(self.kind, fill, mode)
            if self._geometry is None:
                raise ValueError
            self._geometry.pad(left, top, right, bottom, border, colour)
        except Exception:
            pass  # Paddle's function is called below, so that its error is not chained to this one
        else:
            self._image, self._keeps_info = None, self._keeps_info and keeps_info
            self.width += left + right
            self.height += top + bottom
            return None
        return self._leave_to(functional.pad, padding, fill, mode)

    def resize(self, size: Any, interpolation: Any) -> None:
        width, height = self._resized(size)
        if type(size) is int and size == min(self.width, self.height) > 0:
            return None
        if self.kind is None and width > 0 and _agreement.resizer(interpolation):
            self.decode()
            width, height = self._resized(size)
        geometry = self._geometry
        if geometry is None or width < 1 or height < 1:
            return self._leave_to(functional.resize, size, interpolation)
        if not self.is_pillow:  # OpenCV's resize is vectorised already
            return self._leave_to(
                functional.resize, size, interpolation, image=self._view(geometry)
            )
        if (width, height) == (self.width, self.height) and self._image is not None:
            return self._leave_to(functional.resize, size, interpolation)  # which only copies
        resizer = _agreement.resizer(interpolation)
        if not (resizer and resizer.resize(geometry, self.width, self.height, width, height)):
            return self._leave_to(functional.resize, size, interpolation)
        self._image, self.width, self.height = None, width, height
        return None

    def _resized(self, size: Any) -> tuple[int, int]:
        """The width and height that `size` asks for, or zeros if it is not of a usual form."""
        if type(size) is not int:
            return (size[1], size[0]) if _are_counts(size, 2) else (0, 0)
        if size < 1 or self.width < 1 or self.height < 1:
            return 0, 0
        if self.width < self.height:
            return size, int(size * self.height / self.width)
        return int(size * self.width / self.height), size

    def _view(self, geometry: kernels.Geometry) -> NDArray[np.uint8] | None:
        """A view of the source, not to be written to, if it has only been cropped so far."""
        if not geometry.only_crops():
            return None
        left, top, width, height = geometry.needed()
        pixels, from_left, from_top = self._source.read(geometry)
        left, top = left - from_left, top - from_top
        return pixels[top : top + height, left : left + width]


def _are_counts(values: Any, length: int) -> bool:
    return (
        type(values) in (tuple, list)
        and len(values) == length
        and all(type(value) is int for value in values)
    )


@functools.lru_cache(typed=True)
def _border(kind: Kind, fill: Any, mode: str) -> tuple[kernels.Border, int, bool]:
    """The kernels' border and colour, and whether this padding keeps a Pillow image's `info`.

    Libraries and their versions differ in these, so we pad a small image and look.
    """
    blank = _sources.blank(kind, 2, 2)
    if isinstance(kind, str):
        blank.info["comment"] = b"kept"
    padded = functional.pad(blank, 1, fill, mode)
    colour = int.from_bytes(np.asarray(padded)[0, 0].tobytes(), "little")
    return _BORDERS[mode], colour, "comment" in getattr(padded, "info", ())
