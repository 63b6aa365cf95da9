"""The extension module. Its tuples hold the fields of the public classes, in their order."""

from collections.abc import Sequence
from typing import Any, TypeAlias, final

from numpy.typing import NDArray

from ._discovery import RuntimeSettings

__all__ = ["VERSION", "Memory", "Network", "Runtime", "after_fork", "command"]

VERSION: str

_Arrays: TypeAlias = Sequence[NDArray[Any]]
_Pairs: TypeAlias = list[tuple[str, str]]
_Backend: TypeAlias = tuple[str, str, str, int, bool, _Pairs]
_Quantization: TypeAlias = tuple[list[float], list[int], int | None, int | None]
_Port: TypeAlias = tuple[str, str, list[int | str | None] | None, _Quantization | None]

# It has the buffer protocol, which no type can say before Python 3.12.
Memory: Any

@final
class Network:
    def inputs(self) -> list[_Port]: ...
    def outputs(self) -> list[_Port]: ...
    def run(self, arrays: _Arrays) -> list[tuple[list[int], str, Any]]: ...
    def reset(self) -> None: ...
    def profile(self, arrays: _Arrays) -> list[tuple[str, str, str, str, float, float]]: ...
    def placement(self, arrays: _Arrays | None) -> list[tuple[str, str, str, _Pairs]]: ...
    def fallbacks(self) -> list[tuple[str, str, str, _Pairs]]: ...
    def survives_fork(self) -> bool: ...
    def abandon(self) -> None: ...

@final
class Runtime:
    def __new__(
        cls, settings: RuntimeSettings, vendor_paths: list[str], helper: tuple[str, list[str]]
    ) -> Runtime: ...
    def discovery(self) -> tuple[list[_Backend], list[tuple[str, str | None, str]], list[str]]: ...
    def load(
        self,
        source: str | bytes,
        placement: tuple[list[str] | None, bool],
        signature: str | None,
        copy_and_mmap: tuple[bool, bool],
        limits: list[str],
    ) -> Network: ...

def after_fork() -> None: ...
def command(arguments: list[str], this_program: list[str]) -> int: ...
