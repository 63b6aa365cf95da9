"""Finds the backends that other wheels bring. The provider's package has this file too."""

import functools
import logging
import os
import sys
from importlib.machinery import PathFinder
from importlib.metadata import EntryPoint, entry_points
from types import ModuleType

GROUP = "tenon.backends"


def folders() -> tuple[list[str], list[tuple[str, str]]]:
    """The folders that the entry points name, and each broken entry point with its fault."""
    found, broken = [], []
    for entry in _entry_points(tuple(map(_stamp, sys.path))):
        try:
            found += _folders_of(entry)
        except Exception as error:  # One vendor's fault must not stop the other backends.
            broken.append((f"{entry.name} = {entry.value}", f"{type(error).__name__}: {error}"))
    return list(dict.fromkeys(found)), broken


def warn(broken: list[tuple[str, str]]) -> None:
    """Treats broken entry points as the runtime treats broken plugins."""
    for name, reason in broken:
        logging.getLogger("tenon").warning("going on without the entry point %s: %s", name, reason)


@functools.lru_cache(maxsize=1)
def _entry_points(_search_path: tuple[tuple[str, int], ...]) -> list[EntryPoint]:
    """The search reads a file of every installed package, so it is done once for a search path."""
    # Most environments have no vendor, and ruling one out is much quicker than parsing.
    if not _has_own_finder() and not any(map(_may_hold_vendor, sys.path)):
        return []
    return sorted(entry_points(group=GROUP), key=lambda entry: entry.name)


def _has_own_finder() -> bool:
    """Whether packages may also come from somewhere else than `sys.path`."""
    return any(hasattr(it, "find_distributions") for it in sys.meta_path if it is not PathFinder)


def _may_hold_vendor(folder: str) -> bool:
    try:
        names = os.listdir(folder or ".")
    except NotADirectoryError:  # An archive.
        return True
    except (OSError, TypeError, ValueError):
        return False
    for name in names:
        if name.lower().endswith((".dist-info", "egg-info")):
            try:
                with open(os.path.join(folder, name, "entry_points.txt"), "rb", 0) as file:
                    if GROUP.encode() in file.read():
                        return True
            except OSError:
                continue
    return False


def _stamp(folder: str) -> tuple[str, int]:
    """Installing or removing a wheel changes the time of its folder, as a notebook's `pip` does."""
    try:
        return folder, os.stat(folder or ".").st_mtime_ns
    except (OSError, TypeError, ValueError):
        return folder, 0


def _folders_of(entry: EntryPoint) -> list[str]:
    target = entry.load()
    if isinstance(target, ModuleType):
        return list(target.__path__)
    return [os.path.abspath(os.fsdecode(target() if callable(target) else target))]
