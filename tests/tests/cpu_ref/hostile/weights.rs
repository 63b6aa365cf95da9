//! Operands for the layers with weights, in every form in which weights are stored.

use tenon::graph::layers::{FullyConnected, Gather};
use tenon::graph::{Granularity, TensorId};
use tenon::{DataType, TensorInfo};

use super::builder::{FuzzBuilder, Inputs};

/// CpuAcc keeps more weights than this as narrow as they are stored.
pub const MOST_SMALL_WEIGHTS: usize = 1 << 16;

/// Around the lengths of blocks, and of one pass over a long sum.
const DEPTHS: [usize; 10] = [64, 16, 32, 47, 48, 96, 130, 272, 608, 1201];

fn taps(s: &mut FuzzBuilder) -> usize {
    if s.fuzz.one_in(4) { s.fuzz.size() } else { s.fuzz.pick(&[1, 3, 1, 2]) }
}

/// A few filters of this `depth`, or enough to make the weights large.
fn filter_count(s: &mut FuzzBuilder, depth: usize) -> usize {
    let least = if depth >= 32 && s.fuzz.one_in(3) { MOST_SMALL_WEIGHTS / depth } else { 0 };
    s.fuzz.size().saturating_add(least)
}

/// The shape of the weights of a convolution whose input has `shape`.
fn filters(s: &mut FuzzBuilder, shape: &[usize], groups: &mut usize) -> Option<Vec<usize>> {
    let channels = *shape.last()?;
    if !channels.is_multiple_of(*groups) {
        *groups = channels;
    }
    let square = s.fuzz.one_in(2).then(|| taps(s));
    let mut weights = Vec::from_iter((2..shape.len()).map(|_| square.unwrap_or_else(|| taps(s))));
    weights.push(channels.checked_div(*groups)?);
    let depth = weights.iter().copied().fold(*groups, usize::saturating_mul);
    weights.insert(0, filter_count(s, depth).checked_mul(*groups)?);
    Some(weights)
}

pub fn conv2d(s: &mut FuzzBuilder, x: TensorId, shape: &[usize], groups: &mut usize) -> Inputs {
    let shape = filters(s, shape, groups)?;
    let weights = match s.fuzz.below(4) {
        2 if s.builder.info(x).data_type() == DataType::Float32 => short_floats(s, &shape),
        3 if s.builder.info(x).data_type().is_float() => bytes(s, &shape, 0),
        _ => usual(s, x, &shape, 0),
    };
    let weights = s.operand(weights)?;
    with_bias(s, [x, weights], shape[0])
}

pub fn convolution(
    s: &mut FuzzBuilder,
    x: TensorId,
    shape: &[usize],
    groups: &mut usize,
) -> Inputs {
    let shape = filters(s, shape, groups)?;
    let weights = usual(s, x, &shape, 0);
    let weights = s.operand(weights)?;
    with_bias(s, [x, weights], shape[0])
}

pub fn depthwise(s: &mut FuzzBuilder, x: TensorId, channels: usize) -> Inputs {
    let shape = [1, taps(s), taps(s), channels * s.fuzz.pick(&[1, 1, 1, 2, 3, 0])];
    let weights = usual(s, x, &shape, 3);
    let weights = s.operand(weights)?;
    with_bias(s, [x, weights], shape[3])
}

pub fn integer_convolution(s: &mut FuzzBuilder, shape: &[usize], groups: &mut usize) -> Inputs {
    let weights = filters(s, shape, groups)?;
    let [left, right] = [(); 2].map(|()| s.fuzz.pick(&[DataType::Uint8, DataType::Int8]));
    let zeros = s.fuzz.pick(&[1, weights[0]]);
    Some(vec![
        s.source(TensorInfo::new(left, shape), false)?,
        s.operand(TensorInfo::new(right, weights))?,
        s.operand(TensorInfo::new(left, [1]))?,
        s.operand(TensorInfo::new(right, [zeros]))?,
    ])
}

pub fn fully_connected(s: &mut FuzzBuilder, layer: &mut FullyConnected, mut x: TensorId) -> Inputs {
    if s.fuzz.one_in(2) {
        // As in a language model.
        let shape = [s.fuzz.size(), s.fuzz.pick(&DEPTHS)];
        let floats = TensorInfo::new(DataType::Float32, shape);
        let info = if s.fuzz.one_in(4) { s.fuzz.info(&shape) } else { floats };
        x = s.source(info, false)?;
    }
    let (data_type, depth) = (s.builder.info(x).data_type(), *s.builder.info(x).shape().last()?);
    let count = filter_count(s, depth);
    layer.transposed_weights &= data_type.is_float();
    let shape = if layer.transposed_weights { [depth, count] } else { [count, depth] };
    let weights = match s.fuzz.below(4) {
        1 if data_type == DataType::Float32 => short_floats(s, &shape),
        2 | 3 if data_type.is_float() && !layer.transposed_weights => quantized_rows(s, shape),
        _ => usual(s, x, &shape, 0),
    };
    let weights = s.operand(weights)?;
    if !layer.transposed_weights && s.fuzz.one_in(4) {
        // The weights are also the embeddings.
        let picks = [1 + s.fuzz.below(5)];
        let indices = s.indices(&picks, count)?;
        x = s.builder.add(Gather::new(), &[weights, indices]).unwrap_or(x);
    }
    with_bias(s, [x, weights], count)
}

/// A table of quantized rows, and indices into it.
pub fn lookup(s: &mut FuzzBuilder) -> Inputs {
    let width = if s.fuzz.one_in(4) { s.fuzz.size() } else { s.fuzz.pick(&DEPTHS) };
    let (rows, picks) = (s.fuzz.size(), s.fuzz.shape(1));
    let table = quantized_rows(s, [rows, width]);
    Some(vec![s.operand(table)?, s.indices(&picks, rows)?])
}

/// Weights in the form of `x`, whose filters lie along `axis`.
fn usual(s: &mut FuzzBuilder, x: TensorId, shape: &[usize], axis: usize) -> TensorInfo {
    match s.builder.info(x).quantization() {
        None => s.builder.info(x).with_shape(shape),
        Some(_) => bytes(s, shape, axis),
    }
}

fn bytes(s: &mut FuzzBuilder, shape: &[usize], axis: usize) -> TensorInfo {
    let by = s.fuzz.pick(&[Granularity::Tensor, Granularity::Axis(axis)]);
    let data_type = s.fuzz.pick(&[DataType::Int8, DataType::Uint8]);
    s.fuzz.quantized(data_type, shape, by)
}

fn short_floats(s: &mut FuzzBuilder, shape: &[usize]) -> TensorInfo {
    TensorInfo::new(s.fuzz.pick(&[DataType::Float16, DataType::BFloat16]), shape)
}

/// Mostly by row, or in blocks that a kernel can take whole.
fn quantized_rows(s: &mut FuzzBuilder, shape: [usize; 2]) -> TensorInfo {
    let by = match s.fuzz.below(4) {
        0 => Granularity::Axis(0),
        1 | 2 => Granularity::Block { axis: 1, size: s.fuzz.pick(&[32, 16, 48, 64, 128]) },
        _ => s.fuzz.granularity(2),
    };
    s.stored(&shape, by)
}

/// The operands, and perhaps a bias for this many `filters`.
fn with_bias(s: &mut FuzzBuilder, [x, weights]: [TensorId; 2], filters: usize) -> Inputs {
    if !s.fuzz.one_in(2) {
        return Some(vec![x, weights]);
    }
    let sums = if s.fuzz.one_in(8) { DataType::Int64 } else { DataType::Int32 };
    let bias = match s.builder.info(x).quantization() {
        None => s.builder.info(x).with_shape([filters]),
        Some(_) if s.fuzz.one_in(8) => s.fuzz.quantized(sums, &[filters], Granularity::Axis(0)),
        Some(_) => TensorInfo::new(sums, [filters]),
    };
    Some(vec![x, weights, s.operand(bias)?])
}
