"""What a seat and its shift say to each other. The worker's own messages pass through unopened."""

from typing import Any, NamedTuple

from feedline.model import Identity
from feedline.model.options import Options
from feedline.pools.ray.pieces import PIECE_BYTES
from feedline.pools.ray.surroundings import Surroundings

# A call costs about a millisecond, so batches share one: as many as load in this time and fit in
# these bytes.
SHARED_CALL_SECONDS = 0.04
SHARED_CALL_BYTES = 20 << 20
ACTOR_VARIABLES = {
    # Each of an actor's many threads would otherwise fault in memory of its own for its replies.
    "MALLOC_ARENA_MAX": "1",
    # Ray puts a reply of over 100 kB into its object store, from which it is fetched only on
    # demand, can spill to disk, and is lost with its node. With these an actor sends it directly.
    "RAY_max_direct_call_object_size": str(4 * PIECE_BYTES),
    "RAY_task_rpc_inlined_bytes_limit": str(4 * PIECE_BYTES),
}


class Briefing(NamedTuple):
    """All that a shift needs to start its worker, apart from the cargo itself."""

    loader: int
    identity: Identity
    options: Options
    modules: list[str]
    surroundings: Surroundings
    images: bytes
    labels: list[str]  # of the parts of the cargo


class Died(NamedTuple):
    """The worker has a Fault. Only its node can explain that."""


# The reply's number, the node's clock, the image cache's counts, and messages. A large outcome
# comes as pieces. A small one is a plain pair of its encoded form and its arrays, since tuples
# pickle faster than instances.
Reply = tuple[int, float, dict[str, int] | None, list[Any]]
