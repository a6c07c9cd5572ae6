"""The loading engine behind paddle_ext. Internal; its batches are numpy, and it knows no Paddle.

This module is all that paddle_ext may import. `Engine` is the way in, and docs/architecture.md has
the map.
"""

from feedline.base import (
    LoaderError,
    SharedMemoryExhausted,
    WorkerCrashed,
    WorkerTimeout,
    cgroups,
    fork_gate,
    lifetime,
    reports,
)
from feedline.base.stacks import user_traceback
from feedline.engine import Engine
from feedline.epoch import Epoch
from feedline.model import Demand, Identity, Job, fields
from feedline.model.options import NOT_GIVEN, Options, require_integer
from feedline.model.stats import Skipped, Span
from feedline.order.sampling import Sampling
from feedline.shared.shared_list import SharedList
from feedline.watchdog import STALL_SECONDS

__all__ = [
    "NOT_GIVEN", "STALL_SECONDS", "Demand", "Engine", "Epoch", "Identity", "Job", "LoaderError",
    "Options", "Sampling", "SharedList", "SharedMemoryExhausted", "Skipped", "Span",
    "WorkerCrashed", "WorkerTimeout", "cgroups", "fields", "fork_gate", "lifetime", "reports",
    "require_integer", "user_traceback",
]  # fmt: skip
