"""Reports of exceptions, deaths, hangs and lack of memory in workers."""

import os
import signal

from feedline.base.errors import LoaderError, SharedMemoryExhausted, WorkerCrashed, WorkerTimeout
from feedline.base.location import Location, Phase
from feedline.base.reports.advice import from_outside, option, verb
from feedline.base.reports.summary import *  # noqa: F403

_MORE_TIME = "If it is only slow, use a longer timeout than {:g}, or 0 for no limit."


def _still_waiting() -> str:
    return f"Still waiting; {verb('set')} {option('timeout')} to get an error instead."


def caught(error: BaseException, text: str, at: Location, skip_limit: int = 0) -> str:
    own_cure = vars(error).get(CURE, "")
    first_line = text.removesuffix(own_cure).strip().partition("\n")[0][:300]
    what = f"{who(at)} caught {type(error).__name__} {doing(at)}"
    limit = (
        f"It is one failed sample more than {option('max_skipped', skip_limit)}:"
        f" see {'the log' if from_outside() else 'loader.skipped'}."
    )
    remedies = [own_cure] if own_cure else [reproduce(at), *suspects(at)]
    if type(error).__name__ == "BdbQuit" and at.pid:
        no_workers = option("num_workers", 0)
        remedies = [f"A debugger in a worker process cannot read the terminal. Use {no_workers}."]
    if skip_limit:
        remedies.append(limit)
    elif from_outside() and not own_cure and at.phase is Phase.FETCH and at.indices is not None:
        remedies.append(f"To leave out a few samples that raise, use {option('max_skipped', 10)}.")
    return summarise(what + (f":\n  {first_line}" if first_line else "."), *remedies)


def epoch_failed(error: BaseException) -> str:
    """The first part of the error's summary, on one line."""
    text = "\n".join([str(error), *getattr(error, "__notes__", ())])
    _, ruled, summary = text.removesuffix(RULE).rpartition(RULE)
    what = summary.partition("What to do:")[0] if ruled else with_type(error)
    return f"The epoch ends early: {' '.join(what.split())}"


def stop_iteration() -> LoaderError:
    return LoaderError(
        "StopIteration was raised outside an iterator, where it would silently end the epoch."
        " Look for a next() call on an iterator that has run out."
    )


def not_rebuilt(kind: str, text: str, whole_text: str) -> LoaderError:
    return LoaderError(f"{kind}: {text}\nIt could not be rebuilt outside its worker.\n{whole_text}")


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
    remedies = [reproduce(at)]
    if exit_code is None:
        how = "ended for an unknown reason"
    elif exit_code >= 0:
        how = f"exited with exit code {exit_code}"
        remedies.insert(0, "Raise an exception instead of calling sys.exit or os._exit.")
    else:
        how = f"was killed by {_signal_name(-exit_code)}"
    what = f"{who(at, pid=True)} {how} {doing(at)}."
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
        remedies += suspects(at)
    return WorkerCrashed(with_stack(what, stack, summarise(what + details, *remedies)))


def _stuck(at: Location, seconds: float, stack: str | None) -> tuple[str, list[str]]:
    """What has happened, and what to suspect. A worker that a signal has stopped has no stack."""
    state = "is stopped by a signal" if stack is None else "is stuck"
    state = "does not answer" if at.phase is Phase.UNKNOWN else state
    what = f"{who(at, pid=True)} {state} {doing(at)}: no batch for {seconds:g} s."
    return what, suspects(at) if at.pid and stack is not None else []


def timed_out(at: Location, seconds: float, stack: str | None) -> WorkerTimeout:
    what, causes = _stuck(at, seconds, stack)
    fate = "The worker was killed." if at.pid else "Its thread ends when that call returns."
    fate = "The worker was given up." if at.node and not at.pid else fate
    summary = summarise(f"{what} {fate}", reproduce(at), *causes, _MORE_TIME.format(seconds))
    return WorkerTimeout(with_stack(what, stack or "", summary))


def stalled(at: Location, seconds: float, stack: str | None) -> str:
    what, causes = _stuck(at, seconds, stack)
    frames = [line.strip() for line in (stack or "").splitlines() if line.startswith("  File")]
    shown = [f"Its stack: {' > '.join(frames)}"] if frames else []
    return " ".join([what, _still_waiting(), *causes[:1], *shown])


def _copy_is_stuck(place: str, seconds: float) -> str:
    return (
        f"DataLoader's copy of a batch to the device {place} is stuck: not done in {seconds:g} s."
    )


def copy_timed_out(place: str, seconds: float) -> WorkerTimeout:
    what = _copy_is_stuck(place, seconds)
    busy = "Check the device. A copy waits for the work queued on it, such as a hung collective."
    return WorkerTimeout(with_stack(what, "", summarise(what, busy, _MORE_TIME.format(seconds))))


def copy_stalled(place: str, seconds: float) -> str:
    return f"{_copy_is_stuck(place, seconds)} {_still_waiting()}"


def restarted(error: LoaderError, count: int, limit: int) -> str:
    headline = str(error).partition("\n")[0]
    return f"{headline} Restarting it and redoing its batches (restart {count} of {limit})."


def restarts_spent(error: LoaderError, limit: int) -> LoaderError:
    allowed = option("max_restarts", limit)
    spent = f"  - Restarts did not help: {allowed} is used up for this epoch.\n"
    return type(error)(str(error).removesuffix(RULE) + spent + RULE)


def server_failed(seconds: float | None) -> LoaderError:
    how = "died" if seconds is None else f"did not answer for {seconds:g} s"
    return (WorkerCrashed if seconds is None else WorkerTimeout)(
        f"The process that starts DataLoader workers {how} while importing the dataset's modules."
        f" Import them in a new interpreter to reproduce it, or use"
        f" {option('start_method', 'fork')}."
    )


def skipped(at: Location, error: BaseException, count: int, limit: int) -> str:
    return (
        f"{who(at)} caught {type(error).__name__} {doing(at)}: {error}."
        f" The sample is skipped ({count} of {limit} allowed this epoch)."
    )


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
            f"Enlarge {directory} (for Docker's /dev/shm: --shm-size), or do without"
            f" {option('shared_memory_dir')} to use memory that no mount limits."
        )
    what = f"{who(at)} ran out of shared memory {doing(at)} ({os.strerror(errno)})."
    sizes = f"Needed: {size(needed)}\nIn use: {size(in_use)}\nHeld by the caller: {size(held)}"
    return SharedMemoryExhausted(with_stack(what, "", summarise(f"{what}\n{sizes}", *remedies)))


def mount_full(at: Location, file: str, capacity: int, stack: str) -> SharedMemoryExhausted:
    what = f"{who(at, pid=True)} was killed by {_signal_name(signal.SIGBUS)} {doing(at)}."
    details = f"It touched the memory-mapped file {file}, whose mount of {size(capacity)} is full."
    remedy = "Enlarge that mount (for Docker's /dev/shm: --shm-size), or put the file elsewhere."
    return SharedMemoryExhausted(with_stack(what, stack, summarise(f"{what}\n{details}", remedy)))


def shared_list_exhausted(written: int, errno: int) -> SharedMemoryExhausted:
    return SharedMemoryExhausted(
        f"SharedList ran out of shared memory after {size(written)} ({os.strerror(errno)})."
        " Store fewer records, or raise the limits on memory and file size (ulimit -f)."
    )
