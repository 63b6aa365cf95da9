//! Operators that sample an image at positions that are computed at run time.

use tenon_graph::layers::{BinaryFunction as B, Comparison, MatMul, UnaryFunction as U};
use tenon_graph::{DataType, Shape, TensorId};

use super::convolution::Convolution;
use super::geometry::{positions, volume, windowed_shape};
use super::{Operator, op};
use crate::Result;
use crate::error::{bail, ensure};
use crate::onnx::call::Call;
use crate::onnx::node::Node;
use crate::onnx::program::{Lowering, layers};
use crate::onnx::types;

pub(super) const OPERATORS: &[Operator] = &[
    op("AffineGrid", 20, 2..=2, affine_grid),
    op("DeformConv", 19, 3..=5, deform_conv),
    op("GridSample", 16, 2..=2, grid_sample),
];

pub(super) const MICROSOFT: &[Operator] = &[op("GridSample", 1, 2..=2, grid_sample)];

/// Whole positions along one axis, as floats, and the weights of the samples there.
#[derive(Clone, Copy)]
struct Tap {
    position: TensorId,
    weight: TensorId,
}

type Taps = fn(&mut Call, TensorId) -> Result<Vec<Tap>>;

fn nearest(c: &mut Call, x: TensorId) -> Result<Vec<Tap>> {
    Ok(vec![Tap { position: c.unary(U::Round, x)?, weight: c.scalar_like(x, 1.0)? }])
}

fn linear(c: &mut Call, x: TensorId) -> Result<Vec<Tap>> {
    let below = c.unary(U::Floor, x)?;
    let fraction = c.minus(x, below)?;
    Ok(vec![
        Tap { position: below, weight: c.take_from(1.0, fraction)? },
        Tap { position: c.plus(below, 1.0)?, weight: fraction },
    ])
}

fn cubic(c: &mut Call, x: TensorId) -> Result<Vec<Tap>> {
    /// Keys' kernel with a = -0.75: each tap's weight as a polynomial in the fraction.
    const POLYNOMIALS: [[f64; 4]; 4] = [
        [-0.75, 1.5, -0.75, 0.0],
        [1.25, -2.25, 0.0, 1.0],
        [-1.25, 1.5, 0.75, 0.0],
        [0.75, -0.75, 0.0, 0.0],
    ];
    let below = c.unary(U::Floor, x)?;
    let fraction = c.minus(x, below)?;
    let mut taps = Vec::new();
    for (offset, [leading, rest @ ..]) in (-1..).zip(POLYNOMIALS) {
        let mut weight = c.scalar_like(x, leading)?;
        for coefficient in rest {
            weight = c.times(weight, fraction)?;
            weight = c.plus(weight, coefficient)?;
        }
        taps.push(Tap { position: c.plus(below, f64::from(offset))?, weight });
    }
    Ok(taps)
}

/// What lies outside a picture.
#[derive(Clone, Copy)]
enum Border {
    Zeros,
    Edge,
    /// Mirrored about the centres of the outermost cells if set, else about their outer sides.
    Mirror(bool),
}

impl Tap {
    /// Applies the border rule for an axis of `size`. With `Zeros`, an outside tap reads an extra
    /// cell at index `size`, since a weight of 0 on a real cell would still let its NaN through.
    fn confine(mut self, c: &mut Call, size: usize, border: Border) -> Result<Self> {
        let last = size.saturating_sub(1) as f64;
        if let Border::Mirror(about_centres) = border {
            let far = if about_centres { 2.0 * last } else { 2.0 * last + 1.0 };
            let period = if about_centres { far.max(1.0) } else { far + 1.0 };
            let forth = c.apply(B::FloorMod, self.position, period)?;
            let back = c.take_from(far, forth)?;
            self.position = c.binary(B::Min, forth, back)?;
        }
        let mut position = c.clamp(self.position, 0.0, last as f32)?;
        if let Border::Zeros = border {
            let is_inside = c.test(position, Comparison::Equal, self.position)?;
            self.weight = c.keep(is_inside, self.weight, 0.0)?;
            position = c.keep(is_inside, position, size as f64)?;
        }
        Ok(Self { position, ..self })
    }
}

/// Interpolates `x` `[N, C, ..]`. `pictures` holds batch indices, and each spatial axis has a list
/// of taps. All of these broadcast together, and the result has their axes and then `C`.
fn sample(
    c: &mut Call,
    x: TensorId,
    pictures: TensorId,
    taps: &[Vec<Tap>],
    border: Border,
) -> Result<TensorId> {
    let mut corners = vec![(c.cast(pictures, DataType::Int64)?, c.full_like(x, &[], 1.0)?)];
    let (mut cells, margin) = (c.channels_last(x)?, usize::from(matches!(border, Border::Zeros)));
    for (axis, (taps, size)) in taps.iter().zip(c.spatial(x)?).enumerate() {
        cells = c.pad_axis(cells, 1 + axis, [0, margin], 0.0)?;
        let earlier = std::mem::take(&mut corners);
        for tap in taps {
            let tap = tap.confine(c, size, border)?;
            let (step, factor) =
                (c.cast(tap.position, DataType::Int64)?, c.cast_like(tap.weight, x)?);
            for &(cell, weight) in &earlier {
                let row = c.times(cell, (size + margin) as f64)?;
                corners.push((c.plus(row, step)?, c.times(weight, factor)?));
            }
        }
    }
    let count = c.shape(cells).iter().rev().skip(1).product();
    let cells = c.view(cells, [count, c.size(x, 1)?])?;
    let mut result = None;
    for (cell, weight) in corners {
        let (samples, last) = (c.gather(cells, cell, 0)?, c.rank(weight));
        let weight = c.unsqueeze(weight, &[last])?;
        let term = c.times(samples, weight)?;
        result = Some(result.map_or(Ok(term), |result| c.plus(result, term))?);
    }
    result.map_or_else(|| bail!("it has nothing to sample"), Ok)
}

fn grid_sample(node: &mut Node) -> Result<Lowering> {
    let modes: [(_, Taps); 5] = [
        ("linear", linear),
        ("bilinear", linear),
        ("nearest", nearest),
        ("cubic", cubic),
        ("bicubic", cubic),
    ];
    let (taps_at, is_aligned) = (node.choice("mode", &modes)?, node.flag("align_corners", false)?);
    let borders = [
        ("zeros", Border::Zeros),
        ("border", Border::Edge),
        ("reflection", Border::Mirror(is_aligned)),
    ];
    let border = node.choice("padding_mode", &borders)?;
    layers(move |c| {
        let [x, grid] = c.inputs()?;
        let (sizes, grid) = (c.spatial(x)?, c.widen(grid)?);
        let rank = sizes.len();
        let fits = rank <= 3 && c.rank(grid) == rank + 2 && c.last_size(grid)? == rank;
        ensure!(fits, "the grid {} does not go with {}", c.info(grid), c.info(x));
        let mut taps = Vec::new();
        for (axis, &size) in sizes.iter().enumerate() {
            // The grid lists the innermost axis first, from -1 to 1.
            let relative = c.at(grid, rank + 1, rank - 1 - axis)?;
            let doubled = c.plus(relative, 1.0)?;
            let position = c.times(doubled, (size as f64 - f64::from(is_aligned)) / 2.0)?;
            let position = if is_aligned { position } else { c.minus(position, 0.5)? };
            taps.push(taps_at(c, position)?);
        }
        let (pictures, wide) =
            (c.count_along(DataType::Int64, c.size(x, 0)?, 0, rank + 1)?, c.widen(x)?);
        let y = sample(c, wide, pictures, &taps, border)?;
        let y = c.channels_first(y)?;
        c.cast_like(y, x)
    })
}

fn affine_grid(node: &mut Node) -> Result<Lowering> {
    let is_aligned = node.flag("align_corners", false)?;
    layers(move |c| {
        c.compute_in_float32()?;
        let (matrices, shape) = (c.input(0)?, types::shape(&c.ints(1)?)?);
        let [batch, _, ref sizes @ ..] = *shape else { bail!("{shape:?} is no picture's shape") };
        let rank = sizes.len();
        // Each cell's coordinates, innermost first, and then a 1.
        let points = c.table(c.data_type(matrices), &[sizes, &[rank + 1]].concat(), |index| {
            let Some(axis) = (rank - index % (rank + 1)).checked_sub(1) else { return 1.0 };
            let pitch = sizes[axis + 1..].iter().product::<usize>() * (rank + 1);
            let (cell, size) = ((index / pitch % sizes[axis]) as f64, sizes[axis] as f64);
            if is_aligned {
                2.0 * cell / (size - 1.0).max(1.0) - 1.0
            } else {
                (2.0 * cell + 1.0) / size - 1.0
            }
        })?;
        let points = c.view(points, [sizes.iter().product(), rank + 1])?;
        let grid = c.product(MatMul::new().transpose_b(true), points, matrices)?;
        c.view(grid, [&[batch], sizes, &[rank]].concat())
    })
}

fn deform_conv(node: &mut Node) -> Result<Lowering> {
    let (convolution, parts) = (Convolution::read(node)?, node.count("offset_group", 1)?);
    layers(move |c| {
        c.compute_in_float32()?;
        let ([x, weights, offsets], groups) = (c.inputs()?, convolution.groups);
        let slides = convolution.slides(c, x, weights)?;
        let (batch, channels, filters) = (c.size(x, 0)?, c.size(x, 1)?, c.size(weights, 0)?);
        let fits = channels % parts == 0 && channels % groups == 0 && filters % groups == 0;
        ensure!(fits, "its channels and filters do not divide into its groups");
        let (kernel, windows) = (volume(&slides, |s| s.kernel), volume(&slides, |s| s.count));
        let (pictures, rank) = (batch.saturating_mul(parts), slides.len());
        let offsets = c.view(offsets, [pictures, kernel, rank, windows])?;
        let mut taps = Vec::new();
        for axis in 0..rank {
            let offset = c.at(offsets, 2, axis)?;
            let offset = c.widen(offset)?;
            let regular = c.table(c.data_type(offset), &[kernel, windows], |index| {
                let position =
                    positions(&slides, index % windows, index / windows).nth(rank - 1 - axis);
                position.map_or(0.0, |(_, position)| position as f64)
            })?;
            let position = c.plus(offset, regular)?;
            taps.push(linear(c, position)?);
        }
        let split = Shape::from_iter([pictures, channels / parts].into_iter().chain(c.spatial(x)?));
        let (x, numbers) = (c.view(x, split)?, c.count_along(DataType::Int64, pictures, 0, 3)?);
        let mut samples = sample(c, x, numbers, &taps, Border::Zeros)?;
        if let Some(mask) = c.optional(4)? {
            let mask = c.view(mask, [pictures, kernel, windows, 1])?;
            samples = c.times(samples, mask)?;
        }
        let (samples, depth) =
            (c.channels_first(samples)?, (channels / groups).saturating_mul(kernel));
        let samples = c.view(samples, [batch, groups, depth, windows])?;
        let weights = c.view(weights, [groups, filters / groups, depth])?;
        let y = c.product(MatMul::new(), weights, samples)?;
        let y = c.view(y, windowed_shape(batch, filters, &slides))?;
        let bias = c.optional(3)?.map(|bias| c.along(bias, 1, rank + 2)).transpose()?;
        c.offset(y, bias)
    })
}
