//! Which operators can be traced with an axis that [grows](crate::growth), and shape arithmetic on
//! sizes that depend on the cache's length.

use tenon_graph::layers::{BinaryFunction, Comparison};
use tenon_graph::{DataType, Layer, Op, TensorId};

use super::program::Value;
use super::small;
use crate::Result;
use crate::error::ensure;
use crate::growth::Extent;
use crate::tracer::Tracer;

/// The lowerings of these either ask for true sizes, or put no size into a constant. Any other might
/// take the size of a full cache for the true one. Sorted.
#[rustfmt::skip]
const KNOW_GROWTH: &[&str] = &[
    "Abs", "Add", "And", "Attention", "BitwiseAnd", "BitwiseNot", "BitwiseOr", "Cast", "CastLike",
    "Ceil", "Clip", "Concat", "ConstantOfShape", "Cos", "CumSum", "Div", "Dropout", "Equal", "Exp",
    "Expand", "Flatten", "Floor", "Gather", "GatherND", "Greater", "GreaterOrEqual", "Identity",
    "If", "IsInf", "IsNaN", "Less", "LessOrEqual", "Log", "MatMul", "Max", "Min", "Mod", "Mul",
    "Neg", "Not", "Or", "Pow", "Range", "Reciprocal", "ReduceMax", "ReduceMin", "ReduceSum",
    "Reshape", "Round", "ScatterND", "Shape", "Sigmoid", "Sign", "Sin", "Slice", "Softmax", "Split",
    "Sqrt", "Squeeze", "Sub", "Sum", "Tanh", "Tile", "Transpose", "Trilu", "Unsqueeze", "Where",
    "Xor",
    "com.microsoft::FusedMatMul", "com.microsoft::GroupQueryAttention",
    "com.microsoft::MultiHeadAttention",
];

/// Follows the growth through the layers that a node has become, and updates its `results`.
/// `was_touched` says whether the node read a padded tensor, or its subgraphs depend on the length.
pub(super) fn follow(
    tracer: &mut Tracer<'_>,
    operator: &str,
    was_touched: bool,
    results: &mut [Value],
) -> Result<()> {
    ensure!(
        !was_touched || KNOW_GROWTH.binary_search(&operator).is_ok(),
        "this operator cannot take a tensor that grows with the cache"
    );
    tracer.follow_growth(results.iter_mut().filter_map(|value| match value {
        Value::Tensor(id) => Some(id),
        _ => None,
    }))
}

/// Like [`small::fold`], for layers that read sizes which depend on the length.
pub(super) fn fold(tracer: &mut Tracer<'_>, first_layer: usize, id: TensorId) -> Result<TensorId> {
    let is_candidate = tracer.known_extents(id).is_none() && small::is_short(tracer, first_layer);
    let lengths = tracer.lengths();
    let extents = is_candidate.then(|| evaluate(tracer, first_layer, id)).flatten();
    let extents = extents.and_then(|[first, last]| {
        first.into_iter().zip(last).map(|(a, b)| Extent::through(lengths, [a, b])).collect()
    });
    let Some::<Vec<_>>(extents) = extents else { return Ok(id) };
    let info = tracer.info(id).clone();
    tracer.extents(info.data_type(), info.shape(), &extents)
}

/// The elements of `id` at the least and at the greatest length, if they change evenly in between.
fn evaluate(tracer: &mut Tracer<'_>, first_layer: usize, id: TensorId) -> Option<[Vec<i64>; 2]> {
    if let Some(known) = tracer.known_extents(id) {
        return Some(tracer.lengths().map(|length| known.iter().map(|it| it.at(length)).collect()));
    }
    if !small::is_small(tracer.info(id)) || tracer.is_padded(id) {
        return None;
    }
    let is_producer = |layer: &&Layer| layer.outputs == [id];
    let Some(layer) = tracer.graph().layers()[first_layer..].iter().find(is_producer).cloned()
    else {
        let values = tracer.is_constant(id).then(|| tracer.read_i64s(id).ok())??;
        return Some([values.clone(), values]);
    };
    let inputs = layer.inputs.iter().map(|&input| evaluate(tracer, first_layer, input));
    let inputs = inputs.collect::<Option<Vec<_>>>()?;
    let (first, output) = (tracer.info(*layer.inputs.first()?), tracer.info(id));
    let at = |end: usize, op: &Op| {
        small::apply(op, first, inputs.iter().map(|input| input[end].clone()).collect(), output)
    };
    // Whether the operands are in the same order at both ends, and so all the way.
    let is_settled = |comparison: Comparison| {
        let op = tenon_graph::layers::Compare::new().comparison(comparison).into();
        at(0, &op).is_some_and(|first| Some(first) == at(1, &op))
    };
    let is_fixed = |input: usize| inputs[input][0] == inputs[input][1];
    let is_even = (0..inputs.len()).all(is_fixed)
        || match &layer.op {
            Op::Binary(binary) => match binary.function {
                BinaryFunction::Add | BinaryFunction::Sub => true,
                BinaryFunction::Mul => is_fixed(0) || is_fixed(1),
                BinaryFunction::Min | BinaryFunction::Max => {
                    is_settled(Comparison::Less) || is_settled(Comparison::Greater)
                }
                _ => false,
            },
            Op::Compare(compare) if compare.comparison == Comparison::Equal => {
                is_settled(Comparison::Less) && is_settled(Comparison::Greater)
            }
            Op::Compare(compare) => is_settled(compare.comparison),
            Op::Cast(_) if output.data_type() == DataType::Bool => {
                let [first, last] =
                    inputs[0].each_ref().map(|end| end.iter().map(|it| it.signum()));
                first.eq(last)
            }
            Op::Gather(_) => is_fixed(1),
            // The rest of what `small::apply` knows only moves elements.
            _ => true,
        };
    is_even.then(|| Some([at(0, &layer.op)?, at(1, &layer.op)?]))?
}

#[cfg(test)]
mod tests {
    #[test]
    fn the_operators_are_sorted() {
        assert!(super::KNOW_GROWTH.is_sorted());
    }
}
