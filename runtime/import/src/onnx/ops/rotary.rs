//! Rotary position embeddings.

use tenon_graph::layers::Rotary;
use tenon_graph::{DataType, TensorId};

use super::attention::{merge_heads, split_heads};
use super::{Operator, op};
use crate::Result;
use crate::error::ensure;
use crate::onnx::call::Call;
use crate::onnx::node::Node;
use crate::onnx::program::{Lowering, layers};

pub(super) const OPERATORS: &[Operator] = &[op("RotaryEmbedding", 23, 3..=4, standard)];
pub(super) const MICROSOFT: &[Operator] = &[op("RotaryEmbedding", 1, 4..=4, microsoft)];

/// Turns pairs of the leading elements of each head of `[B, H, L, D]`, by cosines and sines
/// `[B, L, pairs]`. A pair is two neighbours if `is_interleaved`, else one from each half.
pub(super) fn rotate(
    c: &mut Call,
    input: TensorId,
    [cos, sin]: [TensorId; 2],
    is_interleaved: bool,
) -> Result<TensorId> {
    if c.last_size(cos)? == 0 {
        return Ok(input);
    }
    let mut operands = [input, cos, sin];
    if operands.iter().any(|&operand| c.data_type(operand) != c.data_type(input)) {
        operands = [c.widen(input)?, c.widen(cos)?, c.widen(sin)?];
    }
    let y = c.add(Rotary::new().interleaved(is_interleaved), &operands)?;
    c.cast_like(y, input)
}

#[derive(Clone, Copy)]
struct Rotation {
    heads: usize,
    /// How many elements of a head turn, or 0 for all.
    width: usize,
    is_interleaved: bool,
}

impl Rotation {
    fn read(node: &mut Node) -> Result<Self> {
        Ok(Self {
            heads: node.size("num_heads", 0)?,
            width: node.size("rotary_embedding_dim", 0)?,
            is_interleaved: node.flag("interleaved", false)?,
        })
    }

    fn lower(
        self,
        c: &mut Call,
        input: TensorId,
        mut angles: [TensorId; 2],
        positions: Option<TensorId>,
    ) -> Result<TensorId> {
        let x = split_heads(c, input, self.heads)?;
        let width = if self.width == 0 { c.size(x, 3)? } else { self.width };
        for table in &mut angles {
            *table = positions.map_or(Ok(*table), |positions| c.gather(*table, positions, 0))?;
            *table = c.narrow(*table, 2, 0, width / 2)?;
        }
        let y = rotate(c, x, angles, self.is_interleaved)?;
        if c.rank(input) == 3 { merge_heads(c, y) } else { Ok(y) }
    }
}

fn standard(node: &mut Node) -> Result<Lowering> {
    let rotation = Rotation::read(node)?;
    layers(move |c| {
        let ([x, cos, sin], positions) = (c.inputs()?, c.optional(3)?);
        rotation.lower(c, x, [cos, sin], positions)
    })
}

fn microsoft(node: &mut Node) -> Result<Lowering> {
    node.only("is_packed_batching", 0)?;
    ensure!(node.float("scale", 1.0)? == 1.0, "a `scale` other than 1 is unsupported");
    let rotation = Rotation::read(node)?;
    layers(move |c| {
        let [x, mut positions, cos, sin] = c.inputs()?;
        if c.rank(positions) < 2 {
            let steps = c.count_along(DataType::Int64, c.size(x, c.axis(x, -2)?)?, 1, 2)?;
            positions = c.plus(steps, positions)?;
        }
        let implied = c.last_size(x)? / (2 * c.last_size(cos)?).max(1);
        let heads = if rotation.heads == 0 { implied } else { rotation.heads };
        Rotation { heads, ..rotation }.lower(c, x, [cos, sin], Some(positions))
    })
}
