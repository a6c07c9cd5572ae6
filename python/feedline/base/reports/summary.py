"""The phrases that reports share.

A report ends with a ruled summary, because that is all that a long log shows of it.
"""

import logging
import reprlib
from collections.abc import Sequence
from typing import Any, TypeVar

from feedline.base.location import Location, Phase
from feedline.base.reports.advice import option, verb

log = logging.getLogger("paddle_ext")

RULE = "=" * 80
_MOST_INDICES = 8
CURE = "paddle_ext_cure"
SHORT = reprlib.Repr()
SHORT.maxstring = SHORT.maxother = 200

Path = Sequence[Any]
Pair = tuple[Any, Any]
E = TypeVar("E", bound=Exception)


def summarise(what: str, *remedies: str) -> str:
    return "\n".join([RULE, what, "What to do:", *(f"  - {line}" for line in remedies), RULE])


def with_stack(headline: str, stack: str, summary: str) -> str:
    stack = stack and f"Python stack of the worker (most recent call last):\n{stack}"
    return f"{headline}\n{stack}{summary}"


def size(count: float) -> str:
    for unit, scale in (("GB", 1e9), ("MB", 1e6), ("kB", 1e3)):
        if count >= scale:
            return f"{count / scale:.1f} {unit} ({count:,.0f} bytes)"
    return f"{count:.0f} bytes"


def index(value: Any) -> str:
    """numpy's integers are shown as plain ones."""
    return SHORT.repr(value.item() if getattr(value, "shape", None) == () else value)


def field(path: Path) -> str:
    return "batch" + "".join(f"[{index(key)}]" for key in path)


def who(at: Location, pid: bool = False) -> str:
    name = "DataLoader" if at.worker is None else f"DataLoader worker({at.worker})"
    name += f" (pid {at.pid})" if pid and at.pid else ""
    name += f" on node {at.node}" if at.node else ""
    return name if at.rank is None else f"[rank {at.rank}] {name}"


def doing(at: Location) -> str:
    if at.indices is None:
        sample = f"sample {at.position} of its stream"
        batch = f"the batch that ends near {sample}"
    else:
        known = at.position < len(at.indices)
        sample = f"sample {index(at.indices[at.position])}" if known else "a sample"
        shown = ", ".join(index(value) for value in at.indices[:_MOST_INDICES])
        more = len(at.indices) - _MOST_INDICES
        batch = f"the batch of samples [{shown}]" + (f" and {more} more" if more > 0 else "")
    return {
        Phase.BOOT: "while starting",
        Phase.LOAD: "while starting, as it unpickled the dataset",
        Phase.INIT: "while running worker_init_fn",
        Phase.IDLE: "while idle",
        Phase.SAMPLE: "while drawing indices from the sampler",
        Phase.OPEN: "while opening the dataset's stream or handling its state",
        Phase.FETCH: f"while loading {sample}",
        Phase.FETCH_BATCH: f"while loading {batch} through __getitems__",
        Phase.FETCH_SEVERAL: f"while loading {sample} and others at the same time",
        Phase.COLLATE: f"while collating {batch}",
        Phase.WRITE: f"while handing over {batch}",
        Phase.UNKNOWN: "while reading its stream"
        if at.indices is None
        else f"with {batch} to load",
        Phase.TRAVEL: "while a finished batch is on its way over the network",
    }[at.phase]


def suspects(at: Location) -> list[str]:
    """Causes that lie in where the code ran, so that calling it on its own would not show them."""
    if at.start_method == "thread":
        return [
            "If it works outside the loader, suspect the thread that loads it: sqlite connections"
            " (see check_same_thread) and signal handlers are tied to the thread that made them."
            " Open such things on first use, or load in worker processes."
        ]
    if at.node and at.phase not in (Phase.UNKNOWN, Phase.TRAVEL):
        return [
            "If it works on this machine, suspect that node. It needs the same modules, and the"
            " same files under the same paths. A runtime_env in ray_options can bring it code and"
            " environment variables."
        ]
    if at.start_method != "fork":
        return []
    fork = (
        "If it works outside the loader, suspect the fork: handles, locks and thread pools from"
        " before it may not survive. Open them in worker_init_fn, or"
        f" {verb('pass')} {option('start_method', 'forkserver')}."
    )
    connections = (
        "TCP connections from before the fork look closed in a worker, since sharing one mixes up"
        " its replies. Open the connection in worker_init_fn."
    )
    return [fork, connections] if at.cut_connections else [fork]


def reproduce(at: Location) -> str:
    if at.phase is Phase.FETCH and at.indices is not None and at.position < len(at.indices):
        return f"Call dataset[{index(at.indices[at.position])}] on its own to reproduce it."
    return {
        Phase.LOAD: f"Make the dataset survive pickling, or use {option('start_method', 'fork')}.",
        Phase.INIT: "Check worker_init_fn.",
        Phase.SAMPLE: "Check the sampler.",
        Phase.OPEN: "Check the dataset's __iter__, and its state_dict and set_state_dict if any.",
        Phase.FETCH: "Iterate over the dataset on its own to reproduce it.",
        Phase.FETCH_BATCH: "Set the dataset's __getitems__ to None, to see which sample it is.",
        Phase.FETCH_SEVERAL: "Leave fetch_concurrency out, to see which sample it is.",
        Phase.COLLATE: "Check those samples, and collate_fn if there is one.",
        Phase.WRITE: "Check the objects and arrays in that batch.",
        Phase.UNKNOWN: "Check that node, and the network between it and this machine. On a slow"
        " link, the node's answer waits behind the batches that are under way.",
        Phase.TRAVEL: "Check the network's speed. All the batches that are under way share it.",
    }.get(at.phase, "Look for threads, timers or other programs that act on the worker.")


def curable(kind: type[E], problem: str, cure: str) -> E:
    """An error of ours that is raised in a worker. Its summary will show the cure."""
    error = kind(f"{problem} {cure}")
    vars(error)[CURE] = cure
    return error


def with_type(error: BaseException) -> str:
    return f"{type(error).__name__}: {error}"
