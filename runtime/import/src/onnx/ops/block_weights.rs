//! Weights of 2, 4 or 8 bits with a scale for each block, as language models are shipped.
//!
//! Weights, scales and zero points all stay in the file. An embedding and a last product that name
//! the same ones get the same constant and the same quantization, so a backend packs them once.

use tenon_graph::layers::{FullyConnected, InputPrecision};
use tenon_graph::{
    ConstantTensor, DataType, Granularity, Quantization, TensorId, TensorInfo, ZeroPoints,
};

use super::quantize::Scaling;
use super::{Operator, op};
use crate::Result;
use crate::budget::try_collect;
use crate::error::{bail, ensure, invalid};
use crate::lower::{BYTES_PER_SCALE, resolve_axis, stored_scales, to_f32s, to_f64s};
use crate::onnx::call::Call;
use crate::onnx::literal::Literal;
use crate::onnx::node::Node;
use crate::onnx::program::{Lowering, layers};

pub(super) const OPERATORS: &[Operator] = &[
    op("GatherBlockQuantized", 1, 3..=4, gather)
        .note("rows of a constant matrix of 2, 4 or 8 bits, with its blocks along the rows"),
    op("MatMulNBits", 1, 3..=6, mat_mul_n_bits)
        .note("constant weights of 2, 4 or 8 bits, whole zero points, no `g_idx`"),
];

/// The `accuracy_level` at which the input may be rounded to 8 bits.
const INT8_ACCURACY: i64 = 4;

/// A matrix whose rows are cut into blocks.
#[derive(Clone, Copy)]
struct Blocks {
    data_type: DataType,
    shape: [usize; 2],
    size: usize,
    /// The zero point if the node has none.
    default_zero: i32,
}

fn mat_mul_n_bits(node: &mut Node) -> Result<Lowering> {
    // The other levels permit 16-bit floats, which are no faster.
    let precision = match node.int("accuracy_level", 0)? {
        INT8_ACCURACY => InputPrecision::Int8,
        _ => InputPrecision::Full,
    };
    node.only("weight_prepacked", 0)?;
    node.refuse_input(4, "g_idx")?;
    let (units, depth) = (node.count("N", None)?, node.count("K", None)?);
    let (data_type, size) = (unsigned_type(node)?, node.count("block_size", None)?);
    let padded = depth.next_multiple_of(size);
    let weights = Blocks::in_bytes(data_type, [units, padded], size).weights(node, 1)?;
    layers(move |c| {
        let x = c.input(0)?;
        ensure!(c.last_size(x)? == depth, "{} does not end in {depth}", c.info(x));
        // The file stores whole blocks, so pad the input to a multiple of the block size.
        let x = c.pad_axis(x, c.rank(x) - 1, [0, padded - depth], 0.0)?;
        let inputs = Vec::from_iter([x, c.literal(&weights)?].into_iter().chain(c.optional(5)?));
        Ok(c.add(FullyConnected::new().input_precision(precision), &inputs)?)
    })
}

fn gather(node: &mut Node) -> Result<Lowering> {
    let axes = [node.int("gather_axis", 0)?, node.int("quantize_axis", 1)?];
    let (size, unsigned) = (node.count("block_size", 128)?, unsigned_type(node)?);
    let table = node.constant(0).ok_or_else(|| invalid!("its data must be constant"))?.clone();
    let is_usual = resolve_axis(axes[0], 2)? == 0 && resolve_axis(axes[1], 2)? == 1;
    let (true, &[rows, columns]) = (is_usual, table.info.shape()) else {
        bail!("only the rows of a matrix that is quantized along them can be gathered");
    };
    let blocks = match table.info.data_type() {
        DataType::Uint8 => Blocks::in_bytes(unsigned, [rows, columns * 8 / unsigned.bits()], size),
        data_type if data_type.bits() < 8 => {
            Blocks { data_type, shape: [rows, columns], size, default_zero: 0 }
        }
        _ => bail!("data of {} is unsupported", table.info),
    };
    if (2..4).any(|index| node.has_input(index) && node.constant(index).is_none()) {
        return gather_with_computed_scales(node, table, blocks);
    }
    for Literal { info, .. } in (2..4).filter_map(|index| node.constant(index)) {
        ensure!(info.rank() == 2, "it needs a tensor of rank 2, not {info}");
    }
    let table = blocks.weights(node, 0)?;
    layers(move |c| {
        let (table, indices, scales) = (c.literal(&table)?, c.input(1)?, c.input(2)?);
        let (rows, data_type) = (c.gather(table, indices, 0)?, c.data_type(scales));
        c.cast(rows, data_type)
    })
}

/// Picks the stored integers, and scales them by arithmetic.
fn gather_with_computed_scales(node: &Node, table: Literal, blocks: Blocks) -> Result<Lowering> {
    let [rows, count] = blocks.grid();
    node.budget().keep(rows.saturating_mul(BYTES_PER_SCALE))?;
    let (ones, zeros) = (try_collect((0..rows).map(|_| 1.0))?, try_collect((0..rows).map(|_| 0))?);
    let table = blocks.describe(&table, Quantization::new(Granularity::Axis(0), ones, zeros))?;
    layers(move |c| {
        let (table, indices, scales) = (c.literal(&table)?, c.input(1)?, c.input(2)?);
        for by_block in c.optional(3)?.into_iter().chain([scales]) {
            c.dimensions::<2>(by_block)?;
        }
        let (values, scales) = (c.gather(table, indices, 0)?, c.gather(scales, indices, 0)?);
        let values = c.cast(values, DataType::Int16)?;
        let zero_points = match c.optional(3)? {
            None => c.scalar_like(values, blocks.default_zero.into())?,
            Some(bytes) if c.data_type(bytes) == DataType::Uint8 => {
                let bytes = c.gather(bytes, indices, 0)?;
                let rows = unpack(c, bytes, blocks.data_type.bits())?;
                c.narrow(rows, c.rank(rows) - 1, 0, count)?
            }
            Some(narrow) => {
                let wide = c.cast_like(narrow, values)?;
                c.gather(wide, indices, 0)?
            }
        };
        let to = c.data_type(scales);
        Scaling::in_blocks(scales, zero_points, blocks.size).dequantize(c, values, to)
    })
}

/// The unsigned fields of each byte along the last axis, low bits first.
fn unpack(c: &mut Call, bytes: TensorId, bits: usize) -> Result<TensorId> {
    let (per_byte, rank) = (8 / bits, c.rank(bytes));
    let field = |at: usize| (((at / per_byte) >> (at % per_byte * bits)) % (1 << bits)) as f64;
    let fields = c.table(DataType::Uint8, &[256, per_byte], field)?;
    let bytes = c.cast(bytes, DataType::Int32)?;
    let fields = c.gather(fields, bytes, 0)?;
    c.flatten_from(fields, rank - 1)
}

fn unsigned_type(node: &mut Node) -> Result<DataType> {
    Ok(match node.int("bits", 4)? {
        2 => DataType::Uint2,
        4 => DataType::Uint4,
        8 => DataType::Uint8,
        bits => bail!("`bits` = {bits} is unsupported"),
    })
}

impl Blocks {
    /// For unsigned elements that the file declares as bytes.
    fn in_bytes(data_type: DataType, shape: [usize; 2], size: usize) -> Self {
        Self { data_type, shape, size, default_zero: 1 << (data_type.bits() - 1) }
    }

    /// The shape of the scales.
    fn grid(&self) -> [usize; 2] {
        [self.shape[0], self.shape[1].div_ceil(self.size)]
    }

    /// The input `index`, quantized by the scales and zero points in the inputs 2 and 3.
    fn weights(&self, node: &Node, index: usize) -> Result<Literal> {
        let constant = |index| {
            node.constant(index).ok_or_else(|| invalid!("its weights and scales must be constant"))
        };
        let zero_points = node.has_input(3).then(|| constant(3)).transpose()?;
        self.describe(constant(index)?, self.quantization(node, constant(2)?, zero_points)?)
    }

    fn describe(&self, bytes: &Literal, quantization: Quantization) -> Result<Literal> {
        let info = TensorInfo::new(self.data_type, self.shape).with_quantization(quantization);
        info.validate()?;
        ensure!(bytes.data.size() == info.byte_size(), "its weights are not {info}");
        Ok(Literal { info, ..bytes.clone() })
    }

    fn quantization(
        &self,
        node: &Node,
        scales: &Literal,
        zero_points: Option<&Literal>,
    ) -> Result<Quantization> {
        let (granularity, [rows, count]) =
            (Granularity::Block { axis: 1, size: self.size }, self.grid());
        let view = |literal: &Literal, data_type, shape: [usize; 2]| {
            ConstantTensor::new(TensorInfo::new(data_type, shape), literal.data.clone())
                .map_err(|error| crate::Error::from(error).in_tensor(&literal.name))
        };
        let zero_points = match zero_points.map(|it| (it, it.info.data_type())) {
            None => ZeroPoints::Shared(self.default_zero),
            // Each row starts at a whole byte.
            Some((bytes, DataType::Uint8)) => {
                let padded = count.next_multiple_of(8 / self.data_type.bits());
                ZeroPoints::Stored(view(bytes, self.data_type, [rows, padded])?)
            }
            Some((packed, data_type)) if data_type == self.data_type => {
                ZeroPoints::Stored(view(packed, data_type, [rows, count])?)
            }
            Some((numbers, _)) => return listed(node, granularity, [scales, numbers]),
        };
        let scales = view(scales, scales.info.data_type(), [rows, count])?;
        stored_scales(granularity, scales, zero_points)
    }
}

/// For zero points that the file holds as floats.
fn listed(
    node: &Node,
    granularity: Granularity,
    parameters: [&Literal; 2],
) -> Result<Quantization> {
    let [scales, zero_points] = parameters;
    let count = scales.info.element_count().max(zero_points.info.element_count());
    node.budget().keep(count.saturating_mul(BYTES_PER_SCALE))?;
    let zero_points = to_f64s(&zero_points.view()?.to_tensor()?)?;
    ensure!(zero_points.iter().all(|z| z.fract() == 0.0), "its zero points must be whole");
    let zero_points = try_collect(zero_points.iter().map(|&zero_point| zero_point as i32))?;
    Ok(Quantization::new(granularity, to_f32s(&scales.view()?.to_tensor()?)?, zero_points))
}
