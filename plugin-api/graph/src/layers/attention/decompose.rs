//! `Attention` in simpler layers. What level 2 added goes first, and leaves a level-1 `Attention`.

use super::Attention;
use crate::layers::widen::in_float32;
use crate::layers::{
    BinaryFunction, Compare, Comparison, MatMul, Reduce, ReduceFunction, Select, Softmax,
    UnaryFunction,
};
use crate::{DataType, Error, GraphBuilder, Limits, Result, Tensor, TensorId, TensorInfo};

/// What a hiding mask does to a score.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Masking {
    Add,
    Replace,
}

pub(super) fn decompose(
    layer: &Attention,
    b: &mut GraphBuilder,
    inputs: &[TensorId],
    masking: Masking,
) -> Result<Option<Vec<TensorId>>> {
    in_float32(b, inputs, |b, inputs| {
        Ok(vec![if layer.counted || layer.window > 0 {
            with_explicit_mask(layer, b, inputs)?
        } else if layer.zeroes_nan_weights {
            with_guard(layer, b, inputs)?
        } else {
            spell_out(layer, b, inputs, masking)?
        }])
    })
}

fn shape_of(b: &GraphBuilder, id: TensorId) -> [usize; 4] {
    std::array::from_fn(|axis| b.info(id).shape()[axis])
}

/// Attends to every key, under a mask that holds the counts, the window and causality.
fn with_explicit_mask(
    layer: &Attention,
    b: &mut GraphBuilder,
    inputs: &[TensorId],
) -> Result<TensorId> {
    use BinaryFunction::{Add, Max, Min};

    let lacking = || Error::Graph("an Attention lacks some of its inputs".into());
    let ([queries, mut keys, mut values], mask, counts) =
        layer.roles(inputs).ok_or_else(lacking)?;
    let ([batch, _, length, _], [.., sources, _]) = (shape_of(b, queries), shape_of(b, keys));
    let compare = |b: &mut GraphBuilder, comparison, operands: [TensorId; 2]| {
        b.add(Compare::new().comparison(comparison), &operands)
    };
    let (zero, hidden) = (scalar(b, 0.0)?, scalar(b, f32::NEG_INFINITY)?);
    let numbers = count_from(b, 0, [1, 1, 1, sources])?;
    let mut count = count_from(b, sources as i32, [1; 4])?;
    let mut mask = mask.unwrap_or(zero);
    if let Some(counts) = counts {
        let (counts, none) = (b.reshape(counts, [batch, 1, 1, 1])?, count_from(b, 0, [1; 4])?);
        let counts = b.add(Max, &[counts, none])?;
        count = b.add(Min, &[counts, count])?;
        let is_filled = compare(b, Comparison::Less, [numbers, count])?;
        mask = b.add(Select::new(), &[is_filled, mask, hidden])?;
        // A backend that only adds the mask would spread any NaN that the unused rows hold.
        let is_filled = b.reshape(is_filled, [batch, 1, sources, 1])?;
        for rows in [&mut keys, &mut values] {
            *rows = b.add(Select::new(), &[is_filled, *rows, zero])?;
        }
    }
    let edges = [
        (layer.causal && length > 1, 0, Comparison::LessOrEqual),
        (layer.window > 0, layer.window as i32, Comparison::Greater),
    ];
    for (_, back, comparison) in edges.into_iter().filter(|(applies, ..)| *applies) {
        let offsets = count_from(b, -(length as i32) - back, [1, 1, length, 1])?;
        let edge = b.add(Add, &[count, offsets])?;
        let is_seen = compare(b, comparison, [numbers, edge])?;
        mask = b.add(Select::new(), &[is_seen, mask, hidden])?;
    }
    b.add(layer.clone().counted(false).window(0).causal(false), &[queries, keys, values, mask])
}

/// Where the result is NaN, gives `sum(0 * values)`, which is zero unless the values caused the NaN.
fn with_guard(layer: &Attention, b: &mut GraphBuilder, inputs: &[TensorId]) -> Result<TensorId> {
    let result = b.add(layer.clone().zeroes_nan_weights(false), inputs)?;
    let (shape @ [batch, heads, length, width], groups) =
        (shape_of(b, result), shape_of(b, inputs[2])[1]);
    let (result, zero) =
        (b.reshape(result, [batch, groups, heads / groups * length, width])?, scalar(b, 0.0)?);
    let zeroed = b.add(BinaryFunction::Mul, &[inputs[2], zero])?;
    let instead = b.add(Reduce::new().function(ReduceFunction::Sum).axes(vec![2]), &[zeroed])?;
    let is_nan = b.add(UnaryFunction::IsNan, &[result])?;
    let guarded = b.add(Select::new(), &[is_nan, instead, result])?;
    b.reshape(guarded, shape)
}

fn spell_out(
    layer: &Attention,
    b: &mut GraphBuilder,
    inputs: &[TensorId],
    masking: Masking,
) -> Result<TensorId> {
    let ([batch, heads, length, depth], [_, groups, sources, width]) =
        (shape_of(b, inputs[0]), shape_of(b, inputs[2]));
    // The heads of a group share their keys, so they are just more rows of one product.
    let rows = heads / groups * length;
    let mut queries = b.reshape(inputs[0], [batch, groups, rows, depth])?;
    if layer.scale != 1.0 {
        let scale = scalar(b, layer.scale)?;
        queries = b.add(BinaryFunction::Mul, &[queries, scale])?;
    }
    let products = b.add(MatMul::new().transpose_b(true), &[queries, inputs[1]])?;
    let mut scores = b.reshape(products, [batch, heads, length, sources])?;
    if layer.soft_cap != 0.0 {
        let cap = scalar(b, layer.soft_cap)?;
        let relative = b.add(BinaryFunction::Div, &[scores, cap])?;
        let squashed = b.add(UnaryFunction::Tanh, &[relative])?;
        scores = b.add(BinaryFunction::Mul, &[squashed, cap])?;
    }
    let mut masks = Vec::from_iter(inputs.get(3).copied());
    if layer.causal && length > 1 {
        masks.push(b.constant(causal_mask(b.limits(), length, sources)?)?);
    }
    for &mask in &masks {
        scores = b.add(BinaryFunction::Add, &[scores, mask])?;
        if masking == Masking::Replace {
            let limit = scalar(b, Attention::HIDING_MASK)?;
            let hides =
                b.add(Compare::new().comparison(Comparison::LessOrEqual), &[mask, limit])?;
            scores = b.add(Select::new(), &[hides, mask, scores])?;
        }
    }
    let weights = b.add(Softmax::new().axis(3), &[scores])?;
    let weights = b.reshape(weights, [batch, groups, rows, sources])?;
    let mixed = if masking == Masking::Replace && !masks.is_empty() {
        mix_seen_values(b, weights, inputs[2])?
    } else {
        b.add(MatMul::new(), &[weights, inputs[2]])?
    };
    b.reshape(mixed, [batch, heads, length, width])
}

/// `weights` times `values`, where a weight of zero cancels even NaN or infinity. Those are left out
/// of the product, and the results in which they have any weight become NaN.
fn mix_seen_values(b: &mut GraphBuilder, weights: TensorId, values: TensorId) -> Result<TensorId> {
    let (zero, one, nan) = (scalar(b, 0.0)?, scalar(b, 1.0)?, scalar(b, f32::NAN)?);
    let zero_if_finite = b.add(BinaryFunction::Mul, &[values, zero])?;
    let is_special = b.add(UnaryFunction::IsNan, &[zero_if_finite])?;
    let finite = b.add(Select::new(), &[is_special, zero, values])?;
    let marks = b.add(Select::new(), &[is_special, one, zero])?;
    let mixed = b.add(MatMul::new(), &[weights, finite])?;
    let share = b.add(MatMul::new(), &[weights, marks])?;
    let is_spoilt = b.add(Compare::new().comparison(Comparison::Greater), &[share, zero])?;
    b.add(Select::new(), &[is_spoilt, nan, mixed])
}

fn scalar(b: &mut GraphBuilder, value: f32) -> Result<TensorId> {
    b.constant(Tensor::from_slice([1; 4], &[value])?)
}

/// A constant of consecutive `Int32` values.
fn count_from(b: &mut GraphBuilder, first: i32, shape: [usize; 4]) -> Result<TensorId> {
    let values = Vec::from_iter((first..).take(shape.iter().product()));
    b.constant(Tensor::from_slice(shape, &values)?)
}

fn causal_mask(limits: &Limits, length: usize, sources: usize) -> Result<Tensor> {
    let info = TensorInfo::new(DataType::Float32, [1, 1, length, sources]);
    limits.check_tensor(&info, "causal mask")?;
    let mut mask = Tensor::zeros(info)?;
    for (query, row) in mask.as_mut_slice::<f32>()?.chunks_mut(sources).enumerate() {
        row[query + sources - length + 1..].fill(f32::NEG_INFINITY);
    }
    Ok(mask)
}
