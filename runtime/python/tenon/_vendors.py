"""Finds the backends that other wheels bring."""

import logging
import os
from importlib.metadata import EntryPoint, entry_points
from types import ModuleType

from ._errors import BackendError

GROUP = "tenon.backends"


def folders() -> tuple[list[str], list[tuple[str, str]]]:
    """The folders that the entry points name, and each broken entry point with its fault."""
    found, broken = [], []
    for entry in sorted(entry_points(group=GROUP), key=lambda entry: entry.name):
        try:
            found += _folders_of(entry)
        except Exception as error:  # One vendor's fault must not stop the other backends.
            broken.append((f"{entry.name} = {entry.value}", f"{type(error).__name__}: {error}"))
    return list(dict.fromkeys(found)), broken


def report(broken: list[tuple[str, str]], *, strict: bool = False) -> None:
    """Treats broken entry points as the runtime treats broken plugins."""
    for name, reason in broken:
        if strict:
            advice = "to go on without it, list the backends to use"
            raise BackendError(f"the entry point {name}: {reason}; {advice}")
        logging.getLogger("tenon").warning("going on without the entry point %s: %s", name, reason)


def _folders_of(entry: EntryPoint) -> list[str]:
    target = entry.load()
    if isinstance(target, ModuleType):
        return list(target.__path__)
    return [os.path.abspath(os.fsdecode(target() if callable(target) else target))]
