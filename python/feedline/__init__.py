"""The loading engine behind paddle_ext. Internal; its batches are numpy, and it knows no Paddle.

This module is all that paddle_ext may import. `Engine` is the way in, and docs/architecture.md has
the map.
"""

from feedline import _image as image
from feedline._core import empty_sample
from feedline.base import cgroups, gate, lifetime, reports
from feedline.base.errors import LoaderError, SharedMemoryExhausted, WorkerCrashed, WorkerTimeout
from feedline.base.stacks import user_traceback
from feedline.engine import Engine
from feedline.epoch import Epoch
from feedline.model import Demand, Identity, Job, fields, holdings
from feedline.model.generators import Generator
from feedline.model.job import Given, Reader
from feedline.model.options import CHOICES, NOT_GIVEN, Options, require_integer
from feedline.model.stats import Interval, Skipped
from feedline.order.sampling import Sampling, Span
from feedline.shared import image_cache
from feedline.shared.caches import LoaderCaches
from feedline.shared.shared_cache import shared_cache
from feedline.shared.shared_list import SharedList
from feedline.watchdog import STALL_SECONDS

__all__ = [
    "CHOICES", "NOT_GIVEN", "STALL_SECONDS", "Demand", "Engine", "Epoch", "Generator", "Given",
    "Identity", "Interval", "Job", "LoaderCaches", "LoaderError", "Options", "Reader", "Sampling",
    "SharedList", "SharedMemoryExhausted", "Skipped", "Span", "WorkerCrashed", "WorkerTimeout",
    "cgroups", "empty_sample", "fields", "gate", "holdings", "image", "image_cache", "lifetime",
    "reports", "require_integer", "shared_cache", "user_traceback",
]  # fmt: skip
