"""PyTorch's own NNAPI client, which opens `libneuralnetworks.so` by name. See `.ci/run pytorch`."""

import pytest
import torch
import torchvision
from torch.backends._nnapi.prepare import convert_model_to_nnapi

pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore::UserWarning")


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)
    with torch.no_grad():
        yield


def settled(model):
    """Random weights, with statistics that keep the activations in range."""
    for module in model.modules():
        if isinstance(module, torch.nn.BatchNorm2d):
            module.momentum = None
    model.train()(torch.rand(8, 3, 224, 224))
    return model.eval()


def laid_out(picture, is_nhwc):
    if is_nhwc:
        picture = picture.contiguous(memory_format=torch.channels_last)
        picture.nnapi_nhwc = True
    return picture


@pytest.mark.parametrize("is_nhwc", [False, True])
def test_resnet_18(is_nhwc):
    model = settled(torchvision.models.quantization.resnet18())
    # PyTorch's client has no batch normalisation, and cannot flatten a picture that is NHWC.
    model.fuse_model()
    if is_nhwc:
        model = torch.nn.Sequential(*list(model.children())[:9]).eval()
    example = laid_out(torch.rand(1, 3, 224, 224), is_nhwc)
    converted = convert_model_to_nnapi(torch.jit.trace(model, example), example)
    for _ in range(3):
        picture = laid_out(torch.rand(1, 3, 224, 224), is_nhwc)
        expected, found = model(picture), converted(picture)
        assert expected.std() > 0.1
        torch.testing.assert_close(found, expected, rtol=1e-3, atol=1e-3)


@pytest.mark.parametrize("is_nhwc", [False, True])
def test_a_quantized_network(is_nhwc):
    """MobileNet v2's first blocks: convolutions, depthwise ones and a residual sum, in uint8."""
    torch.backends.quantized.engine = "qnnpack"
    whole = settled(torchvision.models.quantization.mobilenet_v2())
    whole.fuse_model()
    model = torch.nn.Sequential(whole.quant, *whole.features[:4])
    model.qconfig = torch.ao.quantization.get_default_qconfig("qnnpack")
    torch.ao.quantization.prepare(model, inplace=True)(torch.rand(8, 3, 224, 224))
    torch.ao.quantization.convert(model, inplace=True)
    quantize, model = model[0], model[1:].eval()
    example = laid_out(quantize(torch.rand(1, 3, 224, 224)), is_nhwc)
    converted = convert_model_to_nnapi(torch.jit.trace(model, example), example)
    picture = laid_out(quantize(torch.rand(1, 3, 224, 224)), is_nhwc)
    expected, found = model(picture).int_repr().int(), converted(picture).int_repr().int()
    assert expected.float().std() > 10
    steps = (found - expected).abs()
    # Quantized kernels may round a result either way, and later layers spread that.
    assert steps.max() <= 3
    assert steps.float().mean() < 0.02
