//! Weights of 4 or 8 bits with a scale for each block, as language models are shipped.

use tenon_graph::layers::{BinaryFunction, FullyConnected};
use tenon_graph::{DataType, Granularity, Quantization, TensorId, TensorInfo};

use super::quantize::Scaling;
use super::{Operator, op};
use crate::Result;
use crate::budget::try_collect;
use crate::error::{bail, ensure, invalid};
use crate::lower::{BYTES_PER_SCALE, resolve_axis, to_f32s, to_f64s, zero_points_for};
use crate::onnx::call::Call;
use crate::onnx::literal::Literal;
use crate::onnx::node::Node;
use crate::onnx::program::{Lowering, layers};

pub(super) const OPERATORS: &[Operator] = &[
    op("GatherBlockQuantized", 1, 3..=4, gather)
        .note("rows of a constant matrix of 4 or 8 bits, with its blocks along the rows"),
    op("MatMulNBits", 1, 3..=6, mat_mul_n_bits)
        .note("constant weights of 4 or 8 bits, whole zero points, no `g_idx`"),
];

/// Only the rows that are asked for are unpacked, since the table is a whole vocabulary.
fn gather(node: &mut Node) -> Result<Lowering> {
    let axes = [node.int("gather_axis", 0)?, node.int("quantize_axis", 1)?];
    let (block, bits) = (node.count("block_size", 128)?, node.int("bits", 4)?);
    ensure!(matches!(bits, 4 | 8), "`bits` = {bits} is unsupported");
    let mut table = node.constant(0).ok_or_else(|| invalid!("its data must be constant"))?.clone();
    let stored = table.info.data_type();
    let is_usual = resolve_axis(axes[0], 2)? == 0 && resolve_axis(axes[1], 2)? == 1;
    let (true, &[rows, columns]) = (is_usual, table.info.shape()) else {
        bail!("only the rows of a matrix that is quantized along them can be gathered");
    };
    let (bytes, default_zero) = match stored {
        DataType::Uint8 => (columns, 1 << (bits - 1)),
        DataType::Int4 | DataType::Uint4 if columns % 2 == 0 => (columns / 2, 0),
        _ => bail!("data of {} is unsupported", table.info),
    };
    table.info = TensorInfo::new(DataType::Uint8, [rows, bytes]);
    layers(move |c| {
        let (table, indices, scales) = (c.literal(&table)?, c.input(1)?, c.input(2)?);
        for by_block in c.optional(3)?.into_iter().chain([scales]) {
            c.dimensions::<2>(by_block)?;
        }
        let rows_of = |c: &mut Call, x| {
            let rows = c.gather(x, indices, 0)?;
            if bits == 4 { nibbles(c, rows, stored == DataType::Int4) } else { Ok(rows) }
        };
        let (values, scales) = (rows_of(c, table)?, c.gather(scales, indices, 0)?);
        let zero_points = match c.optional(3)? {
            None => c.scalar_like(values, default_zero.into())?,
            Some(packed) if stored == DataType::Uint8 => {
                let (rows, blocks) = (rows_of(c, packed)?, c.last_size(scales)?);
                c.narrow(rows, c.rank(rows) - 1, 0, blocks)?
            }
            Some(narrow) => {
                let wide = c.cast_like(narrow, values)?;
                c.gather(wide, indices, 0)?
            }
        };
        let to = c.data_type(scales);
        Scaling::in_blocks(scales, zero_points, block).dequantize(c, values, to)
    })
}

/// The halves of each byte along the last axis, low first, as `Int8`.
fn nibbles(c: &mut Call, bytes: TensorId, is_signed: bool) -> Result<TensorId> {
    let rank = c.rank(bytes);
    let raised = c.apply(BinaryFunction::ShiftLeft, bytes, 4.0)?;
    let high = c.stack(&[raised, bytes], rank)?;
    let high = c.cast(high, if is_signed { DataType::Int8 } else { DataType::Uint8 })?;
    let halves = c.apply(BinaryFunction::ShiftRight, high, 4.0)?;
    let halves = c.cast(halves, DataType::Int8)?;
    c.flatten_from(halves, rank - 1)
}

fn mat_mul_n_bits(node: &mut Node) -> Result<Lowering> {
    // The level only permits a less precise product.
    node.ignore(&["accuracy_level"]);
    node.only("weight_prepacked", 0)?;
    node.refuse_input(4, "g_idx")?;
    let (units, depth) = (node.count("N", None)?, node.count("K", None)?);
    let block = node.count("block_size", None)?;
    let weights = block_weights(node, [units, depth.next_multiple_of(block)], block)?;
    layers(move |c| {
        let x = c.input(0)?;
        ensure!(c.last_size(x)? == depth, "{} does not end in {depth}", c.info(x));
        // The file stores whole blocks, so pad the input to a multiple of the block size.
        let x = c.pad_axis(x, c.rank(x) - 1, [0, depth.next_multiple_of(block) - depth], 0.0)?;
        let inputs = Vec::from_iter([x, c.literal(&weights)?].into_iter().chain(c.optional(5)?));
        Ok(c.add(FullyConnected::new(), &inputs)?)
    })
}

/// The file's own bytes, described as a matrix that is quantized in blocks.
fn block_weights(node: &mut Node, shape: [usize; 2], block: usize) -> Result<Literal> {
    let data_type = match node.int("bits", 4)? {
        4 => DataType::Uint4,
        8 => DataType::Uint8,
        bits => bail!("`bits` = {bits} is unsupported"),
    };
    let constant =
        |index| node.constant(index).ok_or_else(|| invalid!("its weights must be constant"));
    let counts = [2, 3].map(|index| node.constant(index).map_or(0, |it| it.info.element_count()));
    node.budget().keep(counts[0].max(counts[1]).saturating_mul(BYTES_PER_SCALE))?;
    let value = |index| -> Result<_> { Ok(constant(index)?.view()?.to_tensor()?) };
    let scales = to_f32s(&value(2)?)?;
    let zero_points = if !node.has_input(3) {
        zero_points_for(&scales, &[1 << (data_type.bits() - 1)])?
    } else if data_type == DataType::Uint4 && constant(3)?.info.data_type() == DataType::Uint8 {
        // Each row starts at a whole byte.
        let blocks = shape[1] / block;
        let rows = constant(3)?.data.bytes()?.chunks(blocks.div_ceil(2));
        let nibbles = |byte: &u8| [byte & 0xf, byte >> 4].map(i32::from);
        try_collect(rows.flat_map(|row| row.iter().flat_map(nibbles).take(blocks)))?
    } else {
        let zero_points = to_f64s(&value(3)?)?;
        ensure!(zero_points.iter().all(|z| z.fract() == 0.0), "its zero points must be whole");
        try_collect(zero_points.iter().map(|&zero_point| zero_point as i32))?
    };
    let quantization =
        Quantization::new(Granularity::Block { axis: 1, size: block }, scales, zero_points);
    let info = TensorInfo::new(data_type, shape).with_quantization(quantization);
    let weights = Literal { info, ..constant(1)?.clone() };
    weights.info.validate()?;
    ensure!(
        weights.data.size() == weights.info.byte_size(),
        "its weights are not {}",
        weights.info
    );
    Ok(weights)
}
