"""Notices when a program has replaced a function that our code does the work of.

Paddle's own code must then run, since only that calls the replacement.
"""

import operator
from typing import Any

from paddle.vision.transforms import functional, functional_cv2, functional_pil
from PIL import Image

from .._libraries import is_original

_ON_IMAGES = "resize crop center_crop pad hflip vflip to_tensor"


class Functions:
    """Watches some functions of one module or class for patches. A check takes well under 1 us."""

    def __init__(self, owner: Any, names: str) -> None:
        self._owner, self._read = owner, operator.attrgetter(*names.split())
        self._vetted: tuple[Any, ...] | None = None

    def are_original(self) -> bool:
        now = self._read(self._owner)
        if now != self._vetted and all(map(is_original, now)):
            self._vetted = now
        return bool(now == self._vetted)


_BEHIND_STEPS = (
    Functions(functional_pil, _ON_IMAGES),
    *(Functions(module, f"{_ON_IMAGES} normalize") for module in (functional, functional_cv2)),
    Functions(Image.Image, "resize crop transpose"),
)


def steps_call_originals() -> bool:
    return all(map(Functions.are_original, _BEHIND_STEPS))
