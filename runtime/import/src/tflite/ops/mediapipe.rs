//! MediaPipe's operators on pictures. Their options are C structs of 32-bit integers.

use tenon_graph::DataType;
use tenon_graph::layers::{ArgReduce, Comparison, Pool2d, TransposeConv2d};

use super::convolution::{Geometry, Padding, spatial};
use super::creation::counting;
use super::matrix::weighted_sum_inputs;
use super::padding::pad_by;
use super::{Operator, Prepared, Site, custom, many, one};
use crate::Result;
use crate::error::{bail, ensure};
use crate::lower::{DepthOrder, Stride};

pub(super) const OPERATORS: &[Operator] = &[
    custom("Convolution2DTransposeBias", 3, transposed_convolution),
    custom("MaxPoolingWithArgmax2D", 1, max_pool_with_places),
    custom("MaxUnpooling2D", 2, max_unpool),
];

/// The first `N` fields of the options.
fn fields<const N: usize>(site: &Site) -> Result<[usize; N]> {
    let (words, _) = site.custom_options().as_chunks();
    let Some(words) = words.first_chunk::<N>() else { bail!("its options are cut short") };
    Ok(words.map(|word| u32::from_le_bytes(word) as usize))
}

fn geometry(site: &Site) -> Result<Geometry<2>> {
    let [padding, stride_w, stride_h] = fields(site)?;
    ensure!(
        [stride_h, stride_w].iter().all(|stride| (1..1 << 15).contains(stride)),
        "its strides are out of range"
    );
    let padding = match padding {
        1 => Padding::Same,
        2 => Padding::Valid,
        other => bail!("the padding {other} is unknown"),
    };
    Ok(Geometry { padding, strides: [stride_h, stride_w], dilations: [1; 2] })
}

fn transposed_convolution(site: &Site) -> Prepared {
    ensure!(site.input(0)?.data_type()?.is_float(), "it is implemented for floats only");
    let geometry = geometry(site)?;
    one(move |t, operands| {
        let [x, weights, bias] = operands.inputs()?;
        let (input, kernel) = (spatial(&t.shape(x))?, spatial(&t.shape(weights))?);
        // Unlike the builtin operator, it works out the padding from the input's size.
        let [before, after] = geometry.pads(input, kernel);
        let size = std::array::from_fn(|axis| {
            let full = input[axis].saturating_sub(1) * geometry.strides[axis] + kernel[axis];
            full.saturating_sub(before[axis] + after[axis])
        });
        let layer =
            TransposeConv2d::new().strides(geometry.strides).pads_before(before).output_size(size);
        let inputs = weighted_sum_inputs(t, x, weights, Some(bias))?;
        Ok(t.add(layer, &inputs)?)
    })
}

/// The geometry of a pool whose square windows tile the picture, and their side.
fn tiling(site: &Site) -> Result<(Geometry<2>, usize)> {
    let (geometry, [_, _, _, width, height, activation]) = (geometry(site)?, fields(site)?);
    ensure!(
        geometry.strides == [height, width] && height == width,
        "only square windows that do not overlap are implemented"
    );
    ensure!(activation == 0, "a fused activation is not implemented");
    ensure!(site.input(0)?.data_type()?.is_float(), "it is implemented for floats only");
    Ok((geometry, width))
}

/// Gives each window's greatest element, and its row-major place in the window as a float.
fn max_pool_with_places(site: &Site) -> Prepared {
    let (geometry, side) = tiling(site)?;
    many(move |t, operands| {
        let x = operands.input(0)?;
        let [before, after] = geometry.pads(spatial(&t.shape(x))?, [side; 2]);
        let layer = Pool2d::new()
            .window([side; 2])
            .strides([side; 2])
            .pads_before(before)
            .pads_after(after);
        let greatest = t.add(layer, &[x])?;
        let [batch, height, width, channels] = t.dimensions(greatest)?;

        let lowest = t.scalar_like(x, f64::NEG_INFINITY)?;
        let x = pad_by(
            t,
            x,
            &[[0, 0], [before[0], after[0]], [before[1], after[1]], [0, 0]],
            Some(lowest),
        )?;
        let x = t.slice(
            x,
            &[batch, height * side, width * side, channels].map(|size| Stride::contiguous(0, size)),
        )?;
        let windows = t.space_to_depth(x, side)?;
        let windows = t.reshape(windows, [batch, height, width, side * side, channels])?;
        let places = t.add(ArgReduce::new().axis(3), &[windows])?;
        let places = t.squeeze(places, &[3])?;
        Ok(vec![greatest, t.cast(places, t.data_type(x))?])
    })
}

fn max_unpool(site: &Site) -> Prepared {
    let (_, side) = tiling(site)?;
    one(move |t, operands| {
        let [x, places] = operands.inputs()?;
        let [batch, height, width, channels] = t.dimensions(x)?;
        let places = t.cast(places, DataType::Int32)?;
        let (x, places) = (t.unsqueeze(x, &[3])?, t.unsqueeze(places, &[3])?);
        let (cells, zero) =
            (counting(t, DataType::Int32, &[side * side, 1], 0)?, t.scalar_like(x, 0.0)?);
        let is_chosen = t.compare(Comparison::Equal, places, cells)?;
        let windows = t.select(is_chosen, x, zero)?;
        let windows =
            t.reshape(windows, [batch, height, width, channels.saturating_mul(side * side)])?;
        t.depth_to_space(windows, side, DepthOrder::BlockMajor)
    })
}
