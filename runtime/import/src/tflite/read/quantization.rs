//! The quantization of a tensor.

use tenon_graph::Granularity;

use super::checked_index;
use super::table::Table;
use super::tensor::newer_kind;
use crate::Result;
use crate::budget::Budget;
use crate::error::ensure;
use crate::lower::to_size;
use crate::tflite::description::{Content, Declared};

const AFFINE: u8 = 0;
const BLOCKWISE: u8 = 2;

mod field {
    pub const SCALES: u16 = 2;
    pub const ZERO_POINTS: u16 = 3;
    pub const DETAILS_TYPE: u16 = 4;
    pub const DETAILS: u16 = 5;
    pub const AXIS: u16 = 6;
    pub const COUNT: u16 = 7;
}

mod block_field {
    pub const SCALES: u16 = 0;
    pub const ZERO_POINTS: u16 = 1;
    pub const SIZE: u16 = 2;
    pub const SHAPE: u16 = 3;
    pub const COUNT: u16 = 4;
}

/// Gives `tensors[index]` the quantization in `table`.
pub(super) fn apply(
    table: Table,
    tensors: &mut [Declared],
    index: usize,
    budget: &Budget,
) -> Result<()> {
    let (kind, details) = (table.scalar::<u8>(field::DETAILS_TYPE)?, table.table(field::DETAILS)?);
    let details = details.filter(|_| kind == BLOCKWISE);
    let mut unknown = table.unknown_field("quantization", field::COUNT)?;
    if let Some(details) = details {
        unknown = unknown.or(details.unknown_field("blocks", block_field::COUNT)?);
    }
    if let Some(field) = unknown {
        tensors[index].content = newer_kind(&tensors[index].name, &field);
    } else if kind == AFFINE {
        let (scales, zero_points) =
            (table.vector(field::SCALES)?, table.vector(field::ZERO_POINTS)?);
        tensors[index].quantize(scales, &zero_points, table.scalar(field::AXIS)?)?;
    } else if let Some(details) = details
        && let Some(blocks) = blocks(details, &tensors[index])?
    {
        let scales = numbered(tensors, details.scalar(block_field::SCALES)?)?.clone();
        let zero_points = zero_points(details, tensors)?.cloned();
        tensors[index].quantize_blocks(blocks, &scales, zero_points.as_ref(), budget)?;
    } else {
        tensors[index].content = Content::Unsupported("a custom or multi-axis quantization".into());
    }
    Ok(())
}

fn numbered(tensors: &[Declared], index: i32) -> Result<&Declared> {
    Ok(&tensors[checked_index(index, tensors.len(), "tensor")?])
}

/// The tensor that holds the blocks' zero points, unless they are all zero.
fn zero_points<'a>(details: Table, tensors: &'a [Declared]) -> Result<Option<&'a Declared>> {
    let (index, scales) =
        (details.scalar(block_field::ZERO_POINTS)?, details.scalar(block_field::SCALES)?);
    let counts = [1, numbered(tensors, scales)?.element_count()];
    match index {
        ..0 => Ok(None),
        // 0 is also the field's default, and writers left it so while LiteRT ignored the field. So
        // tensor 0 counts only if it can be the zero points.
        0 => Ok(tensors.first().filter(|first| {
            scales != 0 && first.data.is_some() && counts.contains(&first.element_count())
        })),
        _ => numbered(tensors, index).map(Some),
    }
}

/// The blocks, if they lie along one axis.
fn blocks(details: Table, tensor: &Declared) -> Result<Option<Granularity>> {
    let (shape, rank) = (details.vector::<i32>(block_field::SHAPE)?, tensor.shape.len());
    ensure!(shape.is_empty() || shape.len() == rank, "blocks of {shape:?} do not have its rank");
    let mut long_axes = shape.iter().enumerate().filter(|&(_, &size)| size != 1);
    let (axis, size) = match (long_axes.next(), long_axes.next()) {
        _ if shape.is_empty() => (rank.saturating_sub(1), details.scalar(block_field::SIZE)?),
        (None, _) => (rank - 1, 1),
        (Some((axis, &size)), None) => (axis, size),
        _ => return Ok(None),
    };
    Ok(Some(Granularity::Block { axis, size: to_size(size.into())? }))
}
