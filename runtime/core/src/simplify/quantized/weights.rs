//! The weights and biases of quantized convolutions and fully connected layers.

use tenon_graph::layers::Quantize;
use tenon_graph::{DataType, Granularity, Op, Quantization, TensorInfo};

use super::layers::stored_activation;
use super::stored::stored;
use crate::simplify::draft::{Draft, NodeId, ValueId, Values};

/// The relative difference allowed between a bias's scale and `input_scale * weight_scale`.
const SCALE_TOLERANCE: f32 = 1e-6;

/// `FullyConnected` reads quantized weights as they are, at a fraction of their size as floats.
pub fn keep_weights_quantized(draft: &mut Draft, node: NodeId) -> Option<ValueId> {
    let Op::FullyConnected(_) = draft[node].op else { return None };
    let mut inputs = draft[node].inputs.clone();
    if !draft.is_f32(inputs[1]) || !draft.is_foldable(inputs[1]) {
        return None;
    }
    inputs[1] = stored(draft, inputs[1]).filter(|&it| draft.info(it).data_type().bits() <= 8)?;
    draft.name_after(node);
    draft.add(draft[node].op.clone(), &inputs)
}

/// The inputs of the integer form of a float layer with weights.
pub fn integer_operands(draft: &mut Draft, node: NodeId, output: &TensorInfo) -> Option<Values> {
    let input = stored_activation(draft, draft.input(node))?;
    let weights = stored(draft, draft[node].inputs[1])?;
    let units = sum_units(draft, input, weights)?;
    let mut inputs = Values::from_slice(&[input, weights]);
    if let Some(&bias) = draft[node].inputs.get(2) {
        let is_wide = draft.info(input).data_type().bits() > 8;
        let as_stored = stored(draft, bias).filter(|&bias| is_in_units(draft.info(bias), &units));
        inputs.push(as_stored.or_else(|| round_bias(draft, bias, units, is_wide, output))?);
    }
    Some(inputs)
}

/// The scales of the integer sums of a layer with weights: one, or one for each channel.
pub fn sum_units(draft: &Draft, input: ValueId, weights: ValueId) -> Option<Vec<f32>> {
    let (input_scale, _) = draft.info(input).uniform_quantization()?;
    // No integer layer takes blocks, whose scales should stay in the file.
    let is_in_blocks = |it: &&Quantization| matches!(it.granularity(), Granularity::Block { .. });
    let label = draft.info(weights).quantization().filter(|it| !is_in_blocks(it))?;
    let units = Vec::from_iter(label.scales().iter().map(|scale| scale * input_scale));
    units.iter().all(|&unit| unit.is_normal() && unit > 0.0).then_some(units)
}

fn is_in_units(bias: &TensorInfo, units: &[f32]) -> bool {
    let Some(label) = bias.quantization() else { return false };
    let pairs = label.scales().iter().cycle().zip(units.iter().cycle());
    matches!(bias.data_type(), DataType::Int32 | DataType::Int64)
        && !matches!(label.granularity(), Granularity::Block { .. })
        && label.zero_points().iter().all(|&zero_point| zero_point == 0)
        && pairs
            .take(bias.element_count())
            .all(|(s, unit)| (s - unit).abs() <= unit * SCALE_TOLERANCE)
}

/// Quantizes a float bias to the accumulator's scales, `units`. `None` if the accumulator could
/// overflow, or if rounding could cost more than half a step of the output.
pub fn round_bias(
    draft: &mut Draft,
    bias: ValueId,
    units: Vec<f32>,
    is_wide: bool,
    output: &TensorInfo,
) -> Option<ValueId> {
    let (data_type, room) =
        if is_wide { (DataType::Int64, 1u64 << 46) } else { (DataType::Int32, 1 << 30) };
    let (step, _) = output.uniform_quantization()?;
    let fits = |(bias, &unit): (&f32, &f32)| unit <= step && (bias / unit).abs() < room as f32;
    if !draft.floats(bias)?.iter().zip(units.iter().cycle()).all(fits) {
        return None;
    }
    let granularity = if units.len() == 1 { Granularity::Tensor } else { Granularity::Axis(0) };
    let zero_points = vec![0; units.len()];
    let label = Quantization::new(granularity, units, zero_points);
    let info = TensorInfo::new(data_type, draft.shape(bias)).with_quantization(label);
    draft.add_as(Quantize::new(), &[bias], info)
}
