"""Puts our classes in the place of Paddle's, in this process."""

import sys
from types import ModuleType

from feedline import reports

from ._versions import require_supported_paddle


def switch_on() -> None:
    """Replaces each class wherever Paddle's own modules have bound its name."""
    require_supported_paddle()  # the imports below fail obscurely on an old Paddle
    from ._loader import DataLoader, StockDataLoader
    from .vision._switch import REPLACEMENTS

    replacements: dict[type, type] = {StockDataLoader: DataLoader} | REPLACEMENTS
    missed = []
    for module_name, module in list(sys.modules.items()):
        if module_name.partition(".")[0] == "paddle":
            names = getattr(module, "__dict__", {})
            for stock, ours in replacements.items():
                if names.get(stock.__name__) is stock:
                    names[stock.__name__] = ours
        elif type(module) is ModuleType and vars(module).get("DataLoader") is StockDataLoader:
            missed.append(module_name)
    if missed:
        reports.log.warning(reports.bound_before_install(missed))
