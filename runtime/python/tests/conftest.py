import subprocess

import pytest
from models import ROOT


@pytest.fixture(scope="session")
def build_plugin():
    def build(source, library, *flags):
        library.parent.mkdir(parents=True, exist_ok=True)
        headers = [f"-I{ROOT}/plugin-api/abi/include", f"-I{ROOT}/tests/plugins"]
        command = ["cc", "-shared", "-fPIC", *headers, *flags, ROOT / source, "-o", library]
        subprocess.run(command, check=True)
        return library

    return build


@pytest.fixture(scope="session")
def probe(build_plugin, tmp_path_factory):
    """The arguments of a session on the backend in probe.c."""
    folder = tmp_path_factory.mktemp("probe")
    build_plugin("runtime/python/tests/probe.c", folder / "probe_backend.so")
    return {"backend_paths": [folder], "backends": ["Probe"]}
