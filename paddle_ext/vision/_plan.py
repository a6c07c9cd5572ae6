"""Divides a list of steps into fused runs, and the steps that run as they are between them."""

from operator import is_
from typing import Any

from paddle import in_dynamic_mode
from paddle.vision.transforms import Compose as StockCompose
from PIL import Image

from . import _agreement
from ._picture import Picture
from ._steps import CROPS, MOVES, RESIZES, TONES, are_stock
from ._tones import Tones

# If an image's sides add up to no more than this, Pillow resizes it faster than we can make one.
_SMALL_SIDES = 128


class Run:
    """Steps that move pixels, and then steps that change their tones or layout, made in one pass.

    Either part may be empty. The steps' attributes are read at each call.
    """

    def __init__(self, steps: list[Any], is_last: bool) -> None:
        self.steps = steps
        self.moves = [(MOVES[type(step)], step) for step in steps if type(step) in MOVES]
        tones = steps[len(self.moves) :]
        self.tones = Tones(tones, is_last) if tones else None
        self.computes = any(TONES[type(step)] for step in tones)  # new values, not just a layout
        # Checking the filters now lets forked workers inherit the verdicts.
        self.resamplers = [
            step
            for step in steps
            if type(step) in RESIZES
            and _agreement.resizer(step.interpolation)
            and step.interpolation != "nearest"
        ]
        self.crops = any(type(step) in CROPS for step in steps)

    def __repr__(self) -> str:
        return ", ".join(map(repr, self.steps))

    def __call__(self, data: Any) -> Any:
        if type(data) is tuple and len(data) > 1:  # as in Paddle, only the first is the image
            return self((data[0],)), *data[1:]
        image = data[0] if type(data) is tuple and data else data
        if isinstance(image, tuple) or not (are_stock(self.steps) and in_dynamic_mode()):
            data = data.image() if type(data) is Picture else data
            for step in self.steps:
                data = step(data)
            return data
        picture = image if type(image) is Picture else None
        if picture is None and (self.computes or (self.resamplers and self._resamples(image))):
            picture = Picture.of(image)
        if picture is None:  # fusing would gain nothing, or the kernels cannot read this image
            for step in self.steps:
                image = step._apply_image(image)
            return image
        for move, step in self.moves:
            move(step, picture)
        return self.tones.apply(picture) if self.tones else picture.image()

    def _resamples(self, image: Any) -> bool:
        """Whether Pillow would have real work. Copies, views and OpenCV's resize are quick."""
        if not isinstance(image, Image.Image) or sum(image.size) <= _SMALL_SIDES:
            return False
        width, height = image.size
        unchanged = repr((height, width)), repr([height, width]), repr(min(height, width))
        return self.crops or any(repr(step.size) not in unchanged for step in self.resamplers)


class Plan:
    """The stages for one list of steps. It never changes, so threads may share it."""

    def __init__(self, steps: Any) -> None:
        self._steps = tuple(steps)
        # The runs and the other steps, in order. Paddle's Compose.__call__ reads this name.
        self.transforms: list[Any] = []
        run: list[Any] = []
        for step in self._steps:
            fuses = are_stock([step])
            if run and (not fuses or (type(step) in MOVES and type(run[-1]) in TONES)):
                self.transforms.append(Run(run, is_last=False))
                run = []
            (run if fuses else self.transforms).append(step)
        if run:
            self.transforms.append(Run(run, is_last=True))
        first = self.transforms[0] if self.transforms else None
        # Whether the first stage gains by being given a Picture in place of an image.
        self.starts_fused = type(first) is Run and (
            first.computes or bool(first.resamplers) or first.crops
        )
        self.starts_with_tones = type(first) is Run and first.tones is not None

    def __reduce__(self) -> tuple[Any, ...]:
        """A plan holds the kernels' objects, so it is pickled empty, and made anew on use."""
        return Plan, ((),)

    def updated(self, steps: Any) -> "Plan":
        """This plan if it is for these very steps, and else a new one."""
        if type(steps) not in (list, tuple):  # iterating another kind of object might have effects
            return Plan([lambda data: StockCompose(steps)(data)])
        if len(steps) == len(self._steps) and all(map(is_, steps, self._steps)):
            return self
        return Plan(steps)

    def apply(self, data: Any) -> Any:
        """Runs the stages through Paddle's own loop, which prints a step that fails.

        Callers check first that the program has not patched that method.
        """
        return StockCompose.__call__(self, data)
