//! Normalisations, which Android has along any axis.

use tenon_graph::TensorId;
use tenon_graph::layers::{LayerNorm, Softmax};

use super::Lowering::One;
use super::call::{Setting, int};
use super::{Call, Operation};
use crate::Result;
use crate::error::ensure;
use crate::tflite::dialect::compute;
use crate::tflite::fragment::Value;

pub(super) const OPERATIONS: &[Operation] = &[
    ("INSTANCE_NORMALIZATION", One(instance_normalization)),
    ("L2_NORMALIZATION", One(l2_normalization)),
    ("LOCAL_RESPONSE_NORMALIZATION", One(local_response_normalization)),
    ("LOG_SOFTMAX", One(|c| softmax(c, true))),
    ("SOFTMAX", One(|c| softmax(c, false))),
];

fn softmax(c: &mut Call, log: bool) -> Result<TensorId> {
    let (x, beta, output) = (c.input(0)?, c.real(1)?, c.outputs[0].clone());
    ensure!(beta > 0.0, "its beta must be positive, not {beta}");
    let layer = Softmax::new().beta(beta).axis(c.axis(2)?).log(log);
    compute(c, layer, &[x], &output)
}

/// Applies one of TFLite's operators, which work along the last axis, along `axis`.
fn along(
    c: &mut Call,
    axis: usize,
    operator: &'static str,
    settings: &[Setting],
) -> Result<TensorId> {
    let x = c.input(0)?;
    let mut swapped = Vec::from_iter(0..c.rank(x));
    swapped.swap(axis, c.rank(x) - 1);
    let x = c.transpose(x, &swapped)?;
    let y = c.tflite(operator, settings, &[x])?;
    Ok(c.transpose(y, &swapped)?)
}

fn l2_normalization(c: &mut Call) -> Result<TensorId> {
    c.compute_in_float32()?;
    let axis = c.axis(1)?;
    along(c, axis, "L2_NORMALIZATION", &[])
}

fn local_response_normalization(c: &mut Call) -> Result<TensorId> {
    let mut settings = vec![int("radius", c.int(1)?)];
    for (position, name) in (2..).zip(["bias", "alpha", "beta"]) {
        settings.push((name, Value::Float(c.real(position)?)));
    }
    let axis = c.axis(5)?;
    along(c, axis, "LOCAL_RESPONSE_NORMALIZATION", &settings)
}

/// Each channel of each picture is one row of a `LayerNorm`.
fn instance_normalization(c: &mut Call) -> Result<TensorId> {
    c.compute_in_float32()?;
    let (x, is_nchw) = (c.input(0)?, c.flag(4)?);
    let (gamma, beta, epsilon) = (c.real(1)?, c.real(2)?, c.real(3)?);
    let planes = if is_nchw { x } else { c.transpose(x, [0, 3, 1, 2])? };
    let shape @ [batch, channels, height, width] = c.dimensions(planes)?;
    let rows = c.reshape(planes, [batch, channels, height * width])?;
    let row = c.info(x).with_shape([height * width]);
    let inputs = [rows, c.filled(&row, gamma.into())?, c.filled(&row, beta.into())?];
    let y = c.add(LayerNorm::new().epsilon(epsilon), &inputs)?;
    let y = c.reshape(y, shape)?;
    Ok(if is_nchw { y } else { c.transpose(y, [0, 2, 3, 1])? })
}
