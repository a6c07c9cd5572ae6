"""Reads a loader's attributes into its options."""

from typing import Any

from feedline import Options


def options_of(loader: Any) -> Options:
    return Options(
        loader.num_workers,
        loader.prefetch_factor,
        loader.timeout,
        bool(loader._persistent_workers),
        **loader._extra_options,
    )
