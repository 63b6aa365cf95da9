//! Experimental operators that the standard has dropped. Old converters wrote them, and ONNX
//! Runtime still runs them.

use tenon_graph::layers::UnaryFunction;

use super::activation::by_name;
use super::{Operator, op};
use crate::Result;
use crate::error::ensure;
use crate::onnx::node::Node;
use crate::onnx::program::{Lowering, layers};

const NOTE: &str = "as ONNX Runtime defines it";

pub(super) const OPERATORS: &[Operator] = &[
    op("Affine", 1, 1..=1, by_name).note(NOTE),
    op("Crop", 1, 1..=1, crop).note(NOTE),
    op("ImageScaler", 1, 1..=1, scale).note(NOTE),
    op("ParametricSoftplus", 1, 1..=1, parametric_softplus).note(NOTE),
    op("Scale", 1, 1..=1, scale).note(NOTE),
    op("ScaledTanh", 1, 1..=1, by_name).note(NOTE),
];

/// One factor, and then a bias for each channel if there are any.
fn scale(node: &mut Node) -> Result<Lowering> {
    let (factor, biases) = (node.float("scale", 1.0)?, node.floats("bias")?);
    layers(move |c| {
        c.compute_in_float32()?;
        let x = c.input(0)?;
        let y = c.scaled(x, factor)?;
        let Some(biases) = &biases else { return Ok(y) };
        let channels = c.size(x, 1)?;
        ensure!(biases.len() == channels, "`bias` needs {channels} values");
        let biases = c.table(c.data_type(x), &[channels], |channel| biases[channel].into())?;
        let biases = c.along(biases, 1, c.rank(x))?;
        c.plus(y, biases)
    })
}

fn parametric_softplus(node: &mut Node) -> Result<Lowering> {
    let (alpha, beta) = (node.float("alpha", 1.0)?, node.float("beta", 1.0)?);
    layers(move |c| {
        c.compute_in_float32()?;
        let x = c.input(0)?;
        let x = c.scaled(x, beta)?;
        let y = c.unary(UnaryFunction::Softplus, x)?;
        c.scaled(y, alpha)
    })
}

/// `border` is left, top, right and bottom. `scale`, a height and a width, overrides the last two.
fn crop(node: &mut Node) -> Result<Lowering> {
    let (border, stated) = (node.sizes("border", 0)?, node.sizes("scale", 0)?);
    ensure!(border.len() == 4, "`border` must have 4 values");
    ensure!(matches!(stated.len(), 0 | 2), "`scale` must have 2 values");
    layers(move |c| {
        let mut y = c.movable(0)?;
        for (side, [before, after]) in [[1, 3], [0, 2]].into_iter().enumerate() {
            let rest = c.size(y, 2 + side)?.saturating_sub(border[before] + border[after]);
            y = c.narrow(y, 2 + side, border[before], stated.get(side).copied().unwrap_or(rest))?;
        }
        Ok(y)
    })
}
