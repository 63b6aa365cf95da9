//! Measures *drift*: how far rounding alone can move a group of layers from the reference.
//!
//! No fixed tolerance suits a group: one layer damps earlier errors and another magnifies them. So
//! the layers, which have each passed alone, are run one by one with rounding-sized noise between
//! them.

use anyhow::Result;
use fastrand::Rng;
use tenon::graph::TensorId;
use tenon::{DataType, Tensor};

use super::stage::{Stage, Values};
use crate::deviation::Deviation;
use crate::numbers;

/// One attempt has no noise, and the others do. There are enough to meet a rare event, such as a
/// tie that breaks the other way, before an error is called a fault.
const ATTEMPTS: u64 = 12;
/// An error of up to this many times the drift is put down to rounding.
const MARGIN: f64 = 2.0;
/// Beyond this, a float stands for a masked element, and noise in it would excuse any error.
const LARGEST_DISTURBED: f64 = 1e30;

/// `excesses` pairs tensors with their errors beyond their own layers' tolerances. Returns the
/// index of the first error that rounding cannot explain, and how much rounding could explain.
pub fn first_unexplained(
    stage: &Stage,
    layers: &[usize],
    reference: &Values,
    excesses: &[(TensorId, f64)],
) -> Result<Option<(usize, f64)>> {
    let mut allowances = vec![0.0; excesses.len()];
    let mut unexplained = (!excesses.is_empty()).then_some(0);
    for attempt in 0..ATTEMPTS {
        if unexplained.is_none() {
            break;
        }
        let random = (attempt > 0).then(|| Rng::with_seed(attempt));
        let Some(values) = one_by_one(stage, layers, reference, random)? else { continue };
        for ((id, _), allowance) in excesses.iter().zip(&mut allowances) {
            let expected = numbers::stored(&reference[id].view());
            let drift = Deviation::between(&expected, &numbers::stored(&values[id].view()));
            *allowance = (MARGIN * drift.greatest).max(*allowance);
        }
        let is_beyond =
            |((_, excess), allowance): (&(_, f64), &f64)| *allowance == 0.0 || excess > allowance;
        unexplained = excesses.iter().zip(&allowances).position(is_beyond);
    }
    Ok(unexplained.map(|index| (index, allowances[index])))
}

/// Runs the layers one by one, with noise on the tensors between them, and returns what they write.
/// Returns nothing if the noise makes a layer fail, as with an index out of range.
fn one_by_one(
    stage: &Stage,
    layers: &[usize],
    reference: &Values,
    mut random: Option<Rng>,
) -> Result<Option<Values>> {
    let (mut written, mut noisy) = (Values::new(), Values::new());
    for (position, layer) in layers.iter().enumerate() {
        let (piece, errors) = &stage.singles[layer];
        let value = |id| noisy.get(&id).or(written.get(&id)).unwrap_or_else(|| &reference[&id]);
        let Ok(outputs) = piece.run(value) else { return Ok(None) };
        for ((&id, output), &error) in piece.outputs.iter().zip(outputs).zip(errors) {
            let reads = |&later: &usize| stage.graph.layers()[later].inputs.contains(&id);
            if let Some(random) = random.as_mut().filter(|_| layers[position..].iter().any(reads)) {
                let is_float16 = stage.arithmetic(*layer)?.float16;
                noisy.insert(id, disturb(&output, error, is_float16, random)?);
            }
            written.insert(id, output);
        }
    }
    Ok(Some(written))
}

/// `tensor` with noise, as from another correct backend. `error` is its layer's measured error.
/// A backend that `is_float16` may keep a tensor in that type inside a subgraph, though it gives the
/// result of a layer alone in float32.
fn disturb(tensor: &Tensor, error: f64, is_float16: bool, random: &mut Rng) -> Result<Tensor> {
    let (info, mut values) = (tensor.info(), numbers::stored(&tensor.view()));
    if info.quantization().is_some() {
        // Move a quarter of the values by a step: a little more than fusion saves in rounding.
        for value in &mut values {
            *value += [-1.0, 1.0].get(random.usize(..8)).unwrap_or(&0.0) * error.max(1.0);
        }
    } else if info.data_type().is_float() {
        let relative = match info.data_type() {
            DataType::BFloat16 => 8e-3,
            DataType::Float16 => 1e-3,
            _ if is_float16 => 1e-3,
            _ => 2e-6,
        };
        // Exact whole numbers are probably sizes, indices or masks, so they get no noise.
        let is_whole = |value: &f64| !value.is_finite() || value.fract() == 0.0;
        if error == 0.0 && info.data_type().bits() > 16 && values.iter().all(is_whole) {
            return Ok(tensor.clone());
        }
        let fractional = || values.iter().filter(|value| !is_whole(value));
        let typical =
            fractional().map(|it| it.abs()).sum::<f64>() / fractional().count().max(1) as f64;
        for value in values.iter_mut().filter(|value| value.abs() < LARGEST_DISTURBED) {
            // Keep zeros and signs, since a square root or a logarithm may follow.
            let reach = (error + relative * (typical + value.abs())).min(value.abs());
            *value += reach * (2.0 * random.f64() - 1.0);
        }
    } else {
        return Ok(tensor.clone());
    }
    numbers::from_stored(info.clone(), values)
}
