//! Decides whether Winograd's algorithm pays for a convolution, and with which tiles.

use crate::codec::Codec;
use crate::gemm::{Conv, cost};
use crate::machine::Machine;

/// The bytes of weights per cycle that come from memory, or from the last-level cache.
const WEIGHT_BYTES: usize = 8;

/// The side of the input tiles, if either size clearly beats direct convolution.
pub fn side_for(machine: &Machine, conv: &Conv) -> Option<usize> {
    let is_plain = conv.windows.iter().all(|it| (it.size, it.stride, it.dilation) == (3, 1, 1));
    if !(machine.winograd && is_plain && conv.groups == 1 && conv.input == Codec::Float) {
        return None;
    }
    let pixels = conv.batch * conv.output_size[0] * conv.output_size[1];
    let weights = cost::weights_size(machine, conv);
    let direct = pixels.saturating_mul(cost::cycles_per_pixel(machine, conv));
    let direct = direct.saturating_add(weights / WEIGHT_BYTES);
    let side = [4, 6].into_iter().min_by_key(|&side| cycles(machine, conv, side))?;
    (cycles(machine, conv, side) < direct / 5 * 4).then_some(side)
}

/// The tiles down and across one image.
pub fn grid(conv: &Conv, side: usize) -> [usize; 2] {
    conv.output_size.map(|size| size.div_ceil(side - 2))
}

pub fn cycles(machine: &Machine, conv: &Conv, side: usize) -> usize {
    let (points, [down, across]) = (side * side, grid(conv, side));
    let [inputs, outputs] =
        [conv.channels, conv.filters].map(|count| count.div_ceil(machine.lanes));
    // The transforms are bound by their loads and stores, which mostly miss the L1 cache.
    let per_point = outputs * (conv.channels + 4) / 2 + 4 * inputs + 3 * outputs;
    // A GEMM of fewer than four rows is bound by latency, and so is no faster.
    let tiles = (conv.batch * down * across).max(4);
    let fetching = 4 * points * conv.channels * conv.filters / WEIGHT_BYTES;
    tiles.saturating_mul(points * per_point + 100).saturating_add(fetching)
}
