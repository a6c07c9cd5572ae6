"""The class of our actors.

It is sent by value and needs only the standard library. So it starts even on a node that lacks this
package or has another version, and can say so.
"""

import hashlib
import importlib
import importlib.metadata
import importlib.util
import socket
import sys
from pathlib import Path
from typing import Any


def installation(packages: list[str]) -> tuple[str | None, str]:
    """The version, if it is on record, and a digest of the source, which tells builds apart."""
    digest = hashlib.sha256()
    for package in packages:
        spec = importlib.util.find_spec(package)
        if spec is None or spec.origin is None:
            raise ModuleNotFoundError(f"No module named {package!r}")
        for file in sorted(Path(spec.origin).parent.rglob("*.py")):
            digest.update(file.read_bytes())
    versions = [each.version for each in importlib.metadata.distributions(name="paddle-ext")]
    return next(iter(versions), None), digest.hexdigest()[:8]


class DataLoaderActor:
    """Passes calls on to a Foreman, if this node has the same code as the training process."""

    def __init__(self, packages: list[str], expected: tuple[str | None, str], path: list[str]):
        self._problem: str | tuple[str | None, str] | None = None
        sys.path += [entry for entry in path if entry not in sys.path]
        try:
            version, digest = found = installation(packages)
            if digest != expected[1] or len({version, expected[0]} - {None}) > 1:
                self._problem = found
                return
            for package in packages:
                importlib.import_module(package)
            self._foreman = importlib.import_module("feedline.pools.ray.foreman").Foreman()
        except Exception as error:
            self._problem = f"{type(error).__name__}: {error}"

    def greet(self) -> tuple[str, str, Any]:
        """The node's name and id; and the text of an error or another installation, if any."""
        ray = sys.modules["ray"]
        name = f"{socket.gethostname()} ({ray.util.get_node_ip_address()})"
        return name, ray.get_runtime_context().get_node_id(), self._problem

    def call(self, method: str, *arguments: Any) -> Any:
        return getattr(self._foreman, method)(*arguments)
