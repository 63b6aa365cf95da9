import subprocess

import onnxruntime
import onnxruntime_ep_tenon
import pytest
from rig import ROOT

onnxruntime.disable_telemetry_events()
onnxruntime.register_execution_provider_library("tenon", onnxruntime_ep_tenon.get_library_path())


@pytest.fixture(scope="session")
def plugins(tmp_path_factory):
    """A folder with SampleC; Probe, which fails when told to; and Device, which has a compiler.

    The last two take only Add, Mul and Neg, of floats that are no constants.
    """
    folder = tmp_path_factory.mktemp("plugins")
    headers = [f"-I{ROOT}/plugin-api/abi/include", f"-I{ROOT}/tests/plugins"]
    sources = "plugins/sample-c/sample.c runtime/python/tests/probe.c tests/plugins/device/device.c"
    for source in map(ROOT.joinpath, sources.split()):
        library = folder / f"{source.stem}_backend.so"
        subprocess.run(["cc", "-shared", "-fPIC", *headers, source, "-o", library], check=True)
    return folder


@pytest.fixture
def device(plugins, tmp_path):
    """The provider options for Device alone. It notes each call in the file `journal`."""
    file = plugins / "device_backend.so"
    return {"backend-file": file, "backends": "Device", "Device.journal": tmp_path / "journal"}
