"""Makes this package answer to the name `onnxruntime`."""

import pkgutil
import sys
from collections.abc import Iterator
from importlib import import_module
from importlib.metadata import Distribution, DistributionFinder
from os import PathLike
from pathlib import Path

from .._settings import Options
from . import _process

_NAME = "onnxruntime"
_PARENT = "tenon."


def install(options: Options | None = None) -> None:
    """Makes `import onnxruntime` give this package, for the rest of the process.

    Args:
        options: Tenon's settings for every later session, as in `{"backends": "Npu,CpuAcc"}`.
            They override what the program asks for.
    """
    package = sys.modules[_PARENT + _NAME]
    if sys.modules.get(_NAME) not in (None, package):
        raise ImportError("onnxruntime has been imported already; call install() before that")
    _process.settings.update(options or {})
    # Python would otherwise run a submodule again under its new name, and make second classes.
    for module in pkgutil.walk_packages(package.__path__, f"{package.__name__}."):
        sys.modules[module.name.removeprefix(_PARENT)] = import_module(module.name)
    sys.modules[_NAME] = package
    if _FINDER not in sys.meta_path:
        sys.meta_path.insert(0, _FINDER)


class _Distribution(Distribution):
    """Libraries ask `importlib.metadata` whether ONNX Runtime is installed, and in what version."""

    def read_text(self, filename: str) -> str | None:
        fields = {"Name": _NAME, "Version": _process.VERSION, "Summary": _process.get_build_info()}
        metadata = "".join(f"{name}: {value}\n" for name, value in fields.items())
        files = {"METADATA": f"Metadata-Version: 2.1\n{metadata}", "top_level.txt": _NAME}
        return files.get(filename)

    def locate_file(self, path: str | PathLike[str]) -> Path:
        return Path(__file__).parents[1] / path


class _Finder(DistributionFinder):
    def find_spec(self, *arguments: object) -> None:
        """It finds no modules, since they are all in `sys.modules`."""

    def find_distributions(
        self, context: DistributionFinder.Context | None = None
    ) -> Iterator[Distribution]:
        if context is None or (context.name or _NAME).lower() == _NAME:
            yield _Distribution()


_FINDER = _Finder()
