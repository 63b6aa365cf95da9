//! MediaPipe's operators that crop a region of interest, or *part*, from a face (version 2).
//!
//! A `[1, 4, 4]` matrix maps the part's coordinates to the whole image's. Only its effect on
//! `(x, y, 0, 1)` matters.

use tenon_graph::layers::{
    BinaryFunction, Comparison, Gather, MatMul, ReduceFunction, UnaryFunction,
};
use tenon_graph::{DataType, TensorId};

use super::creation::counting;
use super::padding::pad_by;
use super::{Operator, Prepared, Site, custom, one};
use crate::Result;
use crate::error::{bail, ensure};
use crate::lower::Stride;
use crate::tflite::options::Options;
use crate::tflite::read::flex_options;
use crate::tracer::Tracer;

pub(super) const OPERATORS: &[Operator] = &[
    custom("Landmarks2TransformMatrix", 1, frame),
    custom("TransformLandmarks", 2, transform_landmarks),
    custom("TransformTensorBilinear", 2, transform_picture),
];

const FIRST_VERSION: &str = "only its second version is implemented";

fn floats(t: &mut Tracer, shape: &[usize], values: &[f64]) -> Result<TensorId> {
    t.floats(DataType::Float32, shape, values)
}

/// `function` of each of `points` `[N, 2]` and one more point.
fn with_point(
    t: &mut Tracer,
    function: BinaryFunction,
    points: TensorId,
    point: [f64; 2],
) -> Result<TensorId> {
    let point = floats(t, &[2], &point)?;
    t.binary(function, points, point)
}

/// Applies the `[2, 2]` `matrix` to each of `points` `[N, 2]`.
fn map(t: &mut Tracer, matrix: TensorId, points: TensorId) -> Result<TensorId> {
    Ok(t.add(MatMul::new().transpose_b(true), &[points, matrix])?)
}

fn transform(t: &mut Tracer, matrix: TensorId, points: TensorId) -> Result<TensorId> {
    let matrix = t.reshape(matrix, [4, 4])?;
    let linear = t.slice(matrix, &[Stride::contiguous(0, 2); 2])?;
    let shift = t.slice(matrix, &[Stride::contiguous(0, 2), Stride::contiguous(3, 1)])?;
    let (turned, shift) = (map(t, linear, points)?, t.reshape(shift, [2])?);
    t.binary(BinaryFunction::Add, turned, shift)
}

/// The options, and the width and height of the part.
fn part_options(site: &Site) -> Result<(Options, [usize; 2])> {
    let options = flex_options(site.custom_options())?;
    ensure!(options.flag("output_width"), "{FIRST_VERSION}");
    options.positives(["output_width", "output_height"]).map(|size| (options, size))
}

/// The matrix of the box around some landmarks, turned with the line between two of them.
fn frame(site: &Site) -> Prepared {
    let (options, size) = part_options(site)?;
    let [width, height] = size.map(|size| size as f64);
    let Some(subset) = options.ints("subset_idxs").map(<[_]>::to_vec) else {
        bail!("it names no landmarks")
    };
    let [left, right] = ["left_rotation_idx", "right_rotation_idx"].map(|name| options.int(name));
    let [scale_x, scale_y, target] = ["scale_x", "scale_y", "target_rotation_radians"]
        .map(|name| f64::from(options.float(name)));
    one(move |t, operands| {
        let landmarks = operands.input(0)?;
        let landmarks = t.squeeze(landmarks, &[0])?;
        let landmarks = t.slice_axis(landmarks, 1, Stride::contiguous(0, 2))?;
        let mut pick = |indices: &[i64]| -> Result<TensorId> {
            let indices = t.indices(indices)?;
            Ok(t.add(Gather::new(), &[landmarks, indices])?)
        };
        let (left, right, points) = (pick(&[left])?, pick(&[right])?, pick(&subset)?);
        let line = t.binary(BinaryFunction::Sub, right, left)?;
        let rotation = rotation(t, line, target)?;

        let upright = t.add(MatMul::new(), &[points, rotation])?;
        let low = t.reduce(ReduceFunction::Min, upright, &[0], true)?;
        let high = t.reduce(ReduceFunction::Max, upright, &[0], true)?;
        let extent = t.binary(BinaryFunction::Sub, high, low)?;
        let zoom = with_point(t, BinaryFunction::Mul, extent, [scale_x / width, scale_y / height])?;
        let margin = with_point(
            t,
            BinaryFunction::Mul,
            extent,
            [scale_x, scale_y].map(|scale| (scale - 1.0) / 2.0),
        )?;
        let corner = t.binary(BinaryFunction::Sub, low, margin)?;
        let corner = map(t, rotation, corner)?;

        let columns = [
            t.binary(BinaryFunction::Mul, rotation, zoom)?,
            floats(t, &[2, 1], &[0.0; 2])?,
            t.reshape(corner, [2, 1])?,
        ];
        let rows = [
            t.concat(&columns, 1)?,
            floats(t, &[2, 4], &[0.0, 0.0, 1.0, 0.0, 0.0, 0.0, 0.0, 1.0])?,
        ];
        let matrix = t.concat(&rows, 0)?;
        t.raise_rank(matrix, 3)
    })
}

/// The `[2, 2]` matrix that turns the angle `target` into the direction of `line` `[1, 2]`.
fn rotation(t: &mut Tracer, line: TensorId, target: f64) -> Result<TensorId> {
    let (x, y) = (
        t.slice_axis(line, 1, Stride::contiguous(0, 1))?,
        t.slice_axis(line, 1, Stride::contiguous(1, 1))?,
    );
    let angle = t.binary(BinaryFunction::Atan2, y, x)?;
    let angle = t.binary_scalar(BinaryFunction::Sub, angle, target)?;
    let (cosine, sine) =
        (t.add(UnaryFunction::Cos, &[angle])?, t.add(UnaryFunction::Sin, &[angle])?);
    let negated = t.add(UnaryFunction::Neg, &[sine])?;
    let elements = t.concat(&[cosine, negated, sine, cosine], 1)?;
    Ok(t.reshape(elements, [2, 2])?)
}

fn transform_landmarks(site: &Site) -> Prepared {
    ensure!(site.input(0)?.shape.len() == 3, "{FIRST_VERSION}");
    one(|t, operands| {
        let [landmarks, matrix] = operands.inputs()?;
        let landmarks = t.squeeze(landmarks, &[0])?;
        let [_, coordinates] = t.dimensions(landmarks)?;
        let points = t.slice_axis(landmarks, 1, Stride::contiguous(0, 2))?;
        let mut parts = vec![transform(t, matrix, points)?];
        if coordinates > 2 {
            parts.push(t.slice_axis(landmarks, 1, Stride::contiguous(2, coordinates - 2))?);
        }
        let moved = t.concat(&parts, 1)?;
        t.raise_rank(moved, 3)
    })
}

/// Samples the part, pixel centre to pixel centre.
fn transform_picture(site: &Site) -> Prepared {
    let (_, [width, height]) = part_options(site)?;
    one(move |t, operands| {
        let [picture, matrix] = operands.inputs()?;
        let [.., channels] = t.dimensions::<4>(picture)?;
        let (grid, mut coordinates) = ([height, width, 1], Vec::new());
        for axis in [1, 0] {
            let along = counting(t, DataType::Float32, &grid, axis)?;
            coordinates.push(t.broadcast_to(along, &grid)?);
        }
        let pixels = t.concat(&coordinates, 2)?;
        let pixels = t.reshape(pixels, [height * width, 2])?;
        let centres = t.binary_scalar(BinaryFunction::Add, pixels, 0.5)?;
        let centres = transform(t, matrix, centres)?;
        let points = t.binary_scalar(BinaryFunction::Sub, centres, 0.5)?;
        let samples = sample(t, picture, points)?;
        Ok(t.reshape(samples, [1, height, width, channels])?)
    })
}

/// Samples the image bilinearly at `points` `[N, 2]`, giving `[N, C]`. Outside it is zero.
fn sample(t: &mut Tracer, picture: TensorId, points: TensorId) -> Result<TensorId> {
    let picture = t.squeeze(picture, &[0])?;
    let [height, width, channels] = t.dimensions(picture)?;
    let clamped = with_point(t, BinaryFunction::Max, points, [0.0; 2])?;
    let clamped =
        with_point(t, BinaryFunction::Min, clamped, [width, height].map(|size| size as f64 - 1.0))?;
    let is_inside = t.compare(Comparison::Equal, points, clamped)?;
    let is_inside = t.reduce(ReduceFunction::Min, is_inside, &[1], true)?;
    let corners = t.add(UnaryFunction::Floor, &[clamped])?;
    let fractions = t.binary(BinaryFunction::Sub, clamped, corners)?;

    // The last row and column get neighbours, whose weight is zero.
    let picture = pad_by(t, picture, &[[0, 1], [0, 1], [0, 0]], None)?;
    let picture = t.reshape(picture, [(height + 1) * (width + 1), channels])?;
    let row = width as i64 + 1;
    let (corners, strides) = (t.cast(corners, DataType::Int64)?, t.indices(&[1, row])?);
    let offsets = t.binary(BinaryFunction::Mul, corners, strides)?;
    let offsets = t.reduce(ReduceFunction::Sum, offsets, &[1], false)?;
    let neighbours = t.integers(DataType::Int64, &[2, 2, 1], &[0, row, 1, row + 1])?;
    let offsets = t.binary(BinaryFunction::Add, neighbours, offsets)?;
    // [left or right, upper or lower, N, C], blended along one axis and then the other.
    let mut values = t.add(Gather::new(), &[picture, offsets])?;
    for axis in 0..2 {
        let near = t.slice_axis(values, axis, Stride::contiguous(0, 1))?;
        let far = t.slice_axis(values, axis, Stride::contiguous(1, 1))?;
        let fraction = t.slice_axis(fractions, 1, Stride::contiguous(axis, 1))?;
        let step = t.binary(BinaryFunction::Sub, far, near)?;
        let step = t.binary(BinaryFunction::Mul, step, fraction)?;
        values = t.binary(BinaryFunction::Add, near, step)?;
    }
    let (values, zero) = (t.squeeze(values, &[0, 1])?, floats(t, &[], &[0.0])?);
    t.select(is_inside, values, zero)
}
