"""Each of LiteRT's parameter structs is read rightly, with fields that differ from each other."""

import numpy as np
import pytest
from ai_edge_litert.interpreter import OpResolverType
from cases import Maker
from compare import LAYERS, types_of
from rig import Writer, assert_agree, delegated, noise, operators, plain

RELU, RELU6, TANH, VALID = 1, 3, 4, 1
PICTURE, VOLUME = noise(1, 8, 6, 4), noise(1, 7, 9, 8, 2)
ACTIVE = {"fusedActivationFunction": RELU}
STRIDES = {"padding": VALID, "strideH": 2, "strideW": 1} | ACTIVE
DILATIONS = {"dilationHFactor": 1, "dilationWFactor": 2}
VOLUMETRIC = STRIDES | DILATIONS | {"strideD": 3, "dilationDFactor": 3}
POOL = STRIDES | {"filterHeight": 3, "filterWidth": 2}
MASKS = {"beginMask": 1, "endMask": 2, "shrinkAxisMask": 4}
CLIPS = {"fusedActivationFunction": TANH, "cellClip": 0.7}


def state(*shape):
    return lambda writer: writer.tensor(shape, variable=True)


def lstm_weights(seed):
    """For 3 features and 5 cells, without peepholes or projection."""
    gates = [noise(5, size, seed=seed + gate) for size in (3, 5) for gate in range(4)]
    return [*gates, *[None] * 3, *[noise(5, seed=seed + gate) for gate in range(4)], None, None]


CELL = [noise(5, 3), noise(5, 5), noise(5), state(2, 5)]

# The operator, its table of options and their values, and the inputs, of which the first is fed.
# fmt: off
CASES = [
    ("CONV_2D", "Conv2D", STRIDES | DILATIONS, [PICTURE, noise(5, 3, 2, 4), noise(5)]),
    ("DEPTHWISE_CONV_2D", "DepthwiseConv2D", STRIDES | DILATIONS | {"depthMultiplier": 2},
     [PICTURE, noise(1, 3, 2, 8), noise(8)]),
    ("CONV_3D", "Conv3D", VOLUMETRIC, [VOLUME, noise(2, 3, 2, 2, 3)]),
    ("AVERAGE_POOL_2D", "Pool2D", POOL, [PICTURE]),
    ("MAX_POOL_2D", "Pool2D", POOL | {"padding": 0}, [PICTURE]),
    ("L2_POOL_2D", "Pool2D", POOL, [PICTURE]),
    ("RESIZE_BILINEAR", "ResizeBilinear", {"alignCorners": True}, [PICTURE, [11, 9]]),
    ("RESIZE_BILINEAR", "ResizeBilinear", {"halfPixelCenters": True}, [PICTURE, [11, 9]]),
    ("RESIZE_NEAREST_NEIGHBOR", "ResizeNearestNeighbor", {"alignCorners": True},
     [PICTURE, [11, 9]]),
    ("FULLY_CONNECTED", "FullyConnected", ACTIVE | {"keepNumDims": True},
     [PICTURE, noise(5, 4), None]),
    ("BATCH_MATMUL", "BatchMatMul", {"adjX": True}, [noise(2, 3, 4), noise(2, 3, 5)]),
    ("BATCH_MATMUL", "BatchMatMul", {"adjY": True}, [noise(2, 3, 4), noise(2, 5, 4)]),
    *[(name, name.title(), ACTIVE, [PICTURE, noise(4)]) for name in ("ADD", "SUB", "MUL", "DIV")],
    ("SVDF", "SVDF", ACTIVE | {"rank": 2},
     [noise(2, 3), noise(8, 3), noise(8, 5), noise(4), state(2, 40)]),
    ("RNN", "RNN", ACTIVE, [noise(2, 3), *CELL]),
    ("UNIDIRECTIONAL_SEQUENCE_RNN", "SequenceRNN", ACTIVE | {"timeMajor": True},
     [noise(4, 2, 3), *CELL]),
    ("BIDIRECTIONAL_SEQUENCE_RNN", "BidirectionalSequenceRNN",
     {"fusedActivationFunction": RELU6, "mergeOutputs": True},
     [noise(2, 4, 3), *CELL, *CELL, None, None, None]),
    ("LSTM", "LSTM", CLIPS, [noise(2, 3), *lstm_weights(0), state(2, 5), state(2, 5)]),
    # With merged outputs, LiteRT reads the state of a second sequence from the wrong place.
    ("BIDIRECTIONAL_SEQUENCE_LSTM", "BidirectionalSequenceLSTM",
     CLIPS | {"mergeOutputs": True, "timeMajor": False},
     [noise(1, 4, 3), *lstm_weights(0), *lstm_weights(4), *[state(1, 5)] * 4, *[None] * 9]),
    ("SOFTMAX", "Softmax", {"beta": 0.3}, [PICTURE]),
    ("LOCAL_RESPONSE_NORMALIZATION", "LocalResponseNormalization",
     {"radius": 1, "bias": 2.0, "alpha": 0.3, "beta": 0.6}, [PICTURE]),
    ("LEAKY_RELU", "LeakyRelu", {"alpha": 0.3}, [PICTURE]),
    ("GELU", "Gelu", {"approximate": True}, [PICTURE]),
    ("FAKE_QUANT", "FakeQuant", {"min": -1.0, "max": 1.5, "numBits": 4}, [PICTURE]),
    ("BUCKETIZE", "Bucketize", {"boundaries": [-1.0, 0.25, 1.0]}, [PICTURE]),
    *[(name, "Reducer", {"keepDims": True}, [PICTURE, [1]])
      for name in ("MEAN", "SUM", "REDUCE_PROD", "REDUCE_MAX", "REDUCE_MIN")],
    *[(name, "Reducer", {"keepDims": True}, [PICTURE > 0, [3]])
      for name in ("REDUCE_ANY", "REDUCE_ALL")],
    ("CUMSUM", "Cumsum", {"exclusive": True}, [PICTURE, 1]),
    ("CUMSUM", "Cumsum", {"reverse": True}, [PICTURE, 1]),
    ("CONCATENATION", "Concatenation", {"axis": 2}, [PICTURE, -PICTURE]),
    ("PACK", "Pack", {"valuesCount": 2, "axis": 3}, [PICTURE, -PICTURE]),
    ("UNPACK", "Unpack", {"num": 1, "axis": 2}, [noise(2, 3, 1)]),
    ("GATHER", "Gather", {"axis": 2, "batchDims": 1}, [noise(2, 3, 4), [[0, 3], [2, 1]]]),
    ("ONE_HOT", "OneHot", {"axis": 1},
     [np.array([[0, 2], [1, 1]], "int32"), 3, np.array(2, "float32"), np.array(1, "float32")]),
    ("RESHAPE", "Reshape", {"newShape": [4, -1, 2]}, [PICTURE]),
    ("SQUEEZE", "Squeeze", {"squeezeDims": [2]}, [noise(1, 3, 1, 2)]),
    ("SPACE_TO_DEPTH", "SpaceToDepth", {"blockSize": 2}, [PICTURE]),
    ("DEPTH_TO_SPACE", "DepthToSpace", {"blockSize": 2}, [PICTURE]),
    *[("MIRROR_PAD", "MirrorPad", {"mode": mode}, [noise(3, 4), [[1, 2], [2, 1]]])
      for mode in (0, 1)],
    ("REVERSE_SEQUENCE", "ReverseSequence", {"seqDim": 2, "batchDim": 1},
     [noise(3, 2, 4), [3, 2]]),
    ("STRIDED_SLICE", "StridedSlice", MASKS, [noise(5, 5, 5), [1, 2, 3], [3, 3, 4], [1, 1, 1]]),
    ("STRIDED_SLICE", "StridedSlice", {"offset": True}, [noise(5, 5), [1, 2], [2, 3], [1, 1]]),
]
# fmt: on
OUTPUT_TYPES = {"BUCKETIZE": "int32", "REDUCE_ANY": "bool", "REDUCE_ALL": "bool"}


@pytest.mark.parametrize("case", CASES, ids=[case[0] for case in CASES])
def test_options_reach_the_importer(case):
    operator, table, options, (fed, *others) = case
    writer = Writer()
    inputs = [writer.input(fed.shape, fed.dtype)]
    for other in others:
        is_constant = not (other is None or callable(other))
        inputs.append(writer.constant(other) if is_constant else other(writer) if other else -1)
    output = writer.tensor([], OUTPUT_TYPES.get(operator, "float32"))
    model = writer.finish(writer.node(operator, inputs, [output], table, **options))
    ours, theirs = delegated(model, {"backends": "CpuRef"}), plain(model)
    assert operators(ours) == ["DELEGATE"]
    # The second run starts from the state that the first has left.
    for _ in range(2):
        assert_agree(ours, theirs, fed)


@pytest.mark.parametrize(
    ("layer", "dtype"), [(layer, dtype) for layer in LAYERS for dtype in types_of(layer)]
)
def test_quantized_layers_equal_the_reference_kernels(layer, dtype):
    for seed in range(3):
        case = LAYERS[layer](Maker([seed], dtype))
        model = case.serialize()
        ours = delegated(model, {"backends": "CpuRef"})
        assert operators(ours) == ["DELEGATE"]
        fed = [tensor.data for tensor in case.fed()]
        assert_agree(ours, plain(model, OpResolverType.BUILTIN_REF), *fed, tolerance=case.tolerance)
