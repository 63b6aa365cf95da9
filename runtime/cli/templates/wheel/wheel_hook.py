"""Builds the backend's library as pyproject.toml says, and puts it in the wheel."""

import re
import shlex
import subprocess
import sysconfig
from pathlib import Path
from typing import Any

from hatchling.builders.hooks.plugin.interface import BuildHookInterface


class LibraryHook(BuildHookInterface):  # type: ignore[misc]
    def initialize(self, version: str, build_data: dict[str, Any]) -> None:
        for command in self.config["build"]:
            subprocess.run(shlex.split(command), cwd=self.root, check=True)
        library = Path(self.root, self.config["library"])
        if not library.is_file():
            raise FileNotFoundError(f"the build left no {library}; see `library` in pyproject.toml")
        build_data["force_include"][str(library)] = f"{self.config['package']}/{library.name}"
        # Machine code, but none of it Python's: one wheel serves every Python on one platform.
        # When cross-compiling, set _PYTHON_HOST_PLATFORM, for instance to linux-aarch64.
        platform = re.sub("[-.]", "_", sysconfig.get_platform())
        build_data.update(pure_python=False, tag=f"py3-none-{platform}")
