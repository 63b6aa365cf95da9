//! For each kind of layer, operands and attributes that go with its first input.

use tenon::graph::layers::{DetectionPostProcess, Gru, Lstm, Slice};
use tenon::graph::{Granularity, Op, TensorId};
use tenon::{DataType, TensorInfo};

use super::builder::{FuzzBuilder, Inputs};
use super::weights;

/// The rank that the first input must have, if there is only one.
pub fn rank_of(kind: &str) -> Option<usize> {
    match kind {
        "Conv3d" | "Pool3d" => Some(5),
        "Conv2d" | "DepthwiseConv2d" | "TransposeConv2d" | "Pool2d" | "Resize" | "Attention"
        | "Rotary" | "RoiAlign" | "IntegerConv2d" => Some(4),
        "Lstm" | "Gru" | "DetectionPostProcess" | "NonMaxSuppression" => Some(3),
        _ => None,
    }
}

/// Sets the attributes that depend on `x`, and gives all the layer's inputs.
pub fn fit(s: &mut FuzzBuilder, op: &mut Op, x: TensorId) -> Inputs {
    let shape = &s.builder.info(x).shape().to_vec();
    let last = shape.last().copied();
    match op {
        Op::Conv2d(conv) => weights::conv2d(s, x, shape, &mut conv.groups),
        Op::Conv3d(conv) => weights::convolution(s, x, shape, &mut conv.groups),
        Op::IntegerConv2d(conv) => weights::integer_convolution(s, shape, &mut conv.groups),
        Op::TransposeConv2d(conv) => weights::convolution(s, x, shape, &mut conv.groups),
        Op::DepthwiseConv2d(_) => weights::depthwise(s, x, last?),
        Op::FullyConnected(layer) => weights::fully_connected(s, layer, x),
        Op::MatMul(product) => {
            let other = multiplier(s, shape, [product.transpose_a, product.transpose_b])?;
            Some(vec![x, s.like(x, &other)?])
        }
        Op::IntegerMatMul(_) => integer_product(s, shape),
        Op::Binary(_) | Op::Compare(_) => {
            let other = s.fuzz.narrowed(shape);
            let mut pair = vec![x, s.like(x, &other)?];
            pair.rotate_left(s.fuzz.below(2));
            Some(pair)
        }
        Op::Select(_) => {
            let [condition, other] = [(); 2].map(|()| s.fuzz.narrowed(shape));
            Some(vec![
                s.operand(TensorInfo::new(DataType::Bool, condition))?,
                x,
                s.like(x, &other)?,
            ])
        }
        Op::BatchNorm(_) => with_vectors(s, x, last?, 4),
        Op::LayerNorm(_) => {
            let count = 1 + s.fuzz.below(2);
            with_vectors(s, x, last?, count)
        }
        Op::Concat(concat) => {
            let mut parts = vec![x];
            for _ in 0..s.fuzz.amount(4).min(40) {
                let mut part = shape.clone();
                *part.get_mut(concat.axis)? = s.fuzz.amount(4);
                parts.push(if s.fuzz.one_in(4) { x } else { s.like(x, &part)? });
            }
            Some(parts)
        }
        Op::Pad(pad) => {
            let is_spatial = s.fuzz.one_in(2);
            let is_padded = |axis| !is_spatial || (1..shape.len() - 1).contains(&axis);
            let cells = |s: &mut FuzzBuilder| {
                (0..shape.len())
                    .map(|axis| if is_padded(axis) { s.fuzz.amount(3) } else { 0 })
                    .collect()
            };
            (pad.before, pad.after) = (cells(s), cells(s));
            Some(if s.fuzz.one_in(3) { vec![x, s.like(x, &[])?] } else { vec![x] })
        }
        Op::Gather(gather) if s.fuzz.one_in(3) => {
            (gather.axis, gather.batch_axes) = (0, 0);
            weights::lookup(s)
        }
        Op::Gather(gather) => {
            gather.batch_axes = gather.batch_axes.min(gather.axis);
            let rank = s.fuzz.below(3);
            let picks = [&shape[..gather.batch_axes], &s.fuzz.shape(rank)].concat();
            Some(vec![x, s.indices(&picks, *shape.get(gather.axis)?)?])
        }
        Op::GatherElements(gather) => Some(vec![x, element_indices(s, shape, gather.axis)?.0]),
        Op::ScatterElements(scatter) => {
            let (indices, picks) = element_indices(s, shape, scatter.axis)?;
            Some(vec![x, indices, s.like(x, &picks)?])
        }
        Op::GatherNd(gather) => {
            gather.batch_axes = gather.batch_axes.min(shape.len());
            Some(vec![x, coordinates(s, shape, gather.batch_axes)?.0])
        }
        Op::ScatterNd(_) => {
            let (indices, picks) = coordinates(s, shape, 0)?;
            Some(vec![x, indices, s.like(x, &picks)?])
        }
        Op::UpdateSlice(update) => {
            let mut rows = shape.clone();
            let size = rows.get_mut(update.axis)?;
            *size = s.fuzz.size().min(*size);
            let last_start = shape[update.axis] - *size;
            let count = if update.axis > 0 { s.fuzz.pick(&[1, shape[0]]) } else { 1 };
            let starts = s.counts(count, last_start)?;
            // Only an input that nothing else reads can be updated in place.
            let info = s.builder.info(x).clone();
            let data = if update.in_place { s.source(info, false)? } else { x };
            Some(vec![data, s.like(x, &rows)?, starts])
        }
        Op::Attention(layer) => attention(s, x, shape, layer.counted),
        Op::Rotary(_) => {
            let &[batch, _, length, depth] = &shape[..] else { return None };
            let mut angles = s.fuzz.narrowed(&[batch, length]);
            angles.push(s.fuzz.pick(&[depth / 2, 1, depth / 4]));
            Some(vec![x, s.like(x, &angles)?, s.like(x, &angles)?])
        }
        Op::Lstm(layer) => lstm(s, layer, x, shape),
        Op::Gru(layer) => gru(s, layer, x, shape),
        Op::Fft(layer) => {
            layer.length = s.fuzz.size().min(1000);
            let signals = [shape, &[s.fuzz.pick(&[1, 2])][..]].concat();
            Some(vec![if matches!(last, Some(1 | 2)) { x } else { s.like(x, &signals)? }])
        }
        Op::RoiAlign(_) => {
            let count = s.fuzz.size();
            Some(vec![x, s.like(x, &[count, 4])?, s.indices(&[count], shape[0])?])
        }
        Op::DetectionPostProcess(layer) => detection(s, layer, x, shape),
        Op::NonMaxSuppression(_) => Some(vec![s.like(x, &[shape[0], shape[2], 4])?, x]),
        op => fit_alone(s, op, shape).map(|()| vec![x]),
    }
}

/// For the layers with one input.
fn fit_alone(s: &mut FuzzBuilder, op: &mut Op, shape: &[usize]) -> Option<()> {
    let fuzz = &mut s.fuzz;
    match op {
        Op::Reduce(reduce) => reduce.axes = (0..shape.len()).filter(|_| fuzz.one_in(2)).collect(),
        Op::TopK(top) => top.k = top.k.min(*shape.get(top.axis)?),
        Op::Reshape(reshape) => {
            let (mut rest, rank) = (shape.iter().product::<usize>(), fuzz.any_rank());
            for _ in 1..rank {
                let size = Some(fuzz.size()).filter(|&it| it > 0 && rest.is_multiple_of(it));
                reshape.shape.push(size.unwrap_or(1));
                rest /= size.unwrap_or(1);
            }
            reshape.shape.insert(fuzz.below(rank), rest);
        }
        Op::Transpose(transpose) => {
            (0..shape.len())
                .for_each(|axis| transpose.axes.insert(axis - fuzz.below(axis + 1), axis));
        }
        Op::Split(split) => {
            let mut rest = *shape.get(split.axis)?;
            for _ in 0..fuzz.amount(4).min(40) {
                split.sizes.push(fuzz.size().min(rest));
                rest -= split.sizes.last()?;
            }
            split.sizes.push(rest);
        }
        Op::Slice(slice) => shape.iter().for_each(|&size| cut(s, slice, size)),
        Op::Broadcast(wider) => {
            wider.shape =
                shape.iter().map(|&size| if size == 1 { fuzz.size() } else { size }).collect();
        }
        _ => {}
    }
    Some(())
}

fn cut(s: &mut FuzzBuilder, slice: &mut Slice, size: usize) {
    let (start, step, wanted) = match s.fuzz.below(2) {
        0 => (0, 1, size),
        _ => (
            s.fuzz.amount(size),
            s.fuzz.pick(&[1, 1, -1, 2, -3, 0, isize::MIN, isize::MAX]),
            s.fuzz.size(),
        ),
    };
    let room = match step {
        _ if start >= size => 0,
        0 => usize::MAX,
        ..0 => start / step.unsigned_abs() + 1,
        _ => (size - start).div_ceil(step.unsigned_abs()),
    };
    slice.starts.push(start);
    slice.steps.push(step);
    slice.sizes.push(wanted.min(room));
}

fn with_vectors(s: &mut FuzzBuilder, x: TensorId, length: usize, count: usize) -> Inputs {
    [Some(x)].into_iter().chain((0..count).map(|_| s.like(x, &[length]))).collect()
}

/// The shape of what `shape` can be multiplied by.
fn multiplier(s: &mut FuzzBuilder, shape: &[usize], transposed: [bool; 2]) -> Option<Vec<usize>> {
    let (batch, matrix) = shape.split_last_chunk::<2>()?;
    let mut other = [matrix[usize::from(!transposed[0])], s.fuzz.size()];
    other.rotate_left(transposed[1].into());
    Some([&s.fuzz.narrowed(batch), &other[..]].concat())
}

fn integer_product(s: &mut FuzzBuilder, shape: &[usize]) -> Inputs {
    let shapes = [shape.to_vec(), multiplier(s, shape, [false; 2])?];
    let mut inputs = Vec::new();
    for (place, shape) in shapes.into_iter().enumerate() {
        let data_type = s.fuzz.pick(&[DataType::Uint8, DataType::Int8]);
        let mut zeros = s.fuzz.narrowed(&shape);
        zeros[shape.len() - 1 - place] = 1;
        let operand = TensorInfo::new(data_type, shape);
        inputs
            .insert(place, if place == 0 { s.source(operand, false) } else { s.operand(operand) }?);
        inputs.push(s.operand(TensorInfo::new(data_type, zeros))?);
    }
    Some(inputs)
}

/// The indices, and the shape of what they pick.
fn element_indices(
    s: &mut FuzzBuilder,
    shape: &[usize],
    axis: usize,
) -> Option<(TensorId, Vec<usize>)> {
    let mut picks = s.fuzz.narrowed(shape);
    *picks.get_mut(axis)? = s.fuzz.size();
    Some((s.indices(&picks, shape[axis])?, picks))
}

fn coordinates(
    s: &mut FuzzBuilder,
    shape: &[usize],
    batch: usize,
) -> Option<(TensorId, Vec<usize>)> {
    let (rank, depth) = (s.fuzz.below(3), s.fuzz.below(shape.len() - batch + 1));
    let outer = [&shape[..batch], &s.fuzz.shape(rank)].concat();
    let shortest = shape[batch..][..depth].iter().min().map_or(1, |&size| size);
    let indices = s.indices(&[&outer, &[depth][..]].concat(), shortest)?;
    Some((indices, [&outer, &shape[batch + depth..]].concat()))
}

fn attention(s: &mut FuzzBuilder, x: TensorId, shape: &[usize], counted: bool) -> Inputs {
    let &[batch, heads, length, depth] = shape else { return None };
    let groups = s.fuzz.pick(&[heads, 1, if heads.is_multiple_of(2) { heads / 2 } else { 1 }]);
    // A cache has several blocks of keys.
    let sources = s.fuzz.size().saturating_add(s.fuzz.pick(&[length, 0, 64, 200]));
    let width = s.fuzz.size();
    let mut inputs = vec![
        x,
        s.like(x, &[batch, groups, sources, depth])?,
        s.like(x, &[batch, groups, sources, width])?,
    ];
    if s.fuzz.one_in(2) {
        let mask = s.fuzz.narrowed(&[batch, heads, length, sources]);
        inputs.push(s.like(x, &mask)?);
    }
    if counted {
        inputs.push(s.counts(batch, sources)?);
    }
    Some(inputs)
}

fn lstm(s: &mut FuzzBuilder, layer: &Lstm, x: TensorId, shape: &[usize]) -> Inputs {
    use DataType::{Int8, Int16, Int32};
    let (&[steps, batch, depth], cells) = (shape, s.fuzz.size()) else { return None };
    let width = if layer.projection { s.fuzz.size() } else { cells };
    let rows = cells.checked_mul(layer.gate_count())?;
    let mut operands = vec![
        (Int8, vec![batch, width]),
        (Int16, vec![batch, cells]),
        (Int8, vec![rows, depth]),
        (Int8, vec![rows, width]),
        (Int32, vec![rows]),
    ];
    operands.extend(layer.peephole.then(|| (Int16, vec![rows - cells])));
    operands.extend(layer.layer_norm.then(|| (Int16, vec![rows])));
    if layer.projection {
        operands.extend([(Int8, vec![width, cells]), (Int32, vec![width])]);
    }
    let (info, mut inputs) = (s.builder.info(x).clone(), vec![x]);
    for (place, (data_type, shape)) in operands.into_iter().enumerate() {
        let by =
            if place > 1 && s.fuzz.one_in(3) { Granularity::Axis(0) } else { Granularity::Tensor };
        let operand = match data_type {
            _ if info.quantization().is_none() => info.with_shape(shape),
            Int32 => TensorInfo::new(Int32, shape),
            _ => s.fuzz.quantized(data_type, &shape, by),
        };
        let is_constant = !s.fuzz.one_in(32);
        inputs.push(s.source(operand, is_constant)?);
    }
    if layer.lengths {
        inputs.insert(3, s.counts(batch, steps)?);
    }
    Some(inputs)
}

fn gru(s: &mut FuzzBuilder, layer: &Gru, x: TensorId, shape: &[usize]) -> Inputs {
    let (&[steps, batch, depth], cells) = (shape, s.fuzz.size()) else { return None };
    let rows = cells.checked_mul(layer.part_count())?;
    let mut inputs = vec![x, s.like(x, &[batch, cells])?];
    if layer.lengths {
        inputs.push(s.counts(batch, steps)?);
    }
    for shape in [&[rows, depth][..], &[rows, cells], &[rows], &[rows]] {
        let is_constant = !s.fuzz.one_in(32);
        inputs.push(s.source(s.builder.info(x).with_shape(shape), is_constant)?);
    }
    Some(inputs)
}

fn detection(
    s: &mut FuzzBuilder,
    layer: &mut DetectionPostProcess,
    x: TensorId,
    shape: &[usize],
) -> Inputs {
    let &[_, anchors, columns] = shape else { return None };
    layer.classes = columns.saturating_sub(s.fuzz.below(2));
    let fields = 4 + s.fuzz.below(3);
    Some(vec![
        s.like(x, &[1, anchors, fields])?,
        s.like(x, &[1, anchors, columns])?,
        s.like(x, &[anchors, 4])?,
    ])
}
