"""`run --stats`: how long the loop waited for each loader, said when the process ends."""

import weakref
from collections.abc import Callable
from multiprocessing import util
from time import monotonic
from typing import Any

from feedline import Engine, reports
from paddle_ext import _watching
from paddle_ext._epochs import engine_of
from paddle_ext._watching import Step

_SLOWEST_SHOWN = 5


class _Account:
    """The sums for one loader, and for those that were built in its place after it was dropped.

    It keeps no loader alive, so workers end when they would have without it.
    """

    def __init__(self, loader: Any) -> None:
        self.name = _watching.describe(loader)
        self.loaders = self.batches = 0
        self.waited = self.stepped = 0.0  # seconds inside the iterator, and between its batches
        self._slowest: dict[str, float] = {}
        self.follow(engine_of(loader))

    def follow(self, engine: Engine) -> None:
        """Goes on with a new loader's engine, and keeps the slowest samples of the old one."""
        if self.loaders:
            self._slowest = self.slowest()
        self.engine, self._stats = weakref.ref(engine), engine.stats
        self.loaders += 1

    def slowest(self) -> dict[str, float]:
        newest = [(index, seconds) for index, (seconds, _) in self._stats.slowest.items()]
        slowest: dict[str, float] = {}
        for index, seconds in sorted([*self._slowest.items(), *newest], key=lambda pair: -pair[1]):
            slowest.setdefault(index, seconds)  # a sample in both keeps its longer time
        return dict(list(slowest.items())[:_SLOWEST_SHOWN])


class _Clock:
    """Splits one epoch into the time inside the iterator, and the time between its batches."""

    def __init__(self, account: _Account) -> None:
        self._account = account
        self._begun = False
        self._delivered_at: float | None = None

    def __call__(self, step: Step) -> Any:
        account, asked_at = self._account, monotonic()
        if self._delivered_at is not None:
            account.stepped += asked_at - self._delivered_at
        self._delivered_at = None
        try:
            result = step()
        finally:
            account.waited += monotonic() - asked_at
        if self._begun:  # the first call is iter() itself, which suites may make long before
            account.batches += 1
            self._delivered_at = monotonic()
        self._begun = True
        return result


class Ledger:
    """The watcher for `--stats`. It keeps the accounts of one process, and prints them at exit."""

    def __init__(self) -> None:
        self._by_engine = weakref.WeakKeyDictionary[Engine, _Account]()
        self._by_origin: dict[object, list[_Account]] = {}
        self._rank = _watching.rank()
        # Unlike atexit, this also runs in a rank that multiprocessing has forked.
        util.Finalize(None, self._report, exitpriority=0)

    def made(self, loader: Any) -> None:
        """A loader gets an account only once it is iterated."""

    def begin(self, loader: Any) -> Callable[[Step], Any]:
        engine = engine_of(loader)
        if engine not in self._by_engine:
            alike = self._by_origin.setdefault((loader._origin.stack, type(loader.dataset)), [])
            if account := next((each for each in alike if each.engine() is None), None):
                account.follow(engine)
            else:
                alike.append(account := _Account(loader))
            self._by_engine[engine] = account
        return _Clock(self._by_engine[engine])

    def _report(self) -> None:
        lines = [
            reports.loader_stats(
                self._rank,
                one.name,
                one.loaders,
                one.batches,
                one.waited,
                one.stepped,
                one.slowest(),
            )
            for alike in self._by_origin.values()
            for one in alike
            if one.batches
        ]
        if lines:
            _watching.say("\n".join(lines))
