"""One actor, as the training process sees it."""

import contextlib
from collections.abc import Mapping
from concurrent import futures
from time import monotonic
from typing import Any

from feedline.base import LoaderError, Location, reports
from feedline.pools.process.processes import hash_seed
from feedline.pools.protocol import AT_EXIT_SECONDS
from feedline.pools.ray import greeter, wire
from feedline.pools.ray.cluster import Cluster, in_background
from feedline.pools.ray.surroundings import program_path

# Each of an actor's workers keeps a few of its threads waiting for batches.
MOST_SEATS, LISTENERS_PER_SEAT = 6, 4
_THREADS = (MOST_SEATS + 2) * LISTENERS_PER_SEAT
_ANSWER_SECONDS = 1.5


class Kind:
    """The options of actors that can stand in for each other, and what each of them takes."""

    def __init__(self, cluster: Cluster, given: Mapping[str, Any], packages: list[str]) -> None:
        self.cluster, self.given, self.packages = cluster, given, packages
        self.installation = greeter.installation(packages)
        # On this machine alone, workers share the cores as forked ones would, however many.
        cpus = 0 if cluster.is_ours else 1
        self.options: dict[str, Any] = {"num_cpus": cpus, "scheduling_strategy": "SPREAD", **given}
        asked = given.get("runtime_env") or {}
        own = {name: value for name, value in asked.items() if cluster.code.get(name) != value}
        of_job = cluster.ray.get_runtime_context().runtime_env
        hashing = {"PYTHONHASHSEED": of_job.get("env_vars", {}).get("PYTHONHASHSEED", hash_seed())}
        variables = wire.ACTOR_VARIABLES | hashing | own.get("env_vars", {})
        self.options["runtime_env"] = own | {"env_vars": variables}
        self.runtime_env = dict(of_job) | own
        self.variables_given = {*of_job.get("env_vars", {}), *variables}
        needs = {"CPU": self.options["num_cpus"], "memory": given.get("memory")}
        needs |= given.get("resources") or {}
        self.needs: dict[str, Any] = {name: amount for name, amount in needs.items() if amount}


class Actor:
    """Starts an actor, and never waits for it. Once it is lost, it is given no more seats."""

    def __init__(self, kind: Kind, has_room: bool, avoided_nodes: list[str]) -> None:
        self.kind, self.has_room, self.asked_at = kind, has_room, monotonic()
        self.loaders: set[int] = set()  # it lives for as long as any of these does
        self.seats: dict[int, int] = {}  # the loader of each seat, by the seat's key
        self.image_stats: dict[int, dict[str, int]] = {}  # the newest, for each loader
        self.lost = False
        self._question: futures.Future[Any] | None = None
        options: dict[str, Any] = kind.options | {"max_concurrency": _THREADS}
        # If the user has chosen the nodes, avoiding some of them might leave none.
        is_directed = (
            options.get("label_selector") or type(options["scheduling_strategy"]) is not str
        )
        if avoided_nodes and not is_directed:
            options["label_selector"] = {"ray.io/node-id": f"!in({','.join(avoided_nodes)})"}
        actor_class = kind.cluster.actor_class.options(**options, enable_task_events=False)
        self._handle = actor_class.remote(kind.packages, kind.installation, program_path())
        self._greeting: futures.Future[Any] = self._handle.greet.remote().future()

    @property
    def is_pending(self) -> bool:
        return not self._greeting.done()

    def _facts(self) -> tuple[str | None, str | None, Any]:
        greeted = self._greeting.done() and not self._greeting.exception()
        return self._greeting.result() if greeted else (None, None, None)

    @property
    def node(self) -> str | None:
        return self._facts()[0]

    @property
    def node_id(self) -> str | None:
        return self._facts()[1]

    def call(self, method: str, *arguments: Any) -> futures.Future[Any]:
        """Calls a method of its Foreman. Ray receives the result in the background."""
        result = futures.Future[Any]()
        if self.kind.cluster.connected:
            result = self._handle.call.remote(method, *arguments).future()
        else:
            result.set_exception(reports.ray_shut_down())
        return result

    def ask(self, method: str, *arguments: Any) -> Any:
        """The same, but it waits a moment for the result. None if none has come."""
        if self.is_pending or self.is_silent:
            return None
        self._question = self.call(method, *arguments)
        with contextlib.suppress(Exception):
            return self._question.result(_ANSWER_SECONDS)
        return None

    @property
    def is_silent(self) -> bool:
        """Whether it still owes the answer to a question."""
        return self._question is not None and not self._question.done()

    def explain(self, error: BaseException, at: Location) -> LoaderError:
        """Why a call has failed with this error."""
        if not self.kind.cluster.connected:
            return reports.ray_shut_down()
        futures.wait([self._greeting], _ANSWER_SECONDS)
        node, _, problem = self._facts()
        at = at._replace(node=node)
        if isinstance(problem, str):
            return reports.not_installed_on_node(at, problem)
        if problem:
            return reports.other_version_on_node(at, problem, self.kind.installation)
        errors = self.kind.cluster.ray.exceptions
        if isinstance(error, errors.RayActorError):
            return reports.actor_lost(at, str(error))
        return reports.actor_not_started(at, str(error))

    def end(self) -> None:
        """Never waits. A worker that is finishing its last sample gets a moment for that."""
        working = not (self.lost or self.is_pending)
        leaving, self.lost = [self.call("leave")] if working else [], True
        deadline, cluster, handle = monotonic() + AT_EXIT_SECONDS, self.kind.cluster, self._handle

        def kill() -> None:
            futures.wait(leaving, max(deadline - monotonic(), 0))
            if cluster.connected:
                cluster.ray.kill(handle)

        if cluster.connected:
            in_background(kill)
