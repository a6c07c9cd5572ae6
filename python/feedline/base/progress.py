"""Shows that a long replay is getting somewhere."""

from collections.abc import Callable
from time import monotonic

from feedline.base import reports

FIRST_LINE_SECONDS = 1.0
_MOST_SECONDS_BETWEEN_LINES = 30.0


class Progress:
    """Says nothing during a short replay, and less and less often during a long one."""

    def __init__(self, what: str, total: int | None, say: Callable[[str], None]) -> None:
        self._what, self._total, self._say = what, total, say
        self._done, self._started = 0, monotonic()
        self._next_line = self._started + FIRST_LINE_SECONDS

    def advance(self) -> None:
        self._done += 1
        if (now := monotonic()) >= self._next_line:
            seconds = now - self._started
            self._next_line = now + min(2 * seconds, _MOST_SECONDS_BETWEEN_LINES)
            self._say(reports.replaying(self._what, self._done, self._total, seconds))
