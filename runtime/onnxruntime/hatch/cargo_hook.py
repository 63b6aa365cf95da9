"""Builds the provider's library with Cargo, and puts it in the wheel."""

import json
import re
import subprocess
import sysconfig
from pathlib import Path
from typing import Any

from hatchling.builders.hooks.plugin.interface import BuildHookInterface

NAME = "onnxruntime_ep_tenon"
# With the command's library, each dependency has the features that the workspace's other builds
# give it, so what they have compiled is reused.
BUILD = "cargo build --locked --release --lib -p tenon-cli -p tenon-onnxruntime"


class CargoHook(BuildHookInterface):  # type: ignore[misc]
    def initialize(self, version: str, build_data: dict[str, Any]) -> None:
        library = build_library(self.root)
        build_data["force_include"][str(library)] = f"{NAME}/{library.name}"
        build_data["pure_python"] = False
        # The library uses nothing of Python's, so one wheel serves every version.
        build_data["tag"] = "py3-none-" + re.sub("[-.]", "_", sysconfig.get_platform())


def build_library(crate: str) -> Path:
    """Cargo says where the file is, which depends on its settings."""
    command = [*BUILD.split(), "--message-format=json-render-diagnostics"]
    messages = map(json.loads, subprocess.check_output(command, cwd=crate).splitlines())
    [library] = (
        file
        for message in messages
        if message["reason"] == "compiler-artifact" and message["target"]["name"] == NAME
        for file in map(Path, message["filenames"])
        if file.suffix in (".so", ".dylib", ".dll")
    )
    return library
