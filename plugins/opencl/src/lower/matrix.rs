//! Matrix multiplication (GEMM).

use tenon_plugin::Result;
use tenon_plugin::graph::layers::{Bounds, Conv2d, FullyConnected, MatMul};

use super::axes::{Walk, require_rank, steps, widen};
use super::spatial::{Convolution, Geometry, convolve};
use super::{Items, Launch, Operand, Site, movement};
use crate::kernels::{MULTIPLY, ROWS};

/// `[.., rows, depth]` times `[.., depth, columns]`.
struct Gemm<'a> {
    /// The leading axes of the left side, the right side and the result.
    batches: [&'a [usize]; 3],
    rows: usize,
    depth: usize,
    columns: usize,
    /// Whether the left side, and the right, are stored with their last two axes swapped.
    transposed: [bool; 2],
    bounds: Bounds,
}

pub fn fully_connected(op: &FullyConnected, site: Site<'_>) -> Result<Vec<Launch>> {
    let (columns, depth) = (site.input_shape(1)[0], site.input_shape(1)[1]);
    let (rows, bounds) = (site.output_shape().iter().product::<usize>() / columns, op.activation);
    if !site.is_constant(1) {
        let transposed = [false, true];
        return lower_gemm(
            site,
            &Gemm { batches: [&[]; 3], rows, depth, columns, transposed, bounds },
        );
    }
    // Constant weights can be packed, as for a convolution of one tap.
    let windows = Conv2d::new().windows([1, 1]);
    let geometry = Geometry { input: [rows, 1, 1, depth], output: [rows, 1, 1, columns], windows };
    Ok(vec![convolve(site, &Convolution { geometry, groups: 1, is_transposed: false, bounds })?])
}

pub fn mat_mul(op: &MatMul, site: Site<'_>) -> Result<Vec<Launch>> {
    let shapes @ [a, _, y] = [site.input_shape(0), site.input_shape(1), site.output_shape()];
    let leading = y.len() - 2;
    let gemm = Gemm {
        batches: shapes.map(|shape| &shape[..leading]),
        rows: y[leading],
        depth: a[leading + usize::from(!op.transpose_a)],
        columns: y[leading + 1],
        transposed: [op.transpose_a, op.transpose_b],
        bounds: Bounds::NONE,
    };
    lower_gemm(site, &gemm)
}

fn lower_gemm(site: Site<'_>, gemm: &Gemm<'_>) -> Result<Vec<Launch>> {
    let &Gemm { batches, rows, depth, columns, transposed, bounds } = gemm;
    let (mut launches, mut right) = (Vec::new(), site.input(1));
    if transposed[1] {
        // The kernel loads its right side a vector of columns at a time.
        let leading = batches[1].len();
        let axes = Vec::from_iter((0..leading).chain([leading + 1, leading]));
        right = Operand::Temporary(site.graph.info(site.layer.inputs[1]).byte_size());
        launches.push(movement::permute(site, 1, &axes, right)?);
    }

    let [a, b] =
        [(batches[0], rows * depth), (batches[1], depth * columns)].map(|(batch, size)| {
            Vec::from_iter(steps(batch).into_iter().map(|step| step * size as isize))
        });
    let walk = Walk::new(batches[2], [&a, &b])?;
    // The kernel's innermost axis is the one that is cut into vectors, so one of size 1 goes there.
    require_rank(walk.shape.iter().filter(|&&size| size > 1).count() + 1)?;
    let batch = widen(walk.shape.into_iter().chain([1]), 1);
    let [a, b] = walk.steps.map(|steps| widen(steps.into_iter().chain([0]), 0));

    let tiles =
        batch.iter().product::<usize>() * rows.div_ceil(ROWS) * columns.div_ceil(site.width);
    let (bias, has_bias) = site.optional(2);
    let tensors = [site.input(0), right, bias, site.output()];
    let launch = Launch::new(MULTIPLY, tensors, Items::Each(tiles)).with(batch).with(a).with(b);
    let a_steps = if transposed[0] { [1, rows] } else { [depth, 1] };
    launches.push(
        launch.with(rows).with(depth).with(columns).with(a_steps).with(has_bias).with(bounds),
    );
    Ok(launches)
}
