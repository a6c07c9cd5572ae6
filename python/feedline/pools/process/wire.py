"""The messages that only worker processes have, all about shared memory, and their codec."""

from typing import NamedTuple

from feedline.model.codec import Codec
from feedline.model.messages import Alive, Drained, Fetch, Notice, Stuck, Take


class Starved(NamedTuple):
    """The batch is ready, but shared memory has no room for it."""

    needed_bytes: int
    errno: int


class Retry(NamedTuple):
    """Try again to place the batch in shared memory."""


class Trim(NamedTuple):
    """Give back all the shared memory that is not in use."""


class Trimmed(NamedTuple):
    """The answer to a Trim."""


class Spilled(NamedTuple):
    """A long message, placed in shared memory so that its worker need not wait for a reader."""

    manifest: bytes


CODEC = Codec(Fetch, Take, Drained, Alive, Notice, Stuck, Starved, Retry, Trim, Trimmed, Spilled)
