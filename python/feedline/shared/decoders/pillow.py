"""Caches the work of Pillow's decoders, and nothing around it.

Pillow still opens the file, reads its header, palette and trailing chunks, and closes it. Only the
object that turns the compressed data into pixels is replaced. So all that an image has besides its
pixels is as it would be, and a changed mode or size, as from draft(), is part of the key.
"""

import contextlib
import functools
import io
import os
import struct
import sys
import threading
import weakref
from typing import Any

import numpy as np

from feedline.shared.image_cache import Images, Request, current

# These write every pixel, whatever the image held before. Raw data is no slower to read again.
_DECODERS = ("jpeg", "zip", "libtiff", "jpeg2k")
# Their members are cheap to read twice, which a file on a remote store is not.
_ARCHIVES = ("tarfile", "zipfile")
_TIMESTAMP = _POSITION = struct.Struct("=q")

# Pillow prepares an image and then asks for a decoder, without saying for which image.
_prepared = threading.local()
_hooked = weakref.WeakSet[Any]()
_hooking = threading.Lock()


def hook(module: Any) -> None:
    """Takes PIL.ImageFile."""
    with _hooking:
        if not hasattr(module, "ImageFile") or module.ImageFile in _hooked:
            return
        _hooked.add(module.ImageFile)
        prepare, get_decoder = module.ImageFile.load_prepare, module.Image._getdecoder

        @functools.wraps(prepare)
        def load_prepare(image: Any) -> None:
            prepare(image)
            if current():
                _prepared.image = weakref.ref(image)

        @functools.wraps(get_decoder)
        def _getdecoder(mode: str, decoder_name: str, *args: Any, **kwargs: Any) -> Any:
            decoder = get_decoder(mode, decoder_name, *args, **kwargs)
            reference = vars(_prepared).pop("image", None)
            images, image = current(), reference and reference()
            if images and image and decoder_name in _DECODERS and _is_plain(image, decoder_name):
                return _Decoder(decoder, image, images, module)
            return decoder

        module.ImageFile.load_prepare, module.Image._getdecoder = load_prepare, _getdecoder


def _is_plain(image: Any, decoder_name: str) -> bool:
    """Whether one of Pillow's own decoders makes all of a first frame, from the file as it is."""
    kind = type(image)
    own = kind.__module__.startswith("PIL.") and "load_read" not in vars(image)
    everything = 0, 0, *image.im.size  # for which newer releases of Pillow write None
    tiles = [(tile[0], tile[1] or everything) for tile in image.tile]
    whole = tiles == [(decoder_name, everything)]
    replaced = decoder_name in sys.modules["PIL.Image"].DECODERS
    return own and whole and not replaced and image.tell() == 0


class _Decoder:
    """Stands in for a decoder of Pillow's. It keeps only an image that was decoded to its end."""

    def __init__(self, decoder: Any, image: Any, images: Images, module: Any) -> None:
        self._decoder, self._images = decoder, images
        core = image.im
        # This lends the pixels the methods of an image, without the file behind them.
        self._pixels = module.Image.Image()._new(core)
        name, _, offset, arguments = image.tile[0]
        # These leave the file where they stop reading, so an entry ends with that position.
        self._file = image.fp if name in ("jpeg", "jpeg2k") else None
        if name == "jpeg2k":
            arguments = arguments[:3]  # the rest are the descriptor and the length of the file
        how = core.mode, core.size, name, offset, arguments, image.decoderconfig
        self._request = _request(
            Request(images, f"pillow {how} {bool(module.LOAD_TRUNCATED_IMAGES)}"), image.fp
        )

    def __getattr__(self, name: str) -> Any:
        return getattr(object.__getattribute__(self, "_decoder"), name)

    def decode(self, data: bytes) -> tuple[int, int]:
        request = self._request
        if request.found is not None:
            self._pixels.frombytes(request.found)
            if self._file is not None:
                self._file.seek(*_POSITION.unpack(request.found[-_POSITION.size :].data))
            return -1, 0
        consumed, error = self._decoder.decode(data)
        finished = consumed < 0 <= error
        if finished and request.can_be_kept and self._images.is_worth_trying():
            position = b"" if self._file is None else _POSITION.pack(self._file.tell())
            request.keep(np.frombuffer(self._pixels.tobytes() + position, np.uint8))
        return consumed, error


def _request(request: Request, file: Any) -> Request:
    kind = type(file)
    if kind is io.BytesIO:
        return request.for_content(file.getvalue())
    if kind is io.FileIO:
        return request.for_file(file.fileno())
    if kind is io.BufferedReader and type(file.raw) is io.FileIO and file.seekable():
        # If the file was rewritten since it was opened, the decoder will get some of the old one.
        buffered = file.peek()
        if buffered == os.pread(file.fileno(), len(buffered), file.tell()):
            return request.for_file(file.fileno())
    if kind.__module__ in _ARCHIVES and file.seekable():
        position = file.tell()
        with contextlib.suppress(Exception):  # the decoder meets the damage too, if it matters
            file.seek(0)
            request.for_content(file.read())
        file.seek(position)
    return request


def hook_webp(module: Any) -> None:
    """Takes PIL._webp, whose decoder is given the whole file when that is opened."""
    with _hooking:
        if not hasattr(module, "WebPAnimDecoder") or module in _hooked:
            return
        _hooked.add(module)
        make = module.WebPAnimDecoder

        def make_decoder(data: bytes) -> Any:
            decoder = make(data)
            is_still = current() and decoder.get_info()[-2] == 1  # the number of frames
            return _StillWebP(decoder, data) if is_still else decoder

        module.WebPAnimDecoder = make_decoder


class _StillWebP:
    """Stands in for the decoder of a WebP file with one frame."""

    def __init__(self, decoder: Any, data: bytes) -> None:
        self._decoder, self._data = decoder, data

    def __getattr__(self, name: str) -> Any:
        return getattr(object.__getattribute__(self, "_decoder"), name)

    def get_next(self) -> tuple[bytes, int] | None:
        """The frame and its timestamp, which is kept in the last bytes of the entry."""
        images = current()
        request = Request(images, "webp").for_content(self._data) if images else None
        if request and request.found is not None:
            frame, timestamp = np.split(request.found, [-_TIMESTAMP.size])
            return frame.tobytes(), _TIMESTAMP.unpack(timestamp.data)[0]
        decoded: tuple[bytes, int] | None = self._decoder.get_next()
        if request and decoded:
            request.keep(np.frombuffer(decoded[0] + _TIMESTAMP.pack(decoded[1]), np.uint8))
        return decoded
