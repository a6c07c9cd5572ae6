"""Which of an epoch's batches of indices have been delivered, and how to know them again."""

from dataclasses import dataclass, field
from typing import Any

from feedline.base import reports
from feedline.base.progress import Progress
from feedline.order.draws import END, Draws
from feedline.order.sampler_state import Checkpoint
from feedline.order.sampling import Span


@dataclass
class Delivered:
    """Every batch numbered below `reached` has been delivered, but for those in `missing`."""

    reached: int = 0
    missing: set[int] = field(default_factory=set)
    spans: list[Span] = field(default_factory=list)  # the first steps, if made on other ranks
    first_draw: int | None = None  # its checksum
    digest: int | None = None  # of the draws below `reached`, or None for a `determined` sampler
    upcoming: tuple[int, int] | None = None  # a later draw's number, and the digest with it
    checkpoint: Checkpoint | None = None  # the newest with no batch missing before it

    def add(self, number: int, draws: Draws | None) -> None:
        reached = self.reached
        if number < reached:
            self.missing.discard(number)
        else:
            if number > reached:
                self.missing.update(range(reached, number))
            if draws and not reached:
                self.first_draw = draws.first_draw
            self.reached = number + 1
        if draws and draws.notes:
            digest, checkpoint = draws.notes.pop(number)
            if number >= reached:
                self.digest = digest
            if checkpoint and (not self.missing or min(self.missing) > number):
                self.checkpoint = checkpoint

    def repeat(self, draws: Draws) -> list[tuple[int, Any]] | None:
        """Draws past the delivered batches. None unless they have all come again.

        Else it returns the undelivered ones that it has drawn on the way, each with its number.
        """
        first, found = draws.number, []
        progress = Progress("the sampler", self.reached - first, reports.log.warning)
        with draws.lent():
            for number in range(first, self.reached):
                if (indices := draws.next(noted=number in self.missing)) is END:
                    return None
                if number in self.missing:
                    found.append((number, indices))
                progress.advance()
        if self.reached and not first and draws.first_draw != self.first_draw:
            return None
        if self.digest not in (None, draws.digest):
            return None
        if self.upcoming is not None:
            while draws.number <= self.upcoming[0] and (indices := draws.next()) is not END:
                found.append((draws.number - 1, indices))
            if draws.digest != self.upcoming[1]:
                return None
        return found
