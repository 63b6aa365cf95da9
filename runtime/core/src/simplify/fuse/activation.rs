//! Fuses a `Clamp` into the layer before it, as that layer's activation.

use tenon_graph::Op;
use tenon_graph::layers::{Binary, BinaryFunction, Bounds, Clamp};

use super::Producer;
use crate::simplify::draft::{Draft, NodeId, ValueId};

pub fn fuse_clamp(draft: &mut Draft, node: NodeId) -> Option<ValueId> {
    let Op::Clamp(clamp) = &draft[node].op else { return None };
    let (input, output) = (draft.info(draft.input(node)), draft.info(draft.output(node)));
    // A clamp that rescales rounds a second time, which an activation would not.
    if input != output || !(input.data_type().is_float() || input.quantization().is_some()) {
        return None;
    }
    let producer = Producer::of(draft, draft.input(node))?;
    let op = with_clamp(&draft[producer.node].op, clamp.bounds)?;
    producer.rebuild(draft, op, &draft[producer.node].inputs.clone())
}

pub fn clamp_extremum(draft: &mut Draft, node: NodeId) -> Option<ValueId> {
    let output = draft.output(node);
    let at_least = draft.with_scalar(output, BinaryFunction::Max);
    let (x, bounds) =
        at_least.map(|(x, min)| (x, Bounds { min, ..Bounds::NONE })).or_else(|| {
            let (x, max) = draft.with_scalar(output, BinaryFunction::Min)?;
            Some((x, Bounds { max, ..Bounds::NONE }))
        })?;
    draft.add(Clamp::new().bounds(bounds), &[x])
}

/// The bounds of `op`'s fused activation. `None` if `op` cannot have an activation.
pub fn activation(op: &Op) -> Option<Bounds> {
    Some(match op {
        Op::Conv2d(layer) => layer.activation,
        Op::DepthwiseConv2d(layer) => layer.activation,
        Op::TransposeConv2d(layer) => layer.activation,
        Op::Conv3d(layer) => layer.activation,
        Op::FullyConnected(layer) => layer.activation,
        Op::Pool2d(layer) => layer.activation,
        Op::Pool3d(layer) => layer.activation,
        Op::Clamp(layer) => layer.bounds,
        // An attribute added to `Binary` later might apply after the activation.
        Op::Binary(layer) => {
            let plain = Binary::new().function(layer.function).activation(layer.activation);
            return (*layer == plain).then_some(layer.activation);
        }
        _ => return None,
    })
}

/// `op` with its activation replaced by `bounds`.
pub fn with_activation(op: &Op, bounds: Bounds) -> Option<Op> {
    // A GEMM kernel may flush subnormals to zero, but a bound such as 1e-38 is meant to exclude 0.
    if op.has_weights() && (bounds.min.is_subnormal() || bounds.max.is_subnormal()) {
        return None;
    }
    Some(match op.clone() {
        Op::Conv2d(layer) => layer.activation(bounds).into(),
        Op::DepthwiseConv2d(layer) => layer.activation(bounds).into(),
        Op::TransposeConv2d(layer) => layer.activation(bounds).into(),
        Op::Conv3d(layer) => layer.activation(bounds).into(),
        Op::FullyConnected(layer) => layer.activation(bounds).into(),
        Op::Pool2d(layer) => layer.activation(bounds).into(),
        Op::Pool3d(layer) => layer.activation(bounds).into(),
        Op::Clamp(layer) => layer.bounds(bounds).into(),
        Op::Binary(layer) => layer.activation(bounds).into(),
        _ => return None,
    })
}

/// `op` with `bounds` applied after its own activation.
pub fn with_clamp(op: &Op, bounds: Bounds) -> Option<Op> {
    with_activation(op, compose(activation(op)?, bounds))
}

pub fn compose(first: Bounds, then: Bounds) -> Bounds {
    let limit = |value: f32| value.max(then.min).min(then.max);
    Bounds { min: limit(first.min), max: limit(first.max) }
}
