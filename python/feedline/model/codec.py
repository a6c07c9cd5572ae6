"""Turns messages into bytes and back. How a batch's arrays travel is up to the caller."""

import pickle
from collections.abc import Callable
from time import monotonic
from typing import Any, NamedTuple

from feedline.base import Phase, reports
from feedline.model import pickling
from feedline.model.fields import Array, FlatBatch
from feedline.model.messages import Drained, Failed, Loaded, Position
from feedline.model.remote_error import PackedError, unpack

_LOADED = 0  # its tag


class Codec:
    """Knows one transport's kinds of message. Each decodes as the type that was encoded.

    All but Loaded are named tuples.
    """

    def __init__(self, *kinds: type) -> None:
        self._kinds = (Loaded, *kinds, Failed)  # a message's tag is its place here
        self._tags = {kind: tag for tag, kind in enumerate(self._kinds)}

    def encode(self, message: Any, dumps: Callable[[Any, int], bytes] = pickle.dumps) -> bytes:
        """For any message but a Loaded. A plain tuple pickles much faster than an instance."""
        kind = type(message)
        values = (PackedError(message.error), *message[1:]) if kind is Failed else message[:]
        return dumps((self._tags[kind], values), -1)

    def encode_loaded(self, loaded: Loaded, send_arrays: Callable[[list[Array]], Any]) -> bytes:
        """`send_arrays` returns what `decode`'s `take_arrays` needs to find them."""
        batch, parts = loaded.batch, None
        if batch is not None:
            try:
                objects = pickling.dump_objects(batch.objects) if batch.objects else b""
            except pickling.NotPortable as problem:
                path = batch.path_of_object(problem.number)
                raise reports.not_portable(path, "pickled", problem.error) from None
            ticket = send_arrays(batch.arrays)
            parts = batch.structure, ticket, batch.atoms, objects, len(batch.objects)
        skipped: Any = loaded.skipped and [(at, PackedError(e)) for at, e in loaded.skipped]
        collating = monotonic() - loaded.started - loaded.fetch_seconds  # with the sending
        stream = loaded.stream and tuple(loaded.stream)
        times = collating, loaded.fetch_seconds, loaded.idle_seconds, loaded.started
        fields = None, skipped, *times, loaded.samples, loaded.nbytes, loaded.slow, stream
        return pickle.dumps((_LOADED, (parts, fields)), -1)

    def decode(self, data: Any, take_arrays: Callable[[Any], list[Array]] = list) -> Any:
        tag, values = pickle.loads(data)
        if tag != _LOADED:
            if (kind := self._kinds[tag]) is Failed:
                return Failed(unpack(values[0]), *values[1:])
            return tuple.__new__(kind, values)  # twice as quick as calling the class
        parts, fields = values
        loaded = Loaded(*fields)
        if loaded.skipped:
            loaded.skipped = [(at, unpack(error)) for at, error in fields[1]]
        if loaded.stream:
            loaded.stream = Position._make(loaded.stream)
        if parts is not None:
            structure, ticket, atoms, objects, count = parts
            loaded.batch = FlatBatch(structure, take_arrays(ticket), atoms, [None] * count)
            if count:
                return _with_objects(loaded, loaded.batch, objects)
        return loaded

    def for_relaying(self) -> "Codec":
        return _RelayingCodec(*self._kinds[1:-1])


class Parcel(NamedTuple):
    """An outcome that is still encoded, with its batch's arrays."""

    data: bytes
    arrays: list[Array]


class _RelayingCodec(Codec):
    """For a process between a loader and its worker, which must not unpickle the user's objects."""

    def encode(self, message: Any, dumps: Callable[[Any, int], bytes] = pickle.dumps) -> bytes:
        """The loader has encoded the task already."""
        return bytes(message)

    def decode(self, data: Any, take_arrays: Callable[[Any], list[Array]] = list) -> Any:
        tag, values = pickle.loads(data)
        if (kind := self._kinds[tag]) not in (Loaded, Failed, Drained):
            return tuple.__new__(kind, values)
        has_batch = kind is Loaded and values[0] is not None
        return Parcel(bytes(data), take_arrays(values[0][1]) if has_batch else [])


def _with_objects(loaded: Loaded, batch: FlatBatch, pickled: bytes) -> Loaded | Failed:
    try:
        batch.objects = pickling.load_objects(pickled, len(batch.objects))
    except pickling.NotPortable as problem:
        path = batch.path_of_object(problem.number)
        error = reports.not_portable(path, "unpickled", problem.error)
        return Failed(error, Phase.WRITE, loaded.stream.samples - 1 if loaded.stream else 0)
    return loaded
