//! Random operators. Each is plain layers over noise that the host draws for every run.

use tenon_graph::layers::{Comparison, CumSum, GatherElements, UnaryFunction};
use tenon_graph::{DataType, TensorId};

use super::activation::softmax;
use super::{Operator, op};
use crate::Result;
use crate::error::ensure;
use crate::onnx::call::Call;
use crate::onnx::node::Node;
use crate::onnx::program::{Lowering, layers};
use crate::onnx::types;

pub(super) const OPERATORS: &[Operator] = &[
    op("Bernoulli", 15, 1..=1, bernoulli),
    op("Dropout", 7, 1..=3, dropout).outputs(2),
    op("Multinomial", 7, 1..=1, multinomial),
    op("RandomNormal", 1, 0..=0, normal),
    op("RandomNormalLike", 1, 1..=1, normal),
    op("RandomUniform", 1, 0..=0, uniform),
    op("RandomUniformLike", 1, 1..=1, uniform),
];

fn seed(node: &mut Node) -> Result<Option<u32>> {
    Ok(node.optional_float("seed")?.map(f32::to_bits))
}

fn normal(node: &mut Node) -> Result<Lowering> {
    let (mean, deviation) = (node.float("mean", 0.0)?, node.float("scale", 1.0)?);
    scaled_noise(node, true, deviation.into(), mean.into())
}

fn uniform(node: &mut Node) -> Result<Lowering> {
    let (low, high) = (f64::from(node.float("low", 0.0)?), f64::from(node.float("high", 1.0)?));
    scaled_noise(node, false, high - low, low)
}

fn scaled_noise(node: &mut Node, is_normal: bool, scale: f64, offset: f64) -> Result<Lowering> {
    let (seed, data_type) = (seed(node)?, node.data_type("dtype")?);
    let stated =
        (!node.has_input(0)).then(|| types::shape(&node.required_ints("shape")?)).transpose()?;
    layers(move |c| {
        let (default, shape) = match &stated {
            Some(shape) => (DataType::Float32, shape.clone()),
            None => c.labelled(0).map(|x| (c.data_type(x), c.shape(x)))?,
        };
        let noise = c.draw(shape, is_normal, seed)?;
        let y = c.scaled(noise, scale)?;
        let y = if offset == 0.0 { y } else { c.plus(y, offset)? };
        c.cast(y, data_type.unwrap_or(default))
    })
}

/// Draws a uniform number in `[0, 1)` for each element of `like`, and compares it with `bound`.
fn compare_uniform(
    c: &mut Call,
    like: TensorId,
    seed: Option<u32>,
    comparison: Comparison,
    bound: TensorId,
) -> Result<TensorId> {
    let (noise, bound) = (c.draw(c.shape(like), false, seed)?, c.widen(bound)?);
    let noise = c.cast_like(noise, bound)?;
    c.test(noise, comparison, bound)
}

fn bernoulli(node: &mut Node) -> Result<Lowering> {
    let (seed, data_type) = (seed(node)?, node.data_type("dtype")?);
    layers(move |c| {
        let chance = c.input(0)?;
        let is_hit = compare_uniform(c, chance, seed, Comparison::Less, chance)?;
        let data_type = data_type.unwrap_or(c.data_type(chance));
        c.cast(is_hit, data_type)
    })
}

fn dropout(node: &mut Node) -> Result<Lowering> {
    // `ratio` is an attribute only in old opsets, which have no training mode.
    node.ignore(&["ratio"]);
    let (seed, has_bool_mask) = (node.optional_int("seed")?.map(|it| it as u32), node.opset >= 10);
    layers(move |c| {
        let input = c.input(0)?;
        // The mask grows with a key-value cache wherever the input does.
        let sizes = c.true_shape(input)?;
        let growing = (0..sizes.len()).filter(|&axis| sizes[axis].slope != 0);
        if c.optional_int(2)?.is_none_or(|training| training == 0) {
            let mask_type = if has_bool_mask { DataType::Bool } else { c.data_type(input) };
            let mask = c.full(mask_type, &c.shape(input), 1.0)?;
            c.set_growing(mask, growing);
            return Ok(vec![input, mask]);
        }
        let x = c.widen(input)?;
        let ratio = c.optional(1)?.map_or_else(|| c.scalar_like(x, 0.5), Ok)?;
        let ratio = c.view(ratio, [])?;
        let ratio = c.cast_like(ratio, x)?;
        let is_kept = compare_uniform(c, x, seed, Comparison::GreaterOrEqual, ratio)?;
        c.set_growing(is_kept, growing);
        let share = c.take_from(1.0, ratio)?;
        let y = c.over(x, share)?;
        let y = c.keep(is_kept, y, 0.0)?;
        Ok(vec![c.cast_like(y, input)?, is_kept])
    })
}

/// Each sample is the first class whose cumulative probability exceeds a uniform number.
fn multinomial(node: &mut Node) -> Result<Lowering> {
    let (seed, samples) = (seed(node)?, node.count("sample_size", 1)?);
    let data_type = node.data_type("dtype")?.unwrap_or(DataType::Int32);
    layers(move |c| {
        let logits = c.input(0)?;
        let ([batch, classes], logits) = (c.dimensions(logits)?, c.widen(logits)?);
        ensure!(classes > 0, "it has no class to draw");
        // As in ONNX Runtime, a class whose logit is not finite is never drawn.
        let magnitudes = c.unary(UnaryFunction::Abs, logits)?;
        let is_finite = c.test(magnitudes, Comparison::Less, f64::INFINITY)?;
        let logits = c.keep(is_finite, logits, f64::NEG_INFINITY)?;
        let chances = softmax(c, logits, 1)?;
        let cumulative = c.add(CumSum::new().axis(1), &[chances])?;
        // Rounding leaves the total a little off 1.
        let total = c.narrow(cumulative, 1, classes - 1, 1)?;
        let noise = c.draw([batch, samples].into_iter().collect(), false, seed)?;
        let noise = c.cast_like(noise, total)?;
        let targets = c.times(noise, total)?;
        let drawn = count_up_to(c, cumulative, targets)?;
        c.cast(drawn, data_type)
    })
}

/// How many of a row's ascending values, without its last, are at most each of the row's targets.
/// It is a binary search, with one round of layers for each bit of the answer.
fn count_up_to(c: &mut Call, ascending: TensorId, targets: TensorId) -> Result<TensorId> {
    let count = c.size(ascending, 1)?;
    let width = count.next_power_of_two();
    let candidates = c.narrow(ascending, 1, 0, count - 1)?;
    let padded = c.pad_axis(candidates, 1, [1, width - count], f64::INFINITY)?;
    let mut found = c.full(DataType::Int64, &c.shape(targets), 0.0)?;
    for bit in (0..width.ilog2()).rev() {
        let probe = c.plus(found, (1u64 << bit) as f64)?;
        let value = c.add(GatherElements::new().axis(1), &[padded, probe])?;
        let is_within = c.test(value, Comparison::LessOrEqual, targets)?;
        found = c.select(is_within, probe, found)?;
    }
    Ok(found)
}
