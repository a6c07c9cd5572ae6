"""What `install()` rebinds in Paddle's modules."""

from .datasets import DatasetFolder, ImageFolder
from .transforms import Compose

REPLACEMENTS: dict[type, type] = {
    ours.__bases__[0]: ours for ours in (Compose, DatasetFolder, ImageFolder)
}
