"""Everything in `paddle.vision.transforms.transforms`, with a faster `Compose`."""

from typing import Any

from paddle.vision.transforms import Compose as StockCompose

from ..._libraries import is_original
from .._mirror import mirror
from .._plan import Plan
from .._stand_in import stands_in_for


class Compose(StockCompose, metaclass=stands_in_for(StockCompose)):  # type: ignore[metaclass]
    """Gives what Paddle's `Compose` gives, but makes one pass of each run of Paddle's own steps.

    The steps and their attributes may be changed at any time.
    """

    _plan = Plan(())

    def __init__(self, transforms: Any) -> None:
        super().__init__(transforms)
        self._current_plan()

    def __call__(self, data: Any) -> Any:
        if not is_original(StockCompose.__call__):
            return super().__call__(data)
        return self._current_plan().apply(data)

    def _current_plan(self) -> Plan:
        plan = self._plan = self._plan.updated(self.transforms)
        return plan


__getattr__, __dir__ = mirror(globals())
