"""Makes a short tree of the stacks that pyinstrument has seen in a worker.

pyinstrument's own tree merges calls by their code, and so would show all of a pipeline's transforms
as one `BaseTransform.__call__`. This one keeps them apart by the class of `self`.
"""

import functools
import linecache
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

from pyinstrument.frame import Frame

from paddle_ext._calls import ENGINE, PACKAGE, is_standard_library, shown, within_package
from paddle_ext._cli.findings import HotSpot

Stack = tuple[str, ...]  # pyinstrument's record of each frame, the outermost first

_LEAST_SHARE = 0.03  # of all the time; a function with less gets no row
_NEARLY_ALL = 0.85  # a function that spends this share in one call only passes the work on
_OURS = (ENGINE, PACKAGE)
_OUR_VISION = f"{PACKAGE}vision/"
_WORKER = f"{ENGINE}worker/"
# Nobody edits these to speed up a dataset, so what matters is the line that calls them.
_GENERAL_LIBRARIES = {
    *("numpy", "scipy", "pandas", "pyarrow", "PIL", "cv2", "skimage", "h5py", "torch"),
    *("requests", "urllib3", "httpx", "fsspec", "botocore", "tokenizers", "pyinstrument"),
}


class _Call(NamedTuple):
    """One frame of a stack."""

    name: str
    file: str
    defined_at: int
    running_at: int


class _Row(NamedTuple):
    """A function and where it is defined; or a library's function and the line that calls it."""

    name: str
    file: str
    line: int
    source: str = ""


@dataclass
class _Node:
    """The time in one function, when it is reached by one path."""

    seconds: float = 0
    children: dict[_Row, "_Node"] = field(default_factory=dict)


@functools.cache
def _read(record: str) -> _Call:
    frame = Frame()
    frame.record_time_from_frame_info(record, 1)
    named = Frame(record)
    name = ".".join(filter(None, [frame.class_name, named.function]))
    if name.startswith("pybind11_"):  # the type that binds a C++ function, which says nothing
        name = name.rpartition(".")[2]
    line = named.line_no or 0
    return _Call(name, named.file_path or "", line, int(frame.get_attribute_value("l") or line))


def _is_library(file: str) -> bool:
    """Whether the tree leaves out this file's functions, and shows only the call into it."""
    if file.startswith(_OURS):
        return not file.startswith(_OUR_VISION)
    if (path := within_package(file)) is None:
        return is_standard_library(file)
    general = path.partition("/")[0] in _GENERAL_LIBRARIES
    return general or (path.startswith("paddle/") and not path.startswith("paddle/vision/"))


def _path(stack: Stack) -> Iterator[_Row]:
    """Each call in the loader's own code, down to a library's."""
    calls = [_read(record) for record in stack]
    # A forked worker's stack begins with the script's own, and an idle one is in no worker code.
    start = next((n for n, call in enumerate(calls) if call.file.startswith(_WORKER)), len(calls))
    caller = None
    for call in calls[start:]:
        if not _is_library(call.file):
            yield _Row(call.name, call.file, call.defined_at)
            caller = call
        elif caller:
            source = linecache.getline(caller.file, caller.running_at).strip()
            yield _Row(call.name, caller.file, caller.running_at, source)
            caller = None  # the library may call back, as a decorator or a dataset's wrapper does


def idle_seconds(stacks: Mapping[Stack, float]) -> float:
    """The time between batches: waiting for a task, and handing a batch over."""
    return sum(
        seconds
        for stack, seconds in stacks.items()
        if not any(_read(record).file.startswith(_WORKER) for record in stack)
    )


def hot_spots(stacks: Mapping[Stack, float]) -> list[HotSpot]:
    root = _Node(sum(stacks.values()))
    for stack, seconds in stacks.items():
        node = root
        for call in _path(stack):
            node = node.children.setdefault(call, _Node())
            node.seconds += seconds
    return list(_rows(root, root.seconds, 0))


def _rows(parent: _Node, total: float, depth: int) -> Iterator[HotSpot]:
    for row, node in sorted(parent.children.items(), key=lambda entry: -entry[1].seconds):
        if (share := node.seconds / total) >= _LEAST_SHARE:
            row, node = _folded(row, node)
            yield HotSpot(depth, share, row.name, shown(row.file, row.line), row.source)
            yield from _rows(node, total, depth + 1)


def _folded(row: _Row, node: _Node) -> tuple[_Row, _Node]:
    """Leaves out the calls within an installed package that only pass the work on."""
    for inner, child in node.children.items():
        passes_on = child.seconds >= _NEARLY_ALL * node.seconds and not inner.source
        if passes_on and within_package(row.file):
            owner, inner_owner = (each.name.rpartition(".")[0] for each in (row, inner))
            if inner_owner == owner:  # `_apply_image` says more than the `__call__` that all share
                return _folded(inner, child)
            if not inner_owner and within_package(inner.file):
                return _folded(row, child)
    return row, node
