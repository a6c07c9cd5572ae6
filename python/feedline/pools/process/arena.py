"""A loader's shared memory: one lane for each running worker, kept warm between epochs."""

import os
import tempfile
import weakref
from typing import ClassVar

from feedline import _core
from feedline.base import lifetime


class Arena:
    """Lends each lane to one worker at a time, and closes them all when the loader goes."""

    _all: ClassVar[weakref.WeakSet["Arena"]] = weakref.WeakSet()

    def __init__(self, directory: str | os.PathLike[str] | None) -> None:
        self.directory = directory
        self._lanes = lanes = list[_core.Lane]()
        self._idle: list[_core.Lane] = []
        self._all.add(self)

        def close() -> None:
            for lane in lanes:
                lane.close()

        lifetime.on_release(self, close)

    def check_out(self) -> _core.Lane:
        if self._idle:
            return self._idle.pop()
        with (
            open(_core.memory_file("paddle_ext-arena"), "rb")
            if self.directory is None
            else tempfile.TemporaryFile(dir=self.directory)
        ) as file:
            lane = _core.Lane(file.fileno())
        self._lanes.append(lane)
        return lane

    def check_in(self, lane: _core.Lane) -> None:
        lane.take_back()
        self._idle.append(lane)

    @classmethod
    def shrink_all(cls) -> None:
        """Other loaders' warm memory may be what fills the mount."""
        for arena in list(cls._all):
            for lane in arena._lanes:
                lane.shrink()

    def others_reserved_bytes(self) -> int:
        """What this process's other loaders take of the same mount."""
        others = [each for each in self._all if each is not self and each.directory]
        return sum(each.reserved_bytes for each in others) if self.directory else 0

    @property
    def reserved_bytes(self) -> int:
        return sum(lane.reserved_bytes for lane in self._lanes)

    @property
    def held_bytes(self) -> int:
        return sum(lane.held_bytes for lane in self._lanes)
