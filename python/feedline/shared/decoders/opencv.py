"""Caches `cv2.imread` and `cv2.imdecode`. Any call that is out of the ordinary goes straight on."""

import os
from pathlib import PurePath
from typing import Any

import numpy as np

from feedline import _cache
from feedline.shared.image_cache import Request, current


def hook(cv2: Any) -> None:
    # A program may have put a wrapper of its own in the package, which then calls these.
    for module in (cv2, getattr(cv2, "_native", None)):
        for name, handler in (("imread", _imread), ("imdecode", _imdecode)):
            function = getattr(module, name, None)
            if getattr(function, "__name__", None) == name:
                _cache.divert(function, handler)


def _imread(original: Any, args: tuple[Any, ...], kwargs: dict[str, Any] | None) -> Any:
    kwargs = kwargs or {}
    if images := current():
        path, flags = _arguments("filename", args, kwargs)
        if isinstance(path, str | PurePath):
            # Older versions refuse a Path, and must go on doing so.
            how = f"imread {flags} {isinstance(path, str)}"
            return _answer(Request(images, how).for_file(os.fspath(path)), original, args, kwargs)
    return original(*args, **kwargs)


def _imdecode(original: Any, args: tuple[Any, ...], kwargs: dict[str, Any] | None) -> Any:
    kwargs = kwargs or {}
    if images := current():
        data, flags = _arguments("buf", args, kwargs)
        if isinstance(data, np.ndarray) and data.itemsize == 1 and data.flags.c_contiguous:
            how = f"imdecode {flags} {data.dtype.char} {data.shape}"
            return _answer(Request(images, how).for_content(data), original, args, kwargs)
    return original(*args, **kwargs)


def _arguments(first: str, args: tuple[Any, ...], kwargs: dict[str, Any]) -> tuple[Any, Any]:
    """The source and the flags; no source if there is anything else, such as `dst`."""
    names = (first, "flags")
    if len(args) <= len(names) and set(kwargs) <= set(names[len(args) :]):
        given = dict(zip(names, args, strict=False)) | kwargs
        flags = given.get("flags", 0)
        if type(flags) is int or isinstance(flags, np.integer):
            return given.get(first), given.get("flags")
    return None, None


def _answer(request: Request, original: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    if request.found is not None:
        return request.found.copy()
    image = original(*args, **kwargs)
    if isinstance(image, np.ndarray):
        request.keep(image)
    return image
