"""Which backends there are."""

import operator
import os
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import TypeAlias

from . import _child, _native, _vendors
from ._errors import InvalidArgument

Path: TypeAlias = str | os.PathLike[str]
Options: TypeAlias = Mapping[str, str | int | float | bool]


@dataclass(frozen=True)
class Backend:
    """A backend that can be used. `origin` is its library's path, or "built-in"."""

    id: str
    version: str
    origin: str
    priority: int
    isolated: bool
    options: dict[str, str]


@dataclass(frozen=True)
class Skipped:
    """A folder, library or entry point that was passed over, with its id if it gave one."""

    path: str
    id: str | None
    reason: str


@dataclass(frozen=True)
class Discovery:
    """The backends in the default order of preference, and where they were looked for."""

    backends: list[Backend]
    skipped: list[Skipped]
    searched: list[str]


def discover(
    *,
    backend_paths: Iterable[Path] = (),
    options: Options | None = None,
    isolate: bool | Iterable[str] = False,
) -> Discovery:
    """What a `Session` with these arguments would find."""
    return Runtime(RuntimeSettings.of(backend_paths, options, isolate)).discovery()


@dataclass(frozen=True)
class RuntimeSettings:
    """The caller's arguments, in a form that means the same in another process."""

    backend_paths: list[str]
    options: list[tuple[str, str]]
    isolate: bool | list[str]
    threads: int
    cache: str | None

    @classmethod
    def of(
        cls,
        backend_paths: Iterable[Path],
        options: Options | None,
        isolate: bool | Iterable[str],
        threads: int | None = None,
        cache: Path | None = None,
    ) -> "RuntimeSettings":
        threads = 0 if threads is None else operator.index(threads)
        if not 0 <= threads < 2**32:
            raise InvalidArgument(f"{threads} is no number of threads")
        refuse_single("backend_paths", backend_paths)
        refuse_single("isolate", isolate)
        return cls(
            [absolute(folder) for folder in backend_paths],
            [(name, _option_text(value)) for name, value in dict(options or {}).items()],
            isolate if isinstance(isolate, bool) else list(isolate),
            threads,
            None if cache is None else absolute(cache),
        )


class Runtime:
    """The backends that the settings and the vendors' wheels lead to."""

    def __init__(self, settings: RuntimeSettings) -> None:
        folders, self.broken = _vendors.folders()
        self.native = _native.Runtime(settings, folders, (_child.PROGRAM, _child.ARGUMENTS))

    def discovery(self) -> Discovery:
        backends, skipped, searched = self.native.discovery()
        broken = [Skipped(name, None, reason) for name, reason in self.broken]
        return Discovery(
            [Backend(*backend[:5], dict(backend[5])) for backend in backends],
            broken + [Skipped(*fields) for fields in skipped],
            searched,
        )


def refuse_single(name: str, value: object) -> None:
    """A string would pass for a list of its letters."""
    if isinstance(value, str | bytes | os.PathLike):
        raise TypeError(f"{name} takes a list; write [{value!r}]")


def absolute(path: Path) -> str:
    # Unlike `abspath`, this leaves `..` for the system to resolve, after any links.
    text = os.fsdecode(path)
    return text if os.path.isabs(text) else os.path.join(os.getcwd(), text)


def _option_text(value: object) -> str:
    return str(value).lower() if isinstance(value, bool) else str(value)
