"""Everything in `paddle.vision`, with a faster `Compose`, `DatasetFolder` and `ImageFolder`."""

from .._versions import require_supported_paddle

require_supported_paddle()  # the imports below fail obscurely on an old Paddle

from . import datasets as datasets
from . import transforms as transforms
from ._mirror import mirror, share_other_submodules
from .datasets import DatasetFolder as DatasetFolder
from .datasets import ImageFolder as ImageFolder
from .transforms import Compose as Compose

__getattr__, __dir__ = mirror(globals())
share_other_submodules()
