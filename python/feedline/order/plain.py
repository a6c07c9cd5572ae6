"""Turns the fields of a saved cursor into data that JSON can hold, and back."""

import pickle
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

from feedline.model.messages import Anchor, Pass
from feedline.order.history import History, PastEpoch
from feedline.order.sampler_state import Checkpoint
from feedline.order.sampling import Span


class _Form(NamedTuple):
    """How the fields of one name are stored, unless they are None."""

    write: Callable[[Any], Any]
    read: Callable[[Any], Any]


def to_plain(fields: Mapping[str, Any]) -> dict[str, Any]:
    return {k: v if v is None else _FORMS.get(k, _AS_IT_IS).write(v) for k, v in fields.items()}


def from_plain(stored: Mapping[str, Any]) -> dict[str, Any]:
    return {k: v if v is None else _FORMS.get(k, _AS_IT_IS).read(v) for k, v in stored.items()}


def _rows(kind: Callable[..., Any], holder: type) -> _Form:
    return _Form(lambda rows: list(map(list, rows)), lambda rows: holder(kind(*r) for r in rows))


_AS_IT_IS = _Form(lambda value: value, lambda value: value)
_AS_TEXT = _Form(str, int)  # many JSON readers round integers above 2**53
_ANCHOR = _Form(lambda anchor: to_plain(anchor._asdict()), lambda d: Anchor(**from_plain(d)))
_CHECKPOINT = _Form(
    lambda each: [each.draws, str(each.digest), pickle.loads(each.state)],
    lambda each: Checkpoint(each[0], int(each[1]), pickle.dumps(each[2])),
)
_FORMS = {
    **dict.fromkeys(["digest", "last_digest", "base_seed", "numpy", "random"], _AS_TEXT),
    **dict.fromkeys(["checkpoint", "near_end", "at_start"], _CHECKPOINT),
    **dict.fromkeys(["anchor", "earlier_anchor"], _ANCHOR),
    "salts": _Form(to_plain, from_plain),  # one for "numpy" and one for "random"
    "state": _Form(pickle.loads, pickle.dumps),
    "missing": _Form(sorted, set),
    "first_checksums": _Form(list, tuple),
    "upcoming": _Form(lambda pair: [pair[0], str(pair[1])], lambda pair: tuple(map(int, pair))),
    "spans": _rows(Span, list),
    "epochs": _rows(PastEpoch, tuple),
    "earlier": _rows(Pass, tuple),
    "history": _Form(lambda history: to_plain(vars(history)), lambda d: History(**from_plain(d))),
    "streams": _Form(lambda s: list(map(to_plain, s)), lambda s: list(map(from_plain, s))),
}
