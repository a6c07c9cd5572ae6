"""Says where the state of an object lies, since its pickle may leave some of it out."""

import contextlib
import gc
import inspect
import sys
from types import FunctionType, ModuleType
from typing import Any

# The classes of these keep no settings, and their pickles show all that matters of an object.
_KNOWN = sys.stdlib_module_names | {"numpy", "pandas", "pyarrow", "paddle", "PIL", "feedline"}
_PICKLING_HOOKS = "__getstate__", "__reduce__", "__reduce_ex__"
_PIXEL_FIELDS = "im", "_im", "palette", "readonly", "_readonly", "pyaccess"


def is_known(kind: type) -> bool:
    module = str(kind.__module__)
    return module.partition(".")[0] in _KNOWN or module == "datasets.table"


def is_tensor(kind: type) -> bool:
    return hasattr(kind, "__dlpack__") and not hasattr(kind, "__array_finalize__")


def attributes(value: Any) -> dict[str, Any] | None:
    """Its `__dict__`, without asking a `__getattr__` for it."""
    try:
        return object.__getattribute__(value, "__dict__") if type(value).__dictoffset__ else None
    except AttributeError:  # asyncio's compiled Future has one, and does not show it
        return None


def namespaces(holder: type | ModuleType) -> list[dict[str, Any]]:
    """The dictionaries in which a class or a module may keep settings."""
    if isinstance(holder, type):
        return [gc.get_referents(vars(base))[0] for base in holder.__mro__ if not is_known(base)]
    return [] if _is_library(holder) else [vars(holder)]


def _is_library(module: ModuleType) -> bool:
    is_installed = "-packages/" in str(vars(module).get("__file__"))
    return is_installed or module.__name__.partition(".")[0] in _KNOWN


def is_event_loop(value: Any) -> bool:
    return issubclass(type(value), getattr(sys.modules.get("asyncio"), "AbstractEventLoop", ()))


def is_async_client(value: Any) -> bool:
    """Whether it is a library's object on an event loop, which may change it between calls."""
    module = sys.modules.get(str(type(value).__module__))
    if module is None or type(value).__module__ == "builtins" or not _is_library(module):
        return False
    return any(map(is_event_loop, [*gc.get_referents(value), *(attributes(value) or {}).values()]))


def settings(holder: type | ModuleType) -> list[tuple[str, Any]]:
    """What a class or a module holds besides code and the interpreter's own records."""
    return [
        (name, value)
        for namespace in namespaces(holder)
        for name, value in sorted(namespace.items())
        if not (name[:1] == name[-1:] == "_" or name == "_abc_impl")
        if not hasattr(type(value), "__get__") and not isinstance(value, ModuleType)
    ]


def hidden_state(value: Any) -> list[Any] | None:
    """All its attributes, if its class chooses what to pickle."""
    bases = [vars(base) for base in type(value).__mro__ if not is_known(base)]
    if not any(type(base.get(hook)) is FunctionType for base in bases for hook in _PICKLING_HOOKS):
        return None
    state: list[Any] = [attributes(value)]
    for name, member in (each for base in bases for each in base.items()):
        if inspect.ismemberdescriptor(member):
            with contextlib.suppress(AttributeError):
                state.append((name, member.__get__(value)))
    return state


def is_image(value: Any) -> bool:
    return isinstance(value, getattr(sys.modules.get("PIL.Image"), "Image", ()))


def image_parts(image: Any) -> tuple[Any, ...]:
    """The arguments of `make_image`. Pillow's own pickle drops a palette's alpha, and the file."""
    if hasattr(image, "tile"):
        raise TypeError("an image from Image.open() depends on its file; convert() or copy() it")
    state = image.__getstate__()
    mode = image.palette and image.im.getpalettemode()
    palette = mode and (bytes(image.getpalette(mode)), mode)
    others = {name: each for name, each in sorted(vars(image).items()) if name not in _PIXEL_FIELDS}
    return type(image), state, palette, others


def make_image(kind: Any, state: Any, palette: Any, others: dict[str, Any]) -> Any:
    image = kind.__new__(kind)
    image.__setstate__(state)
    if palette:
        image.putpalette(*palette)
        image.load()
    vars(image).update(others)
    return image
