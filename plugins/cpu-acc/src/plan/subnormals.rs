//! Which elementwise work may be done inside a GEMM kernel, where subnormal numbers are zero.

use tenon_plugin::graph::layers::{BinaryFunction, Bounds, UnaryFunction};
use tenon_plugin::graph::{Graph, Op, TensorId};

/// By tensor: whether it comes from kernels that flush subnormals, through layers that keep the
/// order of magnitude. Such a tensor has no subnormals to lose as a residual. Any other tensor may
/// have subnormals that matter, such as an epsilon.
pub fn flushed_tensors(graph: &Graph) -> Vec<bool> {
    use BinaryFunction::{Add, Prelu, Sub};
    use UnaryFunction::{HardSwish, LeakyRelu};
    let mut flushed = vec![false; graph.operands().len()];
    for layer in graph.layers() {
        let all = |ids: &[TensorId]| ids.iter().all(|id| flushed[id.index()]);
        let (inputs, first) = (&layer.inputs[..], &layer.inputs[..layer.inputs.len().min(1)]);
        let is_flushed = match &layer.op {
            Op::Conv2d(_) | Op::DepthwiseConv2d(_) | Op::TransposeConv2d(_) => true,
            Op::Conv3d(_) | Op::FullyConnected(_) | Op::MatMul(_) => true,
            Op::Binary(op) if survive_flushing(op.activation) => match op.function {
                Add | Sub => all(inputs),
                Prelu => all(first),
                _ => false,
            },
            Op::Unary(op) => matches!(op.function, HardSwish | LeakyRelu) && all(inputs),
            Op::Clamp(op) => survive_flushing(op.bounds) && all(inputs),
            Op::Pool2d(op) => survive_flushing(op.activation) && all(inputs),
            Op::Pad(_) => all(first) && inputs[1..].iter().all(|&id| is_zero(graph, id)),
            Op::Reshape(_) | Op::Transpose(_) | Op::Slice(_) | Op::Split(_) => all(inputs),
            Op::Concat(_) | Op::Resize(_) => all(inputs),
            _ => false,
        };
        layer.outputs.iter().for_each(|id| flushed[id.index()] = is_flushed);
    }
    flushed
}

/// Whether a kernel that flushes subnormals can clamp to these bounds.
pub fn survive_flushing(bounds: Bounds) -> bool {
    !bounds.min.is_subnormal() && !bounds.max.is_subnormal()
}

fn is_zero(graph: &Graph, id: TensorId) -> bool {
    let constant = graph.operand(id).constant.as_ref();
    constant.is_some_and(|it| it.bytes().is_ok_and(|bytes| bytes.iter().all(|&byte| byte == 0)))
}
