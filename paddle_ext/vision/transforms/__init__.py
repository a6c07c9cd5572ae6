"""Everything in `paddle.vision.transforms`, with a faster `Compose`."""

from .._mirror import mirror
from .transforms import Compose as Compose

__getattr__, __dir__ = mirror(globals())
