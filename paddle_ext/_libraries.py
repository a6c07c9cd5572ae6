"""Recognises other libraries' classes and functions, without importing those libraries."""

from typing import Any


def ancestor(kind: type, module: str, name: str) -> Any:
    """The class of that name among `kind` and its bases, if `module` or a submodule defines it.

    Looking the name up in `sys.modules` would not do: many projects have a module of their own that
    is called `datasets`, with a `Dataset` in it.
    """
    for base in kind.__mro__:
        if base.__name__ == name and f"{base.__module__}.".startswith(f"{module}."):
            return base
    return None


def is_original(function: Any) -> bool:
    """Whether Paddle or Pillow defines it. Its globals tell, as `functools.wraps` copies names."""
    return str(getattr(function, "__globals__", {}).get("__name__")).startswith(("paddle.", "PIL."))
