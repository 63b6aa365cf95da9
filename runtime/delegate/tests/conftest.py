import subprocess

import pytest
from rig import ROOT


@pytest.fixture(scope="session")
def plugins(tmp_path_factory):
    """A folder with SampleC; Minimal, which takes no broadcast; and Card, which finds no device."""
    folder = tmp_path_factory.mktemp("plugins")
    minimal = ROOT / "tests/plugins/minimal.c"
    builds = {
        "sample": [ROOT / "plugins/sample-c/sample.c"],
        "minimal": [minimal],
        "card": [minimal, "-DUNAVAILABLE", '-DID="Card"'],
    }
    compiler = ["cc", "-shared", "-fPIC", f"-I{ROOT}/plugin-api/abi/include"]
    for name, arguments in builds.items():
        subprocess.run([*compiler, *arguments, "-o", folder / f"{name}_backend.so"], check=True)
    return folder
