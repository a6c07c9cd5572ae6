"""The pool of worker processes, as the training process runs it."""

import errno
import functools
import pickle
import signal
import weakref
from time import monotonic

import cloudpickle

from feedline import _core
from feedline.base import LoaderError, Location, Phase, reports, stacks
from feedline.model import Identity, Job
from feedline.model.messages import Alive, Deferred, Loaded, Stuck, Task
from feedline.pools.process import postmortem, shutdown
from feedline.pools.process.arena import Arena
from feedline.pools.process.descriptors import fill_standard_descriptors
from feedline.pools.process.handle import WorkerHandle
from feedline.pools.process.launch import Launcher, Start
from feedline.pools.process.recovery import Recovery
from feedline.pools.process.serve import Setup
from feedline.pools.process.wire import CODEC, Spilled, Starved, Trimmed
from feedline.pools.protocol import Ending, Event, Fault, successor

_WARM_FLOOR_BYTES = 4 << 20
_SHARED_ARRAY_BYTES = 4 << 10  # smaller arrays travel inside their message
_NO_ROOM = (errno.ENOSPC, errno.EFBIG, errno.ENOMEM)
# A death that no socket reveals, because the worker's own child holds it open, is noticed so often.
_ROLL_CALL_SECONDS = 0.05


class ProcessPool:
    """A Pool of processes that write their batches to the arena. Each death is reported once."""

    codec = CODEC

    def __init__(
        self, job: Job, identities: list[Identity], arena: Arena, launcher: Launcher
    ) -> None:
        self._job, self._arena, self._launcher = job, arena, launcher
        self._dumps = pickle.dumps if job.options.start_method == "fork" else cloudpickle.dumps
        self._reads_all = job.policy.most_queued is not None  # to know which worker is free
        self._workers: list[WorkerHandle] = []
        self._channels: list[_core.Channel] = []  # of those that are not known to be dead
        self._recovery = Recovery(self._workers, arena, job.policy.most_depth + 1)
        self._next_roll_call = monotonic() + _ROLL_CALL_SECONDS
        self._handles_termination = False
        self._note_handler()
        _core.uninterrupted(fill_standard_descriptors)
        try:
            self._start(identities)
        except BaseException:
            self.close(Ending.URGENT)
            raise

    def _note_handler(self) -> None:
        """Notes whether the program handles SIGTERM. If not, a worker that got one is dead."""
        # Once is enough, since a handler may put the default back when it has run.
        handler = signal.getsignal(signal.SIGTERM)
        self._handles_termination |= callable(handler) or handler is signal.SIG_IGN

    def _start(self, identities: list[Identity]) -> None:
        self._kills_before = postmortem.out_of_memory_kills()
        with self._launcher.starting(self._job) as start:
            for identity in identities:
                _core.uninterrupted(functools.partial(self._start_one, start, identity))
        self._cut_connections = self._launcher.cut_connections

    def _start_one(self, start: Start, identity: Identity) -> None:
        # A lane keeps pages for the prefetched batches plus three: the batch in use, the previous
        # one (still referenced while next() runs), and slack for fragmentation.
        warm_batches, policy = self._job.options.prefetch_factor + 3, self._job.policy
        floor_bytes = max(_WARM_FLOOR_BYTES, policy.lookahead_bytes // policy.workers)
        setup = Setup(identity, warm_batches, floor_bytes)
        try:
            worker = WorkerHandle(start, self._arena, setup)
        except OSError as error:
            if error.errno not in _NO_ROOM:
                raise
            at = Location(Phase.BOOT, rank=self._job.rank)
            raise self._exhausted(Starved(_core.CHANNEL_BYTES, error.errno), at) from None
        self._workers.insert(identity.id, worker)
        self._channels.append(worker.channel)

    def submit(self, worker: int, task: Task | Deferred) -> None:
        data = self.codec.encode(task, self._dumps)
        if self._recovery.active:  # its batch would take the room that is being made
            self._workers[worker].held_back.append(data)
            self._recovery.start_over()
        else:
            self._workers[worker].channel.send(data)

    def poll(self, awaited: int | None, seconds: float) -> list[tuple[int, Event]]:
        events: list[tuple[int, Event]] = []
        recovering, broken = self._recovery.active, False
        if recovering and seconds and awaited is not None:
            starved = self._workers[awaited]
            if not self._recovery.advance(starved) and starved.starved:
                return [(awaited, Fault(functools.partial(self._exhausted, starved.starved)))]
        if awaited is None or recovering or self._reads_all:
            reading, channel = self._workers, None
        else:
            reading, channel = [self._workers[awaited]], self._workers[awaited].channel
        if seconds:
            broken = _core.wait(self._channels, channel, seconds)
        for worker in reading:
            self._read(worker, events)
        if recovering:  # a worker that recovery holds up is not stuck
            progress = any(type(event) is not Stuck for _, event in events)
            events += [(n, Alive()) for n in range(len(reading)) if progress or n != awaited]
        if broken or ((seconds or awaited is None) and monotonic() > self._next_roll_call):
            self._call_roll(events)
        return events

    def _read(self, worker: WorkerHandle, events: list[tuple[int, Event]]) -> None:
        try:
            while not worker.is_unreadable and (data := worker.channel.receive()) is not None:
                message = self.codec.decode(data, worker.take_arrays)
                if type(message) is Spilled:
                    (spilled,) = worker.take_arrays((message.manifest, []))
                    message = self.codec.decode(spilled, worker.take_arrays)
                kind = type(message)
                if kind is Loaded:
                    if message.nbytes >= _SHARED_ARRAY_BYTES:
                        self._recovery.undelivered.append(weakref.ref(message.batch))
                    if worker.retried:
                        worker.retried = False
                        self._recovery.start_over()
                elif kind is Starved or kind is Trimmed:
                    self._recovery.note(worker, message)
                    message = Alive()
                events.append((worker.identity.id, message))
        except OSError as error:  # this process has no room to map the worker's batch
            worker.is_unreadable = True  # its next batch would be taken for that one
            starved = Starved(self._arena.reserved_bytes, error.errno or 0)
            events.append((worker.identity.id, Fault(functools.partial(self._exhausted, starved))))

    def _call_roll(self, events: list[tuple[int, Event]]) -> None:
        self._next_roll_call = monotonic() + _ROLL_CALL_SECONDS
        self._note_handler()
        for worker in self._workers:
            terminated = worker.status.terminated and not self._handles_termination
            dying = terminated or worker.channel.broken or worker.ended()
            if dying and worker.channel in self._channels:
                self._channels.remove(worker.channel)  # it would end every wait at once
                exit_code = worker.finish_off(signal.SIGTERM if terminated else 0)
                self._read(worker, events)
                facts = exit_code, worker.dumped(), worker.status.fault_address, self._kills_before
                fault = Fault(functools.partial(postmortem.explain, *facts))
                events.append((worker.identity.id, fault))

    def _exhausted(self, starved: Starved, at: Location) -> LoaderError:
        arena = self._arena
        in_use = arena.reserved_bytes + arena.others_reserved_bytes()
        sizes = starved.needed_bytes, in_use, arena.held_bytes
        return reports.exhausted(at, *sizes, arena.directory, starved.errno)

    def inspect(self, worker: int) -> Location:
        handle = self._workers[worker]
        if handle.starved:
            handle = self._workers[self._recovery.blocker(worker)]
        where = Phase(handle.status.phase), handle.identity.id, handle.status.position, handle.pid
        at = Location(*where, self._job.options.start_method, self._cut_connections)
        if handle.status.blamed_thread:
            handle.status.blamed_thread, (task, position) = 0, handle.status.blamed_sample
            return at._replace(phase=Phase.FETCH, task=task, position=position)
        return at

    def stack(self, worker: int) -> str | None:
        handle = self._workers[worker]
        if postmortem.is_stopped(handle.pid):
            return None
        dumped = handle.dump_stack()
        if self._job.options.fetch_concurrency > 1 or handle.status.phase == Phase.FETCH_SEVERAL:
            handle.find_gil_holder()
        return stacks.render(stacks.parse(dumped, False, handle.status.blamed_thread))

    def restart(self, worker: int, same_seeds: bool) -> None:
        identity = successor(self._workers[worker].identity, same_seeds)
        old = self._workers[worker].channel
        self._channels = [channel for channel in self._channels if channel is not old]
        _core.uninterrupted(lambda: self._workers.pop(worker).release())
        self._start([identity])

    def dismiss(self) -> None:
        for channel in self._channels:
            channel.close()
        self._channels = []  # their exits are no deaths

    def close(self, ending: Ending) -> None:
        self._channels = []
        shutdown.stop(self._workers, ending)
