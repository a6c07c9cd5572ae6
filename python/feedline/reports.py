"""The wording of every failure report, warning and log line.

A report ends with a ruled summary, because that is all that a long log shows of it.
"""

import logging
import os
import reprlib
import signal
from collections.abc import Sequence
from typing import Any, TypeVar

from .errors import LoaderError, SharedMemoryExhausted, WorkerCrashed, WorkerTimeout
from .phase import Location, Phase

log = logging.getLogger("paddle_ext")

_RULE = "=" * 80
_MOST_INDICES = 8
_CURE = "paddle_ext_cure"
_short = reprlib.Repr()
_short.maxstring = _short.maxother = 200

Path = Sequence[Any]
Pair = tuple[Any, Any]
E = TypeVar("E", bound=Exception)


def _summary(what: str, *remedies: str) -> str:
    return "\n".join([_RULE, what, "What to do:", *(f"  - {line}" for line in remedies), _RULE])


def _with_stack(headline: str, stack: str, summary: str) -> str:
    stack = stack and f"Python stack of the worker (most recent call last):\n{stack}"
    return f"{headline}\n{stack}{summary}"


def size(count: float) -> str:
    for unit, scale in (("GB", 1e9), ("MB", 1e6), ("kB", 1e3)):
        if count >= scale:
            return f"{count / scale:.1f} {unit} ({count:,.0f} bytes)"
    return f"{count:.0f} bytes"


def index(value: Any) -> str:
    """numpy's integers are shown as plain ones."""
    return _short.repr(value.item() if getattr(value, "shape", None) == () else value)


def field(path: Path) -> str:
    return "batch" + "".join(f"[{index(key)}]" for key in path)


def _who(at: Location, pid: bool = False) -> str:
    name = "DataLoader" if at.worker is None else f"DataLoader worker({at.worker})"
    name += f" (pid {at.pid})" if pid and at.pid else ""
    return name if at.rank is None else f"[rank {at.rank}] {name}"


def _doing(at: Location) -> str:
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
        Phase.COLLATE: f"while collating {batch}",
        Phase.WRITE: f"while handing over {batch}",
    }[at.phase]


def _suspects(at: Location) -> list[str]:
    """Causes that lie in where the code ran, so that calling it on its own would not show them."""
    if at.start_method == "thread":
        return [
            "If it works outside the loader, suspect the thread that loads it: sqlite connections"
            " (see check_same_thread) and signal handlers are tied to the thread that made them."
            " Open such things on first use, or load in worker processes."
        ]
    if at.start_method != "fork":
        return []
    fork = (
        "If it works outside the loader, suspect the fork: handles, locks and thread pools from"
        " before it may not survive. Open them in worker_init_fn, or pass"
        ' start_method="forkserver".'
    )
    connections = (
        "TCP connections from before the fork look closed in a worker, since sharing one mixes up"
        " its replies. Open the connection in worker_init_fn."
    )
    return [fork, connections] if at.cut_connections else [fork]


def _reproduce(at: Location) -> str:
    if at.phase is Phase.FETCH and at.indices is not None and at.position < len(at.indices):
        return f"Call dataset[{index(at.indices[at.position])}] on its own to reproduce it."
    return {
        Phase.LOAD: "Make the dataset survive pickling, or use start_method='fork'.",
        Phase.INIT: "Check worker_init_fn.",
        Phase.SAMPLE: "Check the sampler.",
        Phase.OPEN: "Check the dataset's __iter__, and its state_dict and set_state_dict if any.",
        Phase.FETCH: "Iterate over the dataset on its own to reproduce it.",
        Phase.COLLATE: "Check those samples, and collate_fn if there is one.",
        Phase.WRITE: "Check the objects and arrays in that batch.",
    }.get(at.phase, "Look for threads, timers or other programs that act on the worker.")


# Exceptions in user code


def caught(error: BaseException, text: str, at: Location, skip_limit: int = 0) -> str:
    own_cure = vars(error).get(_CURE, "")
    first_line = text.removesuffix(own_cure).strip().partition("\n")[0][:300]
    what = f"{_who(at)} caught {type(error).__name__} {_doing(at)}"
    limit = f"It is one failed sample more than max_skipped={skip_limit}: see loader.skipped."
    remedies = [own_cure] if own_cure else [_reproduce(at), *_suspects(at)]
    if type(error).__name__ == "BdbQuit" and at.pid:
        remedies = ["A debugger in a worker process cannot read the terminal. Set num_workers=0."]
    return _summary(
        what + (f":\n  {first_line}" if first_line else "."),
        *remedies,
        *([limit] if skip_limit else []),
    )


def epoch_failed(error: BaseException) -> str:
    """The first part of the error's summary, on one line."""
    text = "\n".join([str(error), *getattr(error, "__notes__", ())])
    _, ruled, summary = text.removesuffix(_RULE).rpartition(_RULE)
    what = summary.partition("What to do:")[0] if ruled else _named(error)
    return f"The epoch ends early: {' '.join(what.split())}"


def stop_iteration() -> LoaderError:
    return LoaderError(
        "StopIteration was raised outside an iterator, where it would silently end the epoch."
        " Look for a next() call on an iterator that has run out."
    )


def not_rebuilt(kind: str, text: str, whole_text: str) -> LoaderError:
    return LoaderError(f"{kind}: {text}\nIt could not be rebuilt outside its worker.\n{whole_text}")


# Batches


def _curable(kind: type[E], problem: str, cure: str) -> E:
    """An error of ours that is raised in a worker. Its summary will show the cure."""
    error = kind(f"{problem} {cure}")
    vars(error)[_CURE] = cure
    return error


def _unlike(kind: type[E], path: Path, samples: Pair, facts: Pair, cure: str) -> E:
    problem = (
        f"Cannot collate {field(path)}: sample {index(samples[0])} {facts[0]}, but sample"
        f" {index(samples[1])} {facts[1]}."
    )
    return _curable(kind, problem, f"{cure}, or pass a collate_fn.")


def ragged(path: Path, samples: Pair, shapes: Pair) -> ValueError:
    facts = f"has shape {shapes[0]}", f"has shape {shapes[1]}"
    return _unlike(ValueError, path, samples, facts, "Resize or pad them to one shape")


def other_length(path: Path, samples: Pair, lengths: Pair) -> ValueError:
    facts = f"has {lengths[0]} items", f"has {lengths[1]}"
    return _unlike(ValueError, path, samples, facts, "Pad them to one length")


def other_keys(path: Path, samples: Pair, key: Any, in_first: bool) -> ValueError:
    facts = ("has this key", "lacks it") if in_first else ("lacks this key", "has it")
    return _unlike(ValueError, [*path, key], samples, facts, "Give every sample the same keys")


def other_type(path: Path, samples: Pair, kinds: Pair) -> TypeError:
    facts = f"has type {kinds[0]}", f"has type {kinds[1]}"
    return _unlike(TypeError, path, samples, facts, "Give the field one type")


def unknown_type(path: Path, sample: Any, kind: type) -> TypeError:
    name = kind.__name__
    cure = (
        "Return arrays, Tensors, numbers, text, or lists and dicts of these, or pass a collate_fn."
    )
    if hasattr(kind, "__dlpack__"):  # another framework's tensor
        name = f"{kind.__module__.partition('.')[0]}.{name}"
        cure = "Convert it to a numpy array in the dataset, with .numpy() or np.asarray."
    problem = f"Cannot collate {field(path)}: sample {index(sample)} has type {name}."
    return _curable(TypeError, problem, cure)


def too_deep(path: Path, limit: int) -> ValueError:
    return _curable(
        ValueError,
        f"{field(path[:3])}... is nested deeper than the limit of {limit} levels.",
        "Check for a list or dict that contains itself (a cycle).",
    )


def ambiguous_uint16(path: Path) -> TypeError:
    return _curable(
        TypeError,
        f"{field(path)} is a uint16 array, which Paddle would read as bfloat16.",
        "Pass uint16='int32' to DataLoader if it holds integers, or uint16='bfloat16' if it holds"
        " bfloat16 bits.",
    )


def not_portable(path: Path, verb: str, error: BaseException) -> LoaderError:
    return _curable(
        LoaderError,
        f"{field(path)} cannot be {verb}, so it cannot leave its worker ({_named(error)}).",
        "Return plain data in this field, or use start_method='thread'.",
    )


def feed_mismatch(names: list[str], arrays: int) -> ValueError:
    return ValueError(
        f"feed_list names {len(names)} variables {names}, but a batch has {arrays} arrays."
        " Return one array for each, in that order."
    )


def incomplete_step(batches: int, places: int) -> str:
    return (
        f"The last {batches} batch(es) of the epoch are left out, because a step needs one for"
        f" each of {places} places."
    )


def not_shippable(path: str, method: str, error: BaseException) -> LoaderError:
    return LoaderError(
        f"{path} cannot be pickled, which start_method={method!r} needs ({_named(error)})."
        " Create it in worker_init_fn or on first use, or use start_method='fork' or 'thread'."
    )


def record_not_picklable(position: int, error: BaseException) -> TypeError:
    return TypeError(f"Record {position} of the SharedList cannot be pickled ({_named(error)}).")


def too_many_shared_objects(count: int, limit: int) -> LoaderError:
    return LoaderError(
        f"The dataset holds {count} shared objects (SharedList, pipes, shared values), and only"
        f" {limit} can be sent to a new process. Merge them, or use start_method='fork'."
    )


def _named(error: BaseException) -> str:
    return f"{type(error).__name__}: {error}"


# Deaths and hangs


def _signal_name(number: int) -> str:
    known = number in set(signal.Signals)
    name = signal.Signals(number).name if known else f"signal {number}"
    return f"{name} ({signal.strsignal(number)})"


def crashed(
    at: Location,
    exit_code: int | None,
    stack: str,
    out_of_memory: bool | None = None,
    mapped_file: str | None = None,
) -> WorkerCrashed:
    remedies = [_reproduce(at)]
    if exit_code is None:
        how = "ended for an unknown reason"
    elif exit_code >= 0:
        how = f"exited with exit code {exit_code}"
        remedies.insert(0, "Raise an exception instead of calling sys.exit or os._exit.")
    else:
        how = f"was killed by {_signal_name(-exit_code)}"
    what = f"{_who(at, pid=True)} {how} {_doing(at)}."
    details = ""
    if exit_code == -signal.SIGKILL:
        details = {
            True: "\nThe kernel's out-of-memory killer has struck since this worker started.",
            False: "\nThe kernel's out-of-memory killer is not known to have done it.",
            None: "\nWhether the kernel's out-of-memory killer did it is not known.",
        }[out_of_memory]
        remedies = ["If memory ran out, lower num_workers, batch_size or prefetch_factor."]
        if not out_of_memory:
            remedies.append("Else find who sent the signal: a user, a watchdog or a job scheduler.")
    elif exit_code == -signal.SIGTERM:
        remedies = ["Find who sent the signal: a user, a watchdog or a job scheduler."]
    elif mapped_file:
        details = f"\nIt touched a part of the memory-mapped file {mapped_file} that is not there."
        remedies.insert(0, "Check whether that file was truncated or rewritten while in use.")
    elif exit_code in (-signal.SIGALRM, -signal.SIGVTALRM, -signal.SIGPROF):
        remedies.insert(0, "If the dataset sets a timer, install its handler in worker_init_fn.")
    if exit_code != -signal.SIGKILL and not mapped_file and at.pid:
        remedies += _suspects(at)
    return WorkerCrashed(_with_stack(what, stack, _summary(what + details, *remedies)))


def _stuck(at: Location, seconds: float, stopped: bool) -> str:
    state = "is stopped by a signal" if stopped else "is stuck"
    return f"{_who(at, pid=True)} {state} {_doing(at)}: no batch for {seconds:g} s."


def timed_out(at: Location, seconds: float, stack: str, stopped: bool) -> WorkerTimeout:
    what = _stuck(at, seconds, stopped)
    fate = "The worker was killed." if at.pid else "Its thread ends when that call returns."
    more_time = f"If it is only slow, use a longer timeout than {seconds:g}, or 0 for no limit."
    suspects = _suspects(at) if at.pid and not stopped else []
    summary = _summary(f"{what} {fate}", _reproduce(at), *suspects, more_time)
    return WorkerTimeout(_with_stack(what, stack, summary))


def stalled(at: Location, seconds: float, stack: str, stopped: bool) -> str:
    frames = " > ".join(line.strip() for line in stack.splitlines() if line.startswith("  File"))
    return (
        f"{_stuck(at, seconds, stopped)} Still waiting; set timeout= to get an error instead."
        + "".join(f" {line}" for line in (_suspects(at)[:1] if at.pid and not stopped else []))
        + (f" Its stack: {frames}" if frames else "")
    )


def copy_timed_out(place: str, seconds: float) -> WorkerTimeout:
    what = (
        f"DataLoader's copy of a batch to the device {place} is stuck: not done in {seconds:g} s."
    )
    busy = "Check the device. A copy waits for the work queued on it, such as a hung collective."
    more_time = f"If it is only slow, use a longer timeout than {seconds:g}, or 0 for no limit."
    return WorkerTimeout(_with_stack(what, "", _summary(what, busy, more_time)))


def copy_stalled(place: str, seconds: float) -> str:
    return (
        f"DataLoader's copy of a batch to the device {place} is stuck: not done in {seconds:g} s."
        " Still waiting; set timeout= to get an error instead."
    )


def restarted(error: LoaderError, count: int, limit: int) -> str:
    headline = str(error).partition("\n")[0]
    return f"{headline} Restarting it and redoing its batches (restart {count} of {limit})."


def restarts_spent(error: LoaderError, limit: int) -> LoaderError:
    spent = f"  - Restarts did not help: max_restarts={limit} is used up for this epoch.\n"
    return type(error)(str(error).removesuffix(_RULE) + spent + _RULE)


def server_failed(seconds: float | None) -> LoaderError:
    how = "died" if seconds is None else f"did not answer for {seconds:g} s"
    return (WorkerCrashed if seconds is None else WorkerTimeout)(
        f"The process that starts DataLoader workers {how} while importing the dataset's modules."
        " Import them in a new interpreter to reproduce it, or use start_method='fork'."
    )


def skipped(at: Location, error: BaseException, count: int, limit: int) -> str:
    return (
        f"{_who(at)} caught {type(error).__name__} {_doing(at)}: {error}."
        f" The sample is skipped ({count} of {limit} allowed this epoch)."
    )


# Shared memory


def exhausted(
    at: Location, needed: int, in_use: int, held: int, directory: object, errno: int
) -> SharedMemoryExhausted:
    remedies = ["Lower batch_size, or return smaller types (uint8 images, say)."]
    if held > 2 * needed:
        remedies.insert(0, "Keep fewer batches alive, or keep copies of them (tensor.clone()).")
    if directory is None:
        remedies.append("Raise the limits on memory and file size (ulimit -v, ulimit -f).")
    else:
        remedies.append(
            f"Enlarge {directory} (for Docker's /dev/shm: --shm-size), or leave shared_memory_dir"
            " unset to use memory that no mount limits."
        )
    what = f"{_who(at)} ran out of shared memory {_doing(at)} ({os.strerror(errno)})."
    sizes = f"Needed: {size(needed)}\nIn use: {size(in_use)}\nHeld by the caller: {size(held)}"
    return SharedMemoryExhausted(_with_stack(what, "", _summary(f"{what}\n{sizes}", *remedies)))


def mount_full(at: Location, file: str, capacity: int, stack: str) -> SharedMemoryExhausted:
    what = f"{_who(at, pid=True)} was killed by {_signal_name(signal.SIGBUS)} {_doing(at)}."
    details = f"It touched the memory-mapped file {file}, whose mount of {size(capacity)} is full."
    remedy = "Enlarge that mount (for Docker's /dev/shm: --shm-size), or put the file elsewhere."
    return SharedMemoryExhausted(_with_stack(what, stack, _summary(f"{what}\n{details}", remedy)))


def shared_list_exhausted(written: int, errno: int) -> SharedMemoryExhausted:
    return SharedMemoryExhausted(
        f"SharedList ran out of shared memory after {size(written)} ({os.strerror(errno)})."
        " Store fewer records, or raise the limits on memory and file size (ulimit -f)."
    )


# Misuse


def stream_is_not_split(workers: int) -> str:
    return (
        f"All {workers} DataLoader workers began with the same batch, so each sample of this"
        f" IterableDataset probably comes {workers} times. In __iter__, yield only the part that"
        " belongs to paddle.io.get_worker_info().id, or set num_workers=1."
    )


def unshuffled() -> str:
    return (
        "shuffle=True has no effect with batch_size=None: as in stock Paddle, samples come in"
        " order. To shuffle, use batch_size=1 and a collate_fn that gives samples[0]."
    )


def forked_beside_a_sample(seconds: float) -> str:
    return (
        f"A DataLoader thread has been busy with one sample for over {seconds:g} s, so workers are"
        " being forked beside it. Any lock that it holds stays locked in them. If they hang, pass"
        ' start_method="forkserver".'
    )


def superseded() -> LoaderError:
    return LoaderError(
        "This iterator is no longer valid: with persistent_workers=True, a newer iter(loader) has"
        " taken over the workers. Use the newer one, or set persistent_workers=False."
    )


def cut_short(error_kind: str) -> LoaderError:
    return LoaderError(
        f"This epoch was cut short by an earlier {error_kind}. Call iter(loader) for a new one."
    )


def inherited() -> LoaderError:
    return LoaderError(
        "This iterator belongs to the process that this one was forked from."
        " Call iter(loader) for one of its own."
    )


def state_mismatch(name: str, saved: object, current: object) -> ValueError:
    return ValueError(
        f"The state does not fit this loader: {name} is {saved!r} in the state, but {current!r}"
        " here. Build the loader as it was when the state was saved."
    )


def not_a_state(state: object) -> ValueError:
    return ValueError(f"Expected what DataLoader.state_dict() returns, not {_short.repr(state)}")


def unknown_format(saved: object, known: int) -> ValueError:
    return ValueError(
        f"The state has format version {saved!r}, but this release reads version {known}."
        " Upgrade paddle_ext."
    )


def order_not_repeatable() -> ValueError:
    return ValueError(
        "The sampler's order cannot be repeated, so resuming would lose some samples and repeat"
        " others. Pass seed= to DataLoader, and draw only from generators that it covers."
    )


_REPEATABLE = (
    "Pass seed= to DataLoader and draw from the global generators, or give the dataset state_dict"
    " and set_state_dict."
)


def stream_not_repeatable() -> ValueError:
    problem = "The dataset gave other samples when it was replayed, so it cannot be resumed."
    return _curable(ValueError, problem, _REPEATABLE)


def stream_differs() -> str:
    return (
        "Some fields had other values when DataLoader replayed the dataset to resume it. If its"
        f" order is random, samples are being lost and repeated. {_REPEATABLE}"
    )
