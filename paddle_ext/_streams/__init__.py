"""Lets other libraries' streams be passed as they are. None of those libraries is imported here."""

from typing import Any

from paddle import io

from paddle_ext._libraries import ancestor
from paddle_ext._streams.adapter import Adapter
from paddle_ext._streams.hugging_face import HuggingFaceStream
from paddle_ext._streams.pytorch import TorchStream
from paddle_ext._streams.web_dataset import WebDatasetMix, WebDatasetStream

# torch comes last, because the others' streams are also torch's where it is installed.
_ADAPTERS: list[tuple[str, str, type[Adapter]]] = [
    ("datasets.iterable_dataset", "IterableDataset", HuggingFaceStream),
    ("webdataset", "DataPipeline", WebDatasetStream),
    ("webdataset", "RoundRobin", WebDatasetMix),
    ("webdataset", "RandomMix", WebDatasetMix),
    ("torch.utils.data", "IterableDataset", TorchStream),
]


def adapter_for(dataset: Any) -> type[Adapter] | None:
    """None for a map-style dataset, and for a stream that is Paddle's own."""
    if isinstance(dataset, io.IterableDataset):
        return None
    for module, name, adapter in _ADAPTERS:
        if ancestor(dataset.__class__, module, name):
            return adapter
    return None


def is_stream(dataset: Any) -> bool:
    return isinstance(dataset, io.IterableDataset) or adapter_for(dataset) is not None
