"""Everything in `paddle.vision.datasets`, with faster folder datasets."""

from .._mirror import mirror
from .folder import DatasetFolder as DatasetFolder
from .folder import ImageFolder as ImageFolder

__getattr__, __dir__ = mirror(globals())
