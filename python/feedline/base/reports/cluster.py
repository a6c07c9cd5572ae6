"""Reports about Ray clusters, their nodes and our actors on them."""

from collections.abc import Iterable, Mapping
from typing import NamedTuple

from feedline.base.errors import LoaderError, WorkerCrashed
from feedline.base.location import Location
from feedline.base.reports.advice import option, pass_option
from feedline.base.reports.summary import curable, doing, summarise, who, with_type

_Installation = tuple[str | None, str]


class Shortage(NamedTuple):
    """What was asked of a cluster in vain, and what it has."""

    workers: int
    placed: int
    seconds: float
    needs: Mapping[str, float]  # of each worker
    free: Mapping[str, float]
    total: Mapping[str, float]


def _report(what: str, *remedies: str, detail: str = "") -> str:
    return "\n".join(filter(None, [what, detail.strip(), summarise(what, *remedies)]))


def ray_missing() -> ModuleNotFoundError:
    return ModuleNotFoundError(
        f"{option('start_method', 'ray')} needs Ray, which is not installed. In the folder of"
        ' paddle_ext\'s source, run: pip install ".[ray]"',
        name="ray",
    )


def ray_options_refused(names: Iterable[str], allowed: Iterable[str]) -> ValueError:
    return ValueError(
        f"ray_options cannot set {', '.join(sorted(names))}. It takes {', '.join(allowed)}."
        " Workers use no GPU, and the loader itself decides when an actor starts and ends."
    )


def no_cluster(address: str, error: BaseException) -> LoaderError:
    why = with_type(error) if str(error) else "it did not answer in time"
    if address == "local":
        what = f"Ray could not be started on this machine ({why})."
        return LoaderError(_report(what, "Call ray.init() on its own to reproduce it."))
    return LoaderError(
        _report(
            f"DataLoader could not join a Ray cluster at RAY_ADDRESS={address} ({why}).",
            "Check the address with `ray status`. It is the one that `ray start --head` prints.",
            "This machine must be a node of the cluster, with the cluster's token.",
            "Or unset RAY_ADDRESS, to run Ray on this machine alone.",
        )
    )


def ray_shut_down() -> LoaderError:
    return LoaderError(
        "ray.shutdown() was called while this epoch's workers were running on Ray."
        " Finish the epoch first, or call iter() on the loader again."
    )


def ray_inherited() -> LoaderError:
    return LoaderError(
        "This process was forked from one that was connected to Ray, and cannot use Ray itself."
        " Start it with multiprocessing's 'spawn', or give this loader another start_method."
    )


def ray_called_in_worker() -> LoaderError:
    return curable(
        LoaderError,
        "A worker is a process that an actor has forked, so it cannot call Ray.",
        "Keep the data in the dataset itself, which is sent only once to each node.",
    )


def open_file_held() -> str:
    return "it is an open file"


def nameless_mapping_held() -> str:
    return "it lies in writable shared memory that has no path, so a copy would not be shared"


def writable_mapping_held(path: str) -> str:
    return (
        f"it is a writable mapping of {path}, which machines cannot share."
        " If it is only read, open it with mode='r'"
    )


def shared_tensor_held() -> str:
    return (
        "it lies in torch's shared memory, and a persistent worker's copy would miss later changes,"
        " such as set_epoch on a Hugging Face stream. Set persistent_workers=False, or give such a"
        " stream to the loader unwrapped"
    )


def not_placed(shortage: Shortage, at: Location) -> LoaderError:
    workers, placed, seconds, needs, free, total = shortage
    what = (
        f"{who(at._replace(worker=None, node=None))} has too few free CPUs or other resources on"
        f" the Ray cluster: {placed} of {workers} workers have a place, and no other got one in"
        f" {seconds:g} s."
    )
    for name, amount in needs.items():
        what += f"\n{name}: each worker needs {amount:g}, and {free.get(name, 0):g} of the"
        what += f" cluster's {total.get(name, 0):g} are free."
    return LoaderError(
        _report(
            what,
            f"Add nodes, or lower {option('num_workers')}, which counts for each rank.",
            f"Or let workers share CPUs. {pass_option('ray_options', {'num_cpus': 0.5})}.",
            "`ray status` shows what is in use. One node must meet all of a worker's ray_options.",
            f"If the cluster grows by itself, set {option('timeout')} to the time it needs.",
        )
    )


def workers_crowded(workers: int) -> str:
    return (
        f"The Ray cluster no longer has room for all {workers} of this loader's workers, so some"
        " share a CPU. They spread out again when an epoch starts new workers and there is room."
    )


def not_installed_on_node(at: Location, problem: str) -> LoaderError:
    return LoaderError(
        _report(
            f"{who(at)} cannot import paddle_ext ({problem}).",
            "Install paddle_ext and Paddle on every node, for the Python that runs `ray start`.",
        )
    )


def other_version_on_node(at: Location, theirs: _Installation, ours: _Installation) -> LoaderError:
    def show(installation: _Installation) -> str:
        return f"{installation[0] or 'no version on record'} (source {installation[1]})"

    return LoaderError(
        _report(
            f"{who(at)} has another version of paddle_ext: {show(theirs)}, where the training"
            f" process has {show(ours)}.",
            "Install the same version on every node, for the Python that runs `ray start`.",
        )
    )


def actor_not_started(at: Location, rays_text: str) -> LoaderError:
    last_line = rays_text.strip().rpartition("\n")[2]
    what = f"Ray could not run {who(at)}: {last_line}"
    remedy = f"Check {option('ray_options')} and the runtime environment against Ray's text above."
    return LoaderError(_report(what, remedy, detail=f"Ray says: {rays_text}"))


def actor_lost(at: Location, rays_text: str) -> WorkerCrashed:
    return WorkerCrashed(
        _report(
            f"{who(at)} was lost {doing(at)}: its Ray actor has died, or its node has gone.",
            "Check that node and its memory. Ray's text above and `ray status` tell what is known.",
            f"To go on without it, use {option('max_restarts')}. Each lost worker counts as one.",
            detail=f"Ray says: {rays_text}",
        )
    )


def actor_failed(trace: str, at: Location) -> WorkerCrashed:
    what = f"The Ray actor of {who(at)} failed: {trace.strip().rpartition(chr(10))[2]}"
    remedy = "Check that node's memory and limits, and what the dataset's modules do on import."
    return WorkerCrashed(_report(what, remedy, detail=trace))
