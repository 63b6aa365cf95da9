//! Transforms 3 by 3 weights into a panel for each point.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use tenon_plugin::Result;

use crate::gemm::{Conv, Panel, pack_in_parallel, panels};
use crate::kernels::{sign_bits, tap_factors};
use crate::machine::Machine;
use crate::weight_cache::{Packed, WeightCache};

/// A layer's weights, packed for the GEMM at each point.
pub struct Transformed {
    /// The side of the input tiles.
    pub side: usize,
    pub panels: Vec<Panel>,
    /// The points as `[panel][point][channel][lane]`, the signs of the taps as
    /// `[panel][channel][lane]`, and then 1 if the weights suit the algorithm.
    pub packed: Arc<Packed>,
}

impl Transformed {
    /// `None` if the transforms would change more than the rounding of the layer's results.
    pub fn of(
        machine: &Machine,
        cache: &WeightCache,
        conv: &Conv,
        side: usize,
    ) -> Result<Option<Self>> {
        let panels = panels(conv.filters, machine.lanes, machine.gemm.float32.spec().vectors);
        let packed = pack(machine, cache, conv, side, &panels)?;
        let suits = packed.words::<f32>().last() == Some(&1.0);
        Ok(suits.then_some(Self { side, panels, packed }))
    }
}

/// A filter of whole numbers or binary fractions, such as a box, Sobel or binomial filter, has exact
/// sums that a model may compare or round. The transforms divide by 6, and so would lose those. They
/// would also spread an infinite weight to all taps.
fn needs_direct_sums(filter: &[f32]) -> bool {
    const FINEST_FRACTION: f32 = 1.0 / 4096.0;
    let is_exact = filter.iter().all(|weight| weight % FINEST_FRACTION == 0.0);
    let is_finite = filter.iter().fold(true, |all, weight| all & weight.is_finite());
    !is_finite || (is_exact && filter.iter().any(|&weight| weight != 0.0))
}

fn pack(
    machine: &Machine,
    cache: &WeightCache,
    conv: &Conv,
    side: usize,
    panels: &[Panel],
) -> Result<Arc<Packed>> {
    let (channels, factors) = (conv.channels, tap_factors(side));
    let per_lane = side * side * channels;
    let lanes: usize = panels.iter().map(|panel| panel.lanes).sum();
    let layout = [side, channels, conv.filters];
    cache.get(
        machine,
        &conv.weights,
        ("winograd", &layout),
        (per_lane + channels) * lanes + 1,
        |weights, packed: &mut [f32]| {
            let (points, rest) = packed.split_at_mut(per_lane * lanes);
            let (signs, verdict) = rest.split_at_mut(channels * lanes);
            let suits = AtomicBool::new(true);
            pack_in_parallel(machine, panels, [points, signs], |panel, parts, buffers| {
                let filters = panel.first_column..panel.first_column + panel.columns;
                let stored = weights.filters(filters.clone());
                let filters = weights.floats(filters, &stored);
                if filters.chunks(9 * channels).any(needs_direct_sums) {
                    suits.store(false, Ordering::Relaxed);
                } else if suits.load(Ordering::Relaxed) {
                    transform(panel, &filters, factors, parts, buffers);
                }
            });
            verdict[0] = suits.into_inner().into();
        },
    )
}

/// Writes one panel. With the filters in the lanes, both steps are sums of whole matrices.
fn transform(
    panel: &Panel,
    filters: &[f32],
    factors: &[[f32; 3]],
    [points, signs]: [&mut [f32]; 2],
    [taps, halfway]: &mut [Vec<f32>; 2],
) {
    let matrix = signs.len();
    taps.clear();
    taps.resize(9 * matrix, 0.0);
    halfway.resize(3 * matrix, 0.0);
    let pitch = filters.len() / panel.columns;
    panel.pack_rows(bytemuck::cast_slice(filters), pitch, bytemuck::cast_slice_mut(taps));
    let signs: &mut [u32] = bytemuck::cast_slice_mut(signs);
    for (tap, weights) in taps.chunks(matrix).enumerate() {
        signs.iter_mut().zip(weights).for_each(|(bits, &it)| *bits |= sign_bits(tap, it));
    }
    for (row, &vertical) in points.chunks_mut(factors.len() * matrix).zip(factors) {
        combine(taps, vertical, halfway);
        for (point, &horizontal) in row.chunks_mut(matrix).zip(factors) {
            combine(halfway, horizontal, point);
        }
    }
}

/// The weighted sum of the thirds of `input`.
fn combine(input: &[f32], factors: [f32; 3], output: &mut [f32]) {
    let [a, b, c] = [0, 1, 2].map(|third| &input[third * output.len()..][..output.len()]);
    for (((sum, a), b), c) in output.iter_mut().zip(a).zip(b).zip(c) {
        *sum = a * factors[0] + b * factors[1] + c * factors[2];
    }
}
