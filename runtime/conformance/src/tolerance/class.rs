//! Sorts layers by how much a right implementation can differ from the reference.

use tenon::DataType;
use tenon::graph::layers::{
    BinaryFunction, Interpolation, PoolFunction, ReduceFunction, ScatterFunction, UnaryFunction,
};
use tenon::graph::{Graph, Layer, Op};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Class {
    /// Each result is a copy of an input's element.
    Moved,
    /// Nothing needs rounding, unless the output has another scale.
    Exact,
    /// An operation or two for each result.
    Rounded,
    /// A function that is approximated by a series or a table.
    Function,
    /// Many terms, in any order.
    Sum,
    /// Sums and functions in turn.
    Composite,
    /// Errors are fed back, step after step.
    Recurrent,
}

impl Class {
    pub fn of(graph: &Graph, layer: &Layer) -> Self {
        let exact_or_sum = |is_exact| if is_exact { Self::Exact } else { Self::Sum };
        let scatter = |function| match function {
            ScatterFunction::Replace => Self::Moved,
            other => exact_or_sum(matches!(other, ScatterFunction::Min | ScatterFunction::Max)),
        };
        match &layer.op {
            Op::Reshape(_) | Op::Transpose(_) | Op::Concat(_) | Op::Split(_) => Self::Moved,
            Op::Slice(_) | Op::Pad(_) | Op::Broadcast(_) | Op::Select(_) => Self::Moved,
            Op::Gather(_) | Op::GatherElements(_) | Op::GatherNd(_) | Op::TopK(_) => Self::Moved,
            Op::Resize(op) if op.interpolation == Interpolation::Nearest => Self::Moved,
            Op::ScatterElements(op) => scatter(op.function),
            Op::ScatterNd(op) => scatter(op.function),
            Op::Cast(_) => cast(graph, layer),
            Op::Clamp(_) | Op::Compare(_) | Op::ArgReduce(_) | Op::NonZero(_) => Self::Exact,
            Op::Quantize(_) | Op::Dequantize(_) | Op::DynamicQuantize(_) => Self::Rounded,
            Op::Unary(op) => unary(op.function),
            Op::Binary(op) => binary(op.function),
            Op::Pool2d(op) => exact_or_sum(op.function == PoolFunction::Max),
            Op::Pool3d(op) => exact_or_sum(op.function == PoolFunction::Max),
            Op::Reduce(op) => {
                exact_or_sum(matches!(op.function, ReduceFunction::Max | ReduceFunction::Min))
            }
            Op::Conv2d(_) | Op::DepthwiseConv2d(_) | Op::TransposeConv2d(_) => Self::Sum,
            Op::Conv3d(_) | Op::FullyConnected(_) | Op::MatMul(_) => Self::Sum,
            Op::IntegerMatMul(_) | Op::Resize(_) | Op::CumSum(_) => Self::Sum,
            Op::Lstm(_) => Self::Recurrent,
            _ => Self::Composite,
        }
    }
}

fn cast(graph: &Graph, layer: &Layer) -> Class {
    let [from, to] = [layer.inputs[0], layer.outputs[0]].map(|id| graph.info(id).data_type());
    // The way to a narrow float may lead through `Float32`, and so round twice.
    let is_wider = from.bits() == 64 || (from.bits() == 32 && from != DataType::Float32);
    if is_wider && to.is_float() && from != to { Class::Rounded } else { Class::Moved }
}

fn unary(function: UnaryFunction) -> Class {
    use UnaryFunction as F;
    match function {
        F::Abs | F::Neg | F::Sign | F::Ceil | F::Floor | F::Round | F::Not | F::IsNan => {
            Class::Exact
        }
        F::Square | F::Sqrt | F::Rsqrt | F::Reciprocal | F::LeakyRelu => Class::Rounded,
        _ => Class::Function,
    }
}

fn binary(function: BinaryFunction) -> Class {
    use BinaryFunction as F;
    match function {
        F::Add | F::Sub | F::Mul | F::Div | F::SquaredDifference | F::Prelu => Class::Rounded,
        F::Pow | F::Atan2 | F::FloorMod | F::Rem => Class::Function,
        _ => Class::Exact,
    }
}
