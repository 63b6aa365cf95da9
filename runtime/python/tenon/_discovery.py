"""Which backends there are."""

from collections.abc import Iterable
from dataclasses import dataclass

from . import _child, _native, _vendors
from ._settings import Options, Path, Settings, for_runtime, from_options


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
    return Runtime(for_runtime(backend_paths, isolate) + from_options(options)).discovery()


class Runtime:
    """The backends that the settings and the vendors' wheels lead to."""

    def __init__(self, settings: Settings) -> None:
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
