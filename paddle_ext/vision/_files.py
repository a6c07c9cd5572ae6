"""Reads the folder datasets' files: from the image cache, in part, or with Paddle's loader."""

import contextlib
import io
import os
import sys
from types import BuiltinFunctionType
from typing import Any

import numpy as np
from numpy.typing import NDArray
from paddle.vision import get_image_backend
from paddle.vision.datasets import folder as stock
from PIL import Image, ImageFile

from feedline import image as kernels
from feedline import image_cache, reports

from .._libraries import is_original
from . import _agreement
from ._picture import Picture
from ._sources import Part, Source, within_pillows_limit

_DEFAULT_LOADER = stock.default_loader
_LOADERS = {"pil": stock.pil_loader, "cv2": stock.cv2_loader}


def backend_of(loader: Any) -> str | None:
    """Either "pil" or "cv2" for one of Paddle's own loaders with nothing patched, and else None."""
    if loader is _DEFAULT_LOADER:
        loader = stock.cv2_loader if get_image_backend() == "cv2" else stock.pil_loader
    if getattr(loader, "__globals__", None) is not vars(stock):
        return None
    if loader is _LOADERS["pil"]:
        return "pil" if is_original(Image.open) and is_original(Image.Image.convert) else None
    opencv = sys.modules.get("cv2")
    is_native = opencv is None or isinstance(opencv.imread, BuiltinFunctionType)
    return "cv2" if loader is _LOADERS["cv2"] and is_native else None


class File(Source):
    """The pixels that Paddle's loader gives for a file, decoded once it is known which are needed.

    That loader reads any file that is not a sound JPEG of a usual kind, so it alone decides what
    such a file gives, or raises.
    """

    __slots__ = "_backend", "_jpeg", "_named_jpeg", "_path"

    def __init__(self, path: Any, backend: str) -> None:
        self._path, self._backend = path, backend
        self.kind, self.is_movable = "RGB" if backend == "pil" else (3,), True
        self.pixels = None

    def load(self) -> Any:
        try:
            return _LOADERS[self._backend](self._path)
        except Exception as error:
            note = reports.undecodable(self._path)
            vars(error)["__notes__"] = [*getattr(error, "__notes__", ()), note]
            if sys.version_info < (3, 11):  # notes are not printed there
                raise error from OSError(note)
            raise

    def picture(self, only_pixels: bool) -> Any:
        """A Picture of the file if it is a usual JPEG or is cached, and else the loaded image.

        `only_pixels` says that no step will see the image's `info`, which the cache does not keep.
        Files of other formats can then come from the cache too.
        """
        path = self._path
        named_jpeg = type(path) is str and path.lower().endswith((".jpg", ".jpeg"))
        if not (named_jpeg or (only_pixels and type(path) is str)):
            return self.load()
        how = f"folder {self._backend} {ImageFile.LOAD_TRUNCATED_IMAGES}"
        self._named_jpeg = named_jpeg
        cached = image_cache.pixels(path, how, self._decode_whole)
        if cached is not None:
            # A file that has just been decoded has been held against Pillow's limit already.
            is_checked = self.pixels is not None or self._backend == "cv2"
            self.pixels, (self.height, self.width) = cached, cached.shape[:2]
            if is_checked or within_pillows_limit(self.width, self.height):
                return Picture(self)
        elif jpeg := self._open_jpeg():
            self._jpeg = jpeg
            self.width, self.height = jpeg.size
            return Picture(self)
        return self.load()

    def _decode_whole(self) -> NDArray[np.uint8]:
        jpeg = self._open_jpeg()
        part = jpeg and jpeg.decode(0, 0, *jpeg.size)
        self.pixels = pixels = part[0] if part else np.asarray(self.load())
        return pixels

    def read(self, geometry: kernels.Geometry) -> Part:
        if self.pixels is not None:
            return self.pixels, 0, 0
        return self._jpeg.decode(*geometry.needed()) or (np.asarray(self.load()), 0, 0)

    def info(self) -> dict[Any, Any]:
        with Image.open(self._path) as image:
            return (image if image.format in ("JPEG", "MPO") else image.convert("RGB")).info

    def _open_jpeg(self) -> kernels.Jpeg | None:
        library = _agreement.jpeg_library(self._backend) if self._named_jpeg else None
        jpeg = None if library is None else library.open(os.fsencode(self._path))
        if jpeg is None or not within_pillows_limit(*jpeg.size):
            return None
        if self._backend == "cv2":
            if jpeg.may_be_rotated:  # OpenCV obeys EXIF's orientation, and Pillow does not
                return None
        elif jpeg.has_metadata and not _pillow_accepts(jpeg.header()):
            return None
        return jpeg if jpeg.start() else None


def _pillow_accepts(header: bytes) -> bool:
    """Pillow parses metadata that libjpeg passes over, and refuses a file if some is malformed."""
    with contextlib.suppress(Exception):
        return Image.open(io.BytesIO(header)).format in ("JPEG", "MPO")
    return False
