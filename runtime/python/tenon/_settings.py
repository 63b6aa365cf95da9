"""Turns keyword arguments into the runtime's settings."""

import operator
import os
from collections.abc import Iterable, Mapping, Sequence
from typing import TypeAlias

Path: TypeAlias = str | os.PathLike[str]
Value: TypeAlias = Path | int | float | bool
Options: TypeAlias = Mapping[str, Value | Sequence[Value]]
# Names with their values as text, which mean the same in another process.
Settings: TypeAlias = list[tuple[str, str]]

_PATHS = {"backend-file", "backend-path", "cache", "compiled", "tuned"}


def for_runtime(
    backend_paths: Iterable[Path],
    isolate: bool | Iterable[str],
    threads: int | None = None,
    cache: Path | None = None,
) -> Settings:
    refuse_single("backend_paths", backend_paths)
    return from_options(
        {
            "backend-path": [absolute(folder) for folder in backend_paths],
            "isolate": isolate if isinstance(isolate, bool) else joined("isolate", isolate),
            "threads": None if threads is None else operator.index(threads),
            "cache": None if cache is None else absolute(cache),
        }
    )


def from_options(options: Mapping[str, object] | None) -> Settings:
    """A list repeats its setting, and `None` leaves it out."""
    settings = []
    for name, given in dict(options or {}).items():
        values = given if isinstance(given, list | tuple) else [given]
        texts = [_text(name, value) for value in values if value is not None]
        # This setting is one list, so a repeat would replace the ids before it.
        if name == "backends" and given is not None:
            texts = [",".join(texts)]
        settings += [(name, text) for text in texts]
    return settings


def joined(name: str, ids: Iterable[str]) -> str:
    refuse_single(name, ids)
    return ",".join(ids)


def refuse_single(name: str, value: object) -> None:
    """A string would pass for a list of its letters."""
    if isinstance(value, str | bytes | os.PathLike):
        raise TypeError(f"{name} takes a list; write [{value!r}]")


def absolute(path: Path) -> str:
    # Unlike `abspath`, this leaves `..` for the system to resolve, after any links.
    text = os.fsdecode(path)
    return text if os.path.isabs(text) else os.path.join(os.getcwd(), text)


def _text(name: str, value: object) -> str:
    if isinstance(value, os.PathLike) or (name in _PATHS and isinstance(value, str) and value):
        return absolute(value)
    return str(value).lower() if isinstance(value, bool) else str(value)
