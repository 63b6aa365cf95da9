//! Chooses a layer's micro-kernel, and has it pack the weights.

use std::sync::Arc;

use tenon_plugin::Result;

use super::{Conv, Panel};
use crate::codec::Codec;
use crate::kernels::{Microkernel, PanelSource, Problem};
use crate::machine::Machine;
use crate::weight_cache::{Packed, WeightCache};
use crate::weights::{View, Weights, loaded};

/// Shorter sums spend their time on staging and storing, so a faster micro-kernel gains nothing.
const MIN_SPECIALIZED_DEPTH: usize = 32;

/// Gives the layer the first specialized micro-kernel that accepts it, if any does.
///
/// The result holds what was measured of the weights, so that plans for other shapes find that in
/// the cache.
pub fn specialize(
    machine: &Machine,
    cache: &WeightCache,
    conv: &mut Conv,
) -> Result<Option<Arc<Packed>>> {
    let (depth, mut measured) = (conv.depth(machine), None);
    if depth.length() < MIN_SPECIALIZED_DEPTH {
        return Ok(None);
    }
    let max_magnitudes = &mut || {
        let (key, length) = (("magnitudes", &[depth.length()][..]), depth.length());
        let packed = cache.get(machine, &conv.weights, key, length, max_magnitudes)?;
        Ok(measured.insert(packed).words().to_vec())
    };
    let (is_float, fast_math) = (conv.input == Codec::Float, machine.fast_math);
    let is_symmetric = !is_float && conv.is_symmetric();
    let mut problem = Problem { depth, is_float, fast_math, is_symmetric, max_magnitudes };
    for microkernel in &machine.gemm.specialized {
        if let Some(repeated) = microkernel.accepts(&mut problem)? {
            (conv.specialized, conv.repeated) = (Some(microkernel.clone()), repeated);
            break;
        }
    }
    Ok(measured)
}

/// For each position in a filter, the largest magnitude that any filter has there.
fn max_magnitudes(weights: &Weights, largest: &mut [u8]) {
    let (flip, filters) = (weights.signed_offset() as u8, weights.info.shape()[0]);
    let magnitude = |byte: &u8| (byte ^ flip).cast_signed().unsigned_abs();
    if weights.view == View::Columns {
        for (most, row) in largest.iter_mut().zip(loaded(&weights.data).chunks(filters)) {
            *most = row.iter().map(magnitude).fold(0, u8::max);
        }
        return;
    }
    for filter in weights.filters(0..filters).chunks(largest.len()) {
        largest.iter_mut().zip(filter).for_each(|(most, byte)| *most = magnitude(byte).max(*most));
    }
}

/// The packed panels, one after another. After them comes a word for each lane, which in an 8-bit
/// layer is that filter's [`centered_sum`].
pub fn pack(
    machine: &Machine,
    cache: &WeightCache,
    (conv, microkernel): (&Conv, &dyn Microkernel),
    panels: &[Panel],
) -> Result<Arc<Packed>> {
    let (depth, spec, repeated) = (conv.depth(machine), microkernel.spec(), &conv.repeated);
    let words = spec.weight_words(depth.words());
    let lanes: usize = panels.iter().map(|panel| panel.lanes).sum();
    let mut layout = vec![depth.spans, depth.span_length, depth.repeats];
    layout.extend(panels.iter().flat_map(|panel| [panel.columns, panel.lanes]));
    let key = (spec.name, &layout[..]);
    cache.get(machine, &conv.weights, key, (words + 1) * lanes, |weights, packed| {
        let ((packed, sums), rows) = (packed.split_at_mut(words * lanes), &mut Vec::new());
        for &Panel { first_column, columns, first_lane, lanes } in panels {
            let filters = first_column..first_column + columns;
            let stored = &*weights.filters(filters.clone());
            let mut source = PanelSource { weights, filters, stored, lanes, depth, repeated, rows };
            microkernel.pack(&mut source, &mut packed[first_lane * words..][..lanes * words]);
            if conv.input != Codec::Float {
                for (index, stored) in stored.chunks(depth.length()).enumerate() {
                    sums[first_lane + index] = centered_sum(weights, first_column + index, stored);
                }
            }
        }
    })
}

/// The sum of a filter's 8-bit weights, each less the zero point.
fn centered_sum(weights: &Weights, filter: usize, stored: &[u8]) -> u32 {
    let flip = weights.flip();
    let zero = weights.quantization(filter).1 as i16 + i16::from(flip);
    // The sum of 128 fits in 16 bits, which gives the vectorized loop twice the lanes.
    let sum = |run: &[u8]| run.iter().map(|&byte| i16::from(byte ^ flip) - zero).sum::<i16>();
    stored.chunks(128).fold(0i32, |total, run| total.wrapping_add(sum(run).into())).cast_unsigned()
}
