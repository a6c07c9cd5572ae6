"""Lets a subclass of one of Paddle's classes take over its name, as `install()` has it do."""

import copyreg
import sys
import types
from typing import Any


def _is_replaced(stock: type) -> bool:
    return getattr(sys.modules[stock.__module__], stock.__name__) is not stock


def _blank(ours: type) -> Any:
    return object.__new__(ours)


def stands_in_for(stock: type) -> Any:
    """The metaclass for our subclass of `stock`.

    Once the name is ours, older objects and subclasses still count as instances of it, and older
    objects can still be pickled.
    """

    class StandsIn(type(stock)):  # type: ignore[misc]
        """Answers for `stock` on behalf of its one direct subclass."""

        def __subclasscheck__(cls, subclass: type) -> bool:
            replaces = cls.__bases__ == (stock,) and _is_replaced(stock)
            return type.__subclasscheck__(stock if replaces else cls, subclass)

        def __instancecheck__(cls, instance: object) -> bool:
            return cls.__subclasscheck__(instance.__class__)

        def __getitem__(cls, parameters: Any) -> types.GenericAlias:
            return types.GenericAlias(cls, parameters)

    def reduce(instance: Any) -> Any:
        if not _is_replaced(stock):
            return instance.__reduce_ex__(2)
        return _blank, (getattr(sys.modules[stock.__module__], stock.__name__),), vars(instance)

    copyreg.pickle(stock, reduce)
    return StandsIn
