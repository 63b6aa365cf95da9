//! Matrix multiplication: GEMM, and GEMV for one row.

use tenon_plugin::Result;
use tenon_plugin::graph::layers::{Bounds, Conv2d, FullyConnected, MatMul};

use super::axes::{Walk, product, steps};
use super::lines::SHARE;
use super::movement::copy;
use super::spatial::{Convolution, Geometry, convolve};
use super::weighted::Weighted;
use super::{Launch, Operand, Site, Storage, common_format, limits, scale};
use super::{require, require_real, require_short_sum};
use crate::kernels::{ROWS, Source, Variant, WIDTH};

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
    let [depth, columns] = [site.input_shape(0), site.output_shape()].map(|it| it[it.len() - 1]);
    let (rows, bounds) = (product(site.output_shape()) / columns, op.activation);
    if !site.is_constant(1) {
        let is_plain = !site.is_quantized() && site.input(1).format.is_float();
        require(is_plain, "it needs weights of this type to be constant")?;
        let transposed = [false, !op.transposed_weights];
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

/// A product with packed weights that has too few rows to fill a tile.
pub fn gemv(
    site: Site<'_>,
    weights: &Weighted,
    [rows, depth, columns]: [usize; 3],
    bounds: Bounds,
) -> Launch {
    let groups = depth.div_ceil(weights.span);
    let span = if groups > 1 { weights.span } else { SHARE };
    // One member adds up the team's shares, so each should have well over a few terms.
    let team = (depth / (4 * SHARE)).min(depth.div_ceil(span));
    let launch = Launch::new(weights.variant(Source::Gemv, site), rows * columns.div_ceil(WIDTH));
    let launch = weights.pass(launch.in_teams(team).on([site.input(0)])).on([site.output()]);
    launch.with(depth).with(span).with(groups).with(columns).with(bounds).taking_tail(columns)
}

pub fn mat_mul(op: &MatMul, site: Site<'_>) -> Result<Vec<Launch>> {
    require_real(site.info(0))?;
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

pub fn integer_mat_mul(site: Site<'_>) -> Result<Launch> {
    let (batch, leading) = (site.output_shape(), site.output_shape().len() - 2);
    let (rows, depth, columns) =
        (batch[leading], site.input_shape(0)[leading + 1], batch[leading + 1]);
    let walk = Walk::new(&batch[..leading], [0, 1, 2, 3].map(|input| site.input_steps(input)))?
        .by_element()?;
    let tiles = walk.vector_count() * rows.div_ceil(ROWS) * columns.div_ceil(WIDTH);
    let launch = Launch::new(Source::MultiplyIntegers, tiles)
        .on([0, 1, 2, 3].map(|input| site.input(input)));
    let launch = walk.pass(launch.on([site.output()])).with(rows).with(depth).with(columns);
    Ok(launch.with([site.input_steps(2)[leading], site.input_steps(3)[leading + 1]]))
}

fn lower_gemm(site: Site<'_>, gemm: &Gemm<'_>) -> Result<Vec<Launch>> {
    let &Gemm { batches, rows, depth, columns, transposed, bounds } = gemm;
    let (mut launches, mut right) = (Vec::new(), site.input(1));
    if transposed[1] {
        // The kernel loads its right side a vector of columns at a time.
        let shape = [product(batches[1]), depth, columns];
        let storage = Storage::Temporary(product(&shape) * right.format.size());
        right = Operand { storage, first: 0, ..right };
        let from = [(depth * columns) as isize, 1, depth as isize];
        launches.push(copy(&shape, [site.input(1), right], [&from, &steps(&shape)])?);
    }
    let multiplier = site.ratio()? * scale(site.info(1));
    if site.is_quantized() {
        require_short_sum(depth)?;
    }

    let [a, b] =
        [(batches[0], rows * depth), (batches[1], depth * columns)].map(|(batch, size)| {
            Vec::from_iter(steps(batch).into_iter().map(|step| step * size as isize))
        });
    let walk = Walk::new(batches[2], [&a, &b])?.by_element()?;
    let tiles = walk.vector_count() * rows.div_ceil(ROWS) * columns.div_ceil(WIDTH);
    let (input, is_integer) = (common_format(&[site.input(0), right]), site.is_quantized());
    let launch = Launch::new(Variant { input, is_integer, ..Source::Multiply.into() }, tiles);
    let launch = walk.pass(launch.on([site.input(0), right, site.optional(2), site.output()]));
    let a_steps = if transposed[0] { [1, rows] } else { [depth, 1] };
    let launch = launch.with(rows).with(depth).with(columns).with(a_steps).with(multiplier);
    launches.push(launch.with(limits(bounds, site.output_info())).taking_tail(columns));
    Ok(launches)
}
