//! Keeps large weights as narrow as the model stores them, and widens them during each run.
//!
//! A row or two widen them in registers, so that fewer bytes come from memory. More rows share a
//! panel that is widened into scratch memory, where the usual micro-kernel reads it.

use tenon_plugin::graph::DataType;

use super::cost::skinny_cycles;
use super::{Conv, Panel};
use crate::codec::Codec;
use crate::kernels::{
    Depth, Gemm, Microkernel, NO_BIAS, Narrow, NarrowPanel, Row, Span, transpose_bytes,
};
use crate::machine::Machine;
use crate::memory::{elements, elements_mut};
use crate::weights::Weights;

/// Up to this many rows, widening the weights again for each row is cheaper than storing them.
const MAX_GEMV_ROWS: usize = 2;

/// The form for weights that the layer's general micro-kernel would have to expand.
pub fn narrow_form(machine: &Machine, conv: &Conv) -> Option<Narrow> {
    if !conv.has_large_weights() || skinny_cycles(machine, conv).is_some() {
        return None;
    }
    let depth = conv.depth(machine);
    match conv.weights.info.data_type() {
        DataType::Float32 => None,
        DataType::Float16 => Some(Narrow::Float16),
        DataType::BFloat16 => Some(Narrow::BFloat16),
        _ if conv.input == Codec::Float => Some(Narrow::Byte),
        _ => (depth.element_size == 2 && depth.span_length.is_multiple_of(2))
            .then_some(Narrow::BytePair),
    }
}

/// Packs the `stored` bytes of a panel's filters. No span has a word of padding, since
/// [`narrow_form`] takes only whole pairs.
pub fn pack_narrow(
    format: Narrow,
    (weights, stored): (&Weights, &[u8]),
    (panel, depth): (&Panel, Depth),
    packed: &mut [u8],
) {
    let (size, words) = (format.size(), depth.words());
    transpose_bytes(
        size,
        (stored, size * words),
        (packed, size * panel.lanes),
        [panel.columns, words],
    );
    if weights.flip() != 0 {
        packed.iter_mut().for_each(|byte| *byte ^= 0x80);
    }
}

/// What turns a layer's narrow weights into the words of its micro-kernel.
pub struct Widening {
    pub format: Narrow,
    /// For each lane.
    pub offsets: Vec<i32>,
    pub scales: Vec<f32>,
}

impl Widening {
    /// Runs a job whose weights are `packed`, from the start of its pass on. `next` is where the
    /// weights of the next job start.
    ///
    /// # Safety
    /// As for [`Microkernel::run`].
    pub unsafe fn run(
        &self,
        (machine, microkernel): (&Machine, &dyn Microkernel),
        job: &Gemm,
        (panel, packed, next): (&Panel, &[u8], *const u8),
        scratch: &mut [u8],
    ) {
        let panel = NarrowPanel {
            format: self.format,
            weights: packed,
            lanes: panel.lanes,
            offsets: &self.offsets[panel.first_lane..],
            scales: &self.scales[panel.first_lane..],
        };
        if job.rows.len() <= MAX_GEMV_ROWS {
            for row in job.rows {
                let mut sums = NO_BIAS;
                sums[..panel.lanes].copy_from_slice(&job.bias[..panel.lanes]);
                machine.kernels.narrow_gemv(
                    &panel,
                    (&job.input[row.input..], job.spans),
                    &mut sums,
                );
                // The sums become the bias of a product of zeros, which applies the epilogue.
                let finish = Gemm {
                    input: &[0; 4],
                    rows: &[Row { input: 0, ..*row }],
                    spans: &[Span { offset: 0, words: 1 }],
                    weights: &NO_BIAS,
                    bias: &sums,
                    ..*job
                };
                // SAFETY: passed on to the caller.
                unsafe { microkernel.run(&finish) };
            }
            return;
        }
        let words: usize = job.spans.iter().map(|span| span.words).sum();
        let wide = &mut scratch[..4 * words * panel.lanes];
        machine.kernels.widen_panel(&panel, elements_mut(wide));
        let lookahead = next.addr().wrapping_sub(wide.as_ptr().addr());
        let lookahead = if job.lookahead > 0 { lookahead } else { 0 };
        // SAFETY: passed on to the caller.
        unsafe { microkernel.run(&Gemm { weights: elements(wide), lookahead, ..*job }) };
    }
}
