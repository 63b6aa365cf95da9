//! Moves the `Add` after a quantized `FullyConnected` into its bias.
//!
//! Exporters write a linear layer as `MatMul` and `Add`, and a QDQ quantizer then rounds between them.

use tenon_graph::layers::{BinaryFunction, Bounds};
use tenon_graph::{Op, TensorInfo};

use super::is_plain_rounding;
use super::weights::{round_bias, sum_units};
use crate::simplify::draft::{Draft, NodeId, ValueId};
use crate::simplify::fuse::activation::{activation, compose, with_activation};

/// One integer layer that gives the result of the float `Add` at `node`, clamped to `bounds`, as `output`.
pub fn fuse_bias(
    draft: &mut Draft,
    node: NodeId,
    bounds: Bounds,
    output: &TensorInfo,
) -> Option<ValueId> {
    let (BinaryFunction::Add, [a, b], own) = draft.bounded_binary(draft.output(node))? else {
        return None;
    };
    let (sums, bias) = if draft.is_foldable(b) { (a, b) } else { (b, a) };
    let dequantize =
        draft.private_producer(sums).filter(|&it| matches!(draft[it].op, Op::Dequantize(_)))?;
    let rounded = draft.input(dequantize);
    let product = draft.private_producer(rounded)?;
    let (op @ Op::FullyConnected(_), &[input, weights]) =
        (&draft[product].op, &draft[product].inputs[..])
    else {
        return None;
    };
    let channels = *output.shape().last()?;
    let fits = activation(op) == Some(Bounds::NONE)
        && is_plain_rounding(draft.name(rounded), [product, node].map(|it| &*draft[it].name))
        && draft.shape(rounded) == output.shape()
        && draft.shape(bias).last() == Some(&channels);
    let op = with_activation(op, compose(own, bounds)).filter(|_| fits)?;
    draft.name_after(product);
    let (bias, units) = (draft.reshape(bias, &[channels])?, sum_units(draft, input, weights)?);
    let bias = round_bias(draft, bias, units, draft.data_type(input).bits() > 8, output)?;
    draft.add_as(op, &[input, weights, bias], output.clone())
}
