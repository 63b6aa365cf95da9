//! A float convolution's GEMM by weights that are an input, and so are packed in each run.

use std::sync::Arc;

use tenon_plugin::graph::layers::Bounds;

use super::cost::skinny_cycles;
use super::staging::spans;
use super::{Conv, Panel, Staged, panels};
use crate::kernels::{Epilogue, FloatMode, Gemm, Microkernel, NO_BIAS, Row, Span};
use crate::machine::Machine;
use crate::memory::SharedSlice;
use crate::weights::View;

/// With no more pixels than this, packing the weights would take longer than using them.
const MAX_UNPACKED_PIXELS: usize = 4;

/// A layer's weights and bias, as they are stored.
#[derive(Clone, Copy)]
pub struct Parameters<'a> {
    pub weights: &'a [u32],
    pub bias: Option<&'a [u32]>,
}

pub struct VariableGemm {
    microkernel: Arc<dyn Microkernel>,
    panels: Vec<Panel>,
    spans: Vec<Span>,
    /// The words of a stored filter.
    filter_words: usize,
    /// Where the runs that are multiplied start in a filter. Empty if filters are read in place.
    runs: Vec<usize>,
    run_words: usize,
    /// The filters of a group, and the bytes between the groups of a pixel.
    group: [usize; 2],
    bounds: Bounds,
}

impl VariableGemm {
    pub fn new(machine: &Machine, conv: &Conv) -> Self {
        let (filters, channels) = (conv.filters / conv.groups, conv.channels / conv.groups);
        let filter_words = conv.weights.info.element_count() / conv.filters;
        let pixels = conv.batch * conv.output_size[0] * conv.output_size[1];
        let is_skinny = pixels <= MAX_UNPACKED_PIXELS || skinny_cycles(machine, conv).is_some();
        // A panel of the skinny micro-kernel is just a filter.
        let (microkernel, runs, run_words) = match &conv.weights.view {
            View::Taps(taps) => {
                (&machine.gemm.float32, taps.iter().map(|tap| tap * channels).collect(), channels)
            }
            _ if is_skinny => (&machine.gemm.skinny, Vec::new(), 0),
            _ => (&machine.gemm.float32, vec![0], filter_words),
        };
        let group = panels(filters, microkernel.spec().lanes, microkernel.spec().vectors);
        let in_group = |index: usize| {
            group
                .iter()
                .map(move |it| Panel { first_column: it.first_column + index * filters, ..*it })
        };
        Self {
            microkernel: microkernel.clone(),
            panels: (0..conv.groups).flat_map(in_group).collect(),
            spans: spans(conv, conv.depth(machine)),
            filter_words,
            runs,
            run_words,
            group: [filters, 4 * channels],
            bounds: conv.bounds,
        }
    }

    pub fn panels(&self) -> &[Panel] {
        &self.panels
    }

    /// The bytes of the widest packed panel.
    pub fn scratch_size(&self) -> usize {
        let lanes = self.panels.iter().map(|panel| panel.lanes).max().unwrap_or(0);
        4 * lanes * self.runs.len() * self.run_words
    }

    /// Packs one panel into `scratch`, and computes its columns for `rows`.
    ///
    /// # Safety
    /// As for [`PackedGemm::multiply`](super::PackedGemm::multiply).
    pub unsafe fn multiply(
        &self,
        (staged, rows): (Staged, &[Row]),
        (panel, parameters): (&Panel, Parameters),
        output: SharedSlice,
        scratch: &mut [u32],
    ) {
        tenon_plugin::checkpoint_after(rows.len() * self.filter_words);
        let filters = &parameters.weights[panel.first_column * self.filter_words..];
        let size = panel.lanes * self.run_words;
        for (index, &start) in self.runs.iter().enumerate() {
            panel.pack_rows(
                &filters[start..],
                self.filter_words,
                &mut scratch[index * size..][..size],
            );
        }
        let mut bias = NO_BIAS;
        if let Some(all) = parameters.bias {
            bias[..panel.columns].copy_from_slice(&all[panel.first_column..][..panel.columns]);
        }
        let job = Gemm {
            input: &staged.data[panel.first_column / self.group[0] * self.group[1]..],
            rows,
            spans: &self.spans,
            weights: if self.runs.is_empty() { filters } else { scratch },
            bias: &bias,
            columns: panel.columns,
            correction: None,
            epilogue: Epilogue::Float { bounds: self.bounds, residual: None },
            lookahead: 0,
            output: output.skip(4 * panel.first_column),
            vector_pitch: 4 * self.microkernel.spec().lanes,
        };
        let _mode = FloatMode::flushing();
        // SAFETY: passed on to the caller.
        unsafe { self.microkernel.run(&job) };
    }
}
