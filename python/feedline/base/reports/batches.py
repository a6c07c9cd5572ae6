"""Reports of samples that cannot be made into a batch, or sent to or from a worker."""

from typing import Any

from feedline.base.errors import LoaderError
from feedline.base.reports.advice import option, pass_option
from feedline.base.reports.summary import E, Pair, Path, curable, field, index, with_type


def _unlike(kind: type[E], path: Path, samples: Pair, facts: Pair, cure: str) -> E:
    problem = (
        f"Cannot collate {field(path)}: sample {index(samples[0])} {facts[0]}, but sample"
        f" {index(samples[1])} {facts[1]}."
    )
    return curable(kind, problem, f"{cure}, or pass a collate_fn.")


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
    return curable(TypeError, problem, cure)


def too_deep(path: Path, limit: int) -> ValueError:
    return curable(
        ValueError,
        f"{field(path[:3])}... is nested deeper than the limit of {limit} levels.",
        "Check for a list or dict that contains itself (a cycle).",
    )


def ambiguous_uint16(path: Path) -> TypeError:
    return curable(
        TypeError,
        f"{field(path)} is a uint16 array, which Paddle would read as bfloat16.",
        f"{pass_option('uint16', 'int32')} if it holds integers, or {option('uint16', 'bfloat16')}"
        " if it holds bfloat16 bits.",
    )


def not_portable(path: Path, verb: str, error: BaseException) -> LoaderError:
    return curable(
        LoaderError,
        f"{field(path)} cannot be {verb}, so it cannot leave its worker ({with_type(error)}).",
        f"Return plain data in this field, or use {option('start_method', 'thread')}.",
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
        f"{path} cannot be pickled, which {option('start_method', method)} needs"
        f" ({with_type(error)}). Create it in worker_init_fn or on first use, or use"
        f" {option('start_method', 'fork')} or {option('start_method', 'thread')}."
    )


def record_not_picklable(position: int, error: BaseException) -> TypeError:
    return TypeError(f"Record {position} of the SharedList cannot be pickled ({with_type(error)}).")


def too_many_shared_objects(count: int, limit: int) -> LoaderError:
    return LoaderError(
        f"The dataset holds {count} shared objects (SharedList, pipes, shared values), and only"
        f" {limit} can be sent to a new process. Merge them, or use"
        f" {option('start_method', 'fork')}."
    )
