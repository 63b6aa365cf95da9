"""Finds the backends that other wheels bring."""

import logging
import os
from importlib.metadata import EntryPoint, entry_points
from types import ModuleType

GROUP = "tenon.backends"


def folders() -> tuple[list[str], list[tuple[str, str]]]:
    """The folders that the entry points name, and each broken entry point with its fault."""
    found, broken = [], []
    for entry in sorted(entry_points(group=GROUP), key=lambda entry: entry.name):
        try:
            found += _folders_of(entry)
        except Exception as error:  # One vendor's fault must not stop the other backends.
            name, reason = f"{entry.name} = {entry.value}", f"{type(error).__name__}: {error}"
            logging.getLogger("tenon").warning("skipped the entry point %s: %s", name, reason)
            broken.append((name, reason))
    return list(dict.fromkeys(found)), broken


def _folders_of(entry: EntryPoint) -> list[str]:
    target = entry.load()
    if isinstance(target, ModuleType):
        return list(target.__path__)
    return [os.path.abspath(os.fsdecode(target() if callable(target) else target))]
