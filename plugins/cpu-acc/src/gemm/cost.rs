//! Rough costs of a convolution, from which tasks are sized and kernels chosen.

use super::Conv;
use crate::codec::Codec;
use crate::machine::Machine;

/// The cycles for one output pixel.
pub fn cycles_per_pixel(machine: &Machine, conv: &Conv) -> usize {
    skinny_cycles(machine, conv).unwrap_or_else(|| tile_cycles(machine, conv))
}

/// Assumes two vector multiply-adds a cycle.
fn tile_cycles(machine: &Machine, conv: &Conv) -> usize {
    let vectors = (conv.filters / conv.groups).div_ceil(machine.lanes) * conv.groups;
    vectors * (conv.depth(machine).words() + 4) / 2
}

/// The cycles for a pixel in the skinny micro-kernel, if that clearly beats the tiles. That kernel
/// is bound by its loads, which often straddle cache lines, and by adding up the lanes.
pub fn skinny_cycles(machine: &Machine, conv: &Conv) -> Option<usize> {
    let depth = conv.depth(machine);
    let cycles = conv.filters * (depth.spans * depth.span_words().div_ceil(machine.lanes) + 5);
    let is_float = conv.input == Codec::Float && conv.specialized.is_none();
    (is_float && 4 * cycles < 3 * tile_cycles(machine, conv)).then_some(cycles)
}

/// The bytes of the packed weights.
pub fn weights_size(machine: &Machine, conv: &Conv) -> usize {
    4 * conv.depth(machine).words() * conv.filters
}

/// The staged bytes that each output pixel adds to a band.
pub fn input_per_pixel(machine: &Machine, conv: &Conv) -> usize {
    let pixels: usize = conv.windows.iter().map(|w| w.stride.min(w.size)).product();
    pixels * conv.channels * conv.depth(machine).element_size
}
