//! Chooses a layer's micro-kernel, and has it pack the weights.

use std::sync::Arc;

use tenon_plugin::Result;
use tenon_plugin::graph::{Constant, DataType};

use super::widening::{narrow_form, pack_narrow};
use super::{Conv, Panel, pack_in_parallel};
use crate::codec::Codec;
use crate::kernels::{Microkernel, PanelSource, Problem, Spec};
use crate::machine::Machine;
use crate::weight_cache::{Packed, WeightCache};
use crate::weights::{View, Weights, loaded};

/// Shorter sums spend their time on staging and storing, so a faster micro-kernel gains nothing.
const MIN_SPECIALIZED_DEPTH: usize = 32;

/// What [`specialize`] has read of a layer's weights.
#[derive(Default)]
pub struct Measured {
    /// While a step holds this, plans for other shapes find it in the cache.
    pub magnitudes: Option<Arc<Packed>>,
    /// While this is held, packing need not load the weights a second time.
    _loaded: Option<Constant>,
}

/// Gives the layer the first specialized micro-kernel that accepts it. If none does, its weights
/// may stay narrow.
pub fn specialize(machine: &Machine, cache: &WeightCache, conv: &mut Conv) -> Result<Measured> {
    let (depth, mut measured) = (conv.depth(machine), Measured::default());
    if depth.length() < MIN_SPECIALIZED_DEPTH {
        return Ok(measured);
    }
    let max_magnitudes = &mut || {
        let (key, length) = (("magnitudes", &[depth.length()][..]), depth.length());
        let packed = cache.get(machine, &conv.weights, key, length, |weights, largest| {
            max_magnitudes(weights, largest);
            measured._loaded = Some(weights.data.clone());
        })?;
        Ok(measured.magnitudes.insert(packed).words().to_vec())
    };
    let (is_float, fast_math) = (conv.input == Codec::Float, machine.fast_math);
    let is_symmetric = !is_float && conv.is_symmetric();
    let mut problem = Problem { depth, is_float, fast_math, is_symmetric, max_magnitudes };
    for microkernel in &machine.gemm.specialized {
        if let Some(repeated) = microkernel.accepts(&mut problem)? {
            (conv.specialized, conv.repeated) = (Some(microkernel.clone()), repeated);
            return Ok(measured);
        }
    }
    conv.narrow = narrow_form(machine, conv);
    Ok(measured)
}

/// Whether these are large float weights whose packing will only move them.
pub fn keeps_floats_verbatim(machine: &Machine, conv: &Conv) -> bool {
    let data_type = conv.weights.info.data_type();
    let is_narrow = || narrow_form(machine, conv).is_some() && data_type.is_float();
    conv.has_large_weights()
        && conv.depth(machine).length() >= MIN_SPECIALIZED_DEPTH
        && !machine.fast_math
        && (data_type == DataType::Float32 || is_narrow())
}

/// See [`Problem::max_magnitudes`].
fn max_magnitudes(weights: &Weights, largest: &mut [u8]) {
    let (flip, filters) = (weights.signed_offset() as u8, weights.info.shape()[0]);
    let magnitude = |byte: &u8| (byte ^ flip).cast_signed().unsigned_abs();
    if weights.view == View::Columns {
        for (most, row) in largest.iter_mut().zip(loaded(&weights.data).chunks(filters)) {
            *most = row.iter().map(magnitude).fold(0, u8::max);
        }
        return;
    }
    // Weights that use all 8 bits show it within a few of their filters.
    for some in weights.filters(0..filters).chunks(32 * largest.len()) {
        for filter in some.chunks(largest.len()) {
            for (most, byte) in largest.iter_mut().zip(filter) {
                *most = magnitude(byte).max(*most);
            }
        }
        if largest.iter().all(|&most| most > 64) {
            return;
        }
    }
}

/// The packed words of one column.
pub fn column_words(machine: &Machine, conv: &Conv, spec: Spec) -> usize {
    let words = conv.depth(machine).words();
    conv.narrow.map_or(spec.weight_words(words), |format| (words * format.size()).div_ceil(4))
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
    let words = column_words(machine, conv, spec);
    let lanes: usize = panels.iter().map(|panel| panel.lanes).sum();
    let mut layout = vec![depth.spans, depth.span_length, depth.repeats, words];
    layout.extend(panels.iter().flat_map(|panel| [panel.columns, panel.lanes]));
    let key = (spec.name, &layout[..]);
    // A word that is one stored float only has to be moved.
    let data_type = conv.weights.info.data_type();
    let is_verbatim = match conv.narrow {
        Some(_) => data_type.is_float(),
        None => data_type == DataType::Float32 && spec.weights == data_type,
    };
    cache.get(machine, &conv.weights, key, (words + 1) * lanes, |weights, packed: &mut [u32]| {
        let outputs = packed.split_at_mut(words * lanes).into();
        pack_in_parallel(machine, panels, outputs, |panel, [packed, sums], rows| {
            if is_verbatim && weights.view == View::Columns {
                return copy_columns(weights, panel, bytemuck::cast_slice_mut(packed));
            }
            let filters = panel.first_column..panel.first_column + panel.columns;
            let stored = &*weights.filters(filters.clone());
            if conv.input != Codec::Float {
                for (sum, (filter, stored)) in
                    sums.iter_mut().zip(filters.clone().zip(stored.chunks(depth.length())))
                {
                    *sum = centered_sum(weights, filter, stored);
                }
            }
            if let Some(format) = conv.narrow {
                return pack_narrow(
                    format,
                    (weights, stored),
                    (panel, depth),
                    bytemuck::cast_slice_mut(packed),
                );
            }
            let lanes = panel.lanes;
            let mut source = PanelSource { weights, filters, stored, lanes, depth, repeated, rows };
            microkernel.pack(&mut source, packed);
        });
    })
}

/// Packs a panel of a matrix whose columns are the filters, which needs no transposition.
fn copy_columns(weights: &Weights, panel: &Panel, packed: &mut [u8]) {
    let size = weights.element_size();
    let rows = loaded(&weights.data).chunks_exact(size * weights.info.shape()[0]);
    let (start, length) = (size * panel.first_column, size * panel.columns);
    for (to, from) in packed.chunks_exact_mut(size * panel.lanes).zip(rows) {
        to[..length].copy_from_slice(&from[start..][..length]);
    }
}

/// The sum of a filter's 8-bit weights, each less the zero point.
fn centered_sum(weights: &Weights, filter: usize, stored: &[u8]) -> u32 {
    let flip = weights.flip();
    let zero = (weights.quantization(filter).1 + i32::from(flip)).cast_unsigned();
    // Splitting 16-bit words needs no shuffle, and the sum of 128 of them fits in 16 bits.
    let halves = |pair: &[u8; 2]| {
        let word = u16::from_ne_bytes(*pair) ^ u16::from_ne_bytes([flip; 2]);
        (word & 0xff) + (word >> 8)
    };
    let (pairs, odd) = stored.as_chunks();
    let sums = pairs.chunks(128).map(|run| u32::from(run.iter().map(halves).sum::<u16>()));
    let sum = sums.chain(odd.iter().map(|byte| u32::from(byte ^ flip))).fold(0, u32::wrapping_add);
    sum.wrapping_sub(zero.wrapping_mul(stored.len() as u32))
}
