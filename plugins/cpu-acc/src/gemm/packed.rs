//! A GEMM of staged input by constant, packed weights.

use std::ops::Range;
use std::sync::Arc;

use tenon_plugin::Result;
use tenon_plugin::graph::layers::Bounds;

use super::cost::{skinny_cycles, weights_size};
use super::lanes::{Lanes, correct_for_zero_point};
use super::pack::{column_words, pack};
use super::staging::{needs_sums, spans};
use super::{Conv, Panel, Staged, panels};
use crate::codec::Codec;
use crate::kernels::{
    Epilogue, FloatMode, Gemm, Microkernel, NO_BIAS, PlaneType, Requantizer, Row, Scaling, Span,
    Spec, TILE_MULTIPLE, transpose_bytes,
};
use crate::machine::Machine;
use crate::memory::SharedSlice;
use crate::weight_cache::{Packed, WeightCache};

/// The most words of a float sum that one pass over the panels adds (KC). Blocking K keeps a panel
/// and many rows of input in the L2 cache, at the price of reloading the sums.
const PASS_WORDS: usize = 576;

/// Where a GEMM writes.
#[derive(Clone, Copy)]
pub enum Destination<'a> {
    /// Pixels of the output tensor. A float residual is added before the clamp.
    Pixels { output: SharedSlice<'a>, residual: Option<SharedSlice<'a>> },
    /// The same, for integer sums that are multiplied by `factors` and then added to `offsets`.
    /// Each of the two slices has a single value, or a value for each column.
    Dequantized {
        output: SharedSlice<'a>,
        residual: Option<SharedSlice<'a>>,
        factors: &'a [f32],
        offsets: &'a [f32],
    },
    /// The depthwise kernel's planes for one panel, each of `size` bytes.
    Planes { planes: SharedSlice<'a>, size: usize, plane_type: PlaneType },
}

/// One block of the inner dimension.
struct Pass {
    spans: Vec<Span>,
    words: Range<usize>,
    /// Where the pass starts in the packed words of a column.
    first_weight: usize,
    is_last: bool,
}

/// The type of the sums, with what their epilogue needs.
enum Sums {
    Floats(Bounds),
    Quantized(Requantizer),
    Integers,
}

pub struct PackedGemm {
    packed: Arc<Packed>,
    panels: Vec<Panel>,
    panels_per_group: usize,
    /// The bytes between the groups of a staged pixel.
    group_size: usize,
    passes: Vec<Pass>,
    /// The packed words of one column.
    words: usize,
    lanes: Arc<Lanes>,
    sums: Sums,
    /// Whether to prefetch the next panel, because the weights overflow the L2 cache.
    streams: bool,
    microkernel: Arc<dyn Microkernel>,
    spec: Spec,
}

impl PackedGemm {
    /// Packs the weights for the fastest micro-kernel that can write pixels.
    pub fn new(machine: &Machine, cache: &WeightCache, conv: &Conv) -> Result<Self> {
        let is_skinny = skinny_cycles(machine, conv).is_some();
        let microkernel = if is_skinny { &machine.gemm.skinny } else { conv.microkernel(machine) };
        Self::with_panels(machine, cache, conv, (microkernel, microkernel.spec().vectors))
    }

    /// Packs the weights for a micro-kernel, in panels of about this many vectors.
    pub fn with_panels(
        machine: &Machine,
        cache: &WeightCache,
        conv: &Conv,
        (microkernel, vectors): (&Arc<dyn Microkernel>, usize),
    ) -> Result<Self> {
        let (depth, spec) = (conv.depth(machine), microkernel.spec());
        debug_assert!(TILE_MULTIPLE.is_multiple_of(spec.rows));
        let (group, words) = (
            panels(conv.filters / conv.groups, spec.lanes, vectors),
            column_words(machine, conv, spec),
        );
        let group_lanes: usize = group.iter().map(|panel| panel.lanes).sum();
        let in_group = |index: usize| {
            group.iter().map(move |panel| Panel {
                first_column: panel.first_column + index * (conv.filters / conv.groups),
                first_lane: panel.first_lane + index * group_lanes,
                ..*panel
            })
        };
        let panels: Vec<_> = (0..conv.groups).flat_map(in_group).collect();
        let packed = pack(machine, cache, (conv, &**microkernel), &panels)?;

        let lanes = packed.derived(
            |lanes: &Lanes| lanes.serve(conv),
            || {
                let weight_sums = &packed.words()[words * group_lanes * conv.groups..];
                Lanes::new(conv, (spec, &panels), weight_sums, needs_sums(conv, depth))
            },
        )?;
        let (sums, pass_count) = match (conv.input, conv.requantizer()) {
            (Codec::Float, _) => (Sums::Floats(conv.bounds), depth.words().div_ceil(PASS_WORDS)),
            (_, Some(requantizer)) => (Sums::Quantized(requantizer), 1),
            (_, None) => (Sums::Integers, 1),
        };
        Ok(Self {
            packed,
            panels_per_group: group.len(),
            panels,
            group_size: conv.channels / conv.groups * depth.element_size,
            passes: passes(spec, &spans(conv, depth), depth.words().div_ceil(pass_count)),
            words,
            lanes,
            sums,
            streams: weights_size(machine, conv) > machine.caches.l2 / 4,
            microkernel: microkernel.clone(),
            spec,
        })
    }

    /// The most bytes of a window that one pass reads.
    pub fn pass_size(&self) -> usize {
        4 * self.passes[0].words.len()
    }

    pub fn panels(&self) -> &[Panel] {
        &self.panels
    }

    /// The sum of each filter's 8-bit weights, each less the zero point.
    pub fn weight_sums(&self) -> Vec<i32> {
        let by_lane = &self.packed.words::<i32>()[self.words * self.lanes.bias.len()..];
        self.panels.iter().flat_map(|it| &by_lane[it.first_lane..][..it.columns]).copied().collect()
    }

    /// Copies a filter of elements of this `size`, which the packing has only
    /// [moved](super::keeps_floats_verbatim).
    pub fn copy_filter(&self, filter: usize, size: usize, output: &mut [u8]) {
        let panel = &self.panels[self.panels.partition_point(|it| it.first_column <= filter) - 1];
        let start = 4 * panel.first_lane * self.words + size * (filter - panel.first_column);
        let column = (&self.packed.words()[start..], size * panel.lanes);
        let shape = [output.len() / size, 1];
        transpose_bytes(size, column, (output, size * shape[0]), shape);
    }

    /// The scratch memory of [`multiply_widening`](Self::multiply_widening).
    pub fn scratch_size(&self) -> usize {
        let lanes = || self.panels.iter().map(|panel| panel.lanes).max();
        self.lanes
            .widening
            .as_ref()
            .and_then(|_| lanes())
            .map_or(0, |lanes| lanes * self.pass_size())
    }

    /// Computes the columns of `panels` for `rows`. The weights must not be narrow.
    ///
    /// # Safety
    /// The destination must be writable, and no other thread may touch those columns of those rows.
    /// `rows` must come from [`Staging::rows`](super::Staging::rows).
    pub unsafe fn multiply(
        &self,
        staged: Staged,
        rows: &[Row],
        panels: Range<usize>,
        destination: Destination,
    ) {
        let panels = match cfg!(target_arch = "aarch64") && rows.len() == 1 {
            // SAFETY: passed on to the caller.
            true => unsafe { self.multiply_row((staged, rows), panels, destination) },
            false => panels,
        };
        // SAFETY: passed on to the caller.
        let run = &mut |job: &Gemm, _: &Pass, _: &Panel| unsafe { self.microkernel.run(job) };
        self.for_each_job((staged, rows), panels, destination, run);
    }

    /// Gives the micro-kernel a single row with all the last panels that are as wide as can be, if it
    /// takes them at once. Returns the panels that are left.
    ///
    /// # Safety
    /// As for [`multiply`](Self::multiply).
    unsafe fn multiply_row(
        &self,
        operands: (Staged, &[Row]),
        panels: Range<usize>,
        destination: Destination,
    ) -> Range<usize> {
        let is_plain = self.panels_per_group == self.panels.len()
            && matches!(destination, Destination::Pixels { .. })
            && !matches!(self.sums, Sums::Integers);
        let ([pass], true) = (&self.passes[..], is_plain) else { return panels };
        let widest = self.spec.vectors * self.spec.lanes;
        let last = self.panels[panels.clone()].iter().rev();
        let count = last.take_while(|panel| panel.columns == widest).count();
        if count < 2 {
            return panels;
        }
        let _mode = matches!(self.sums, Sums::Floats(_)).then(FloatMode::flushing);
        tenon_plugin::checkpoint_after(count * pass.words.len());
        let job = self.job(operands, (pass, panels.end - count), destination);
        // SAFETY: passed on to the caller.
        let is_done = unsafe { self.microkernel.run_row(&job, count, widest * self.words) };
        panels.start..panels.end - if is_done { count } else { 0 }
    }

    /// Like [`multiply`](Self::multiply), for weights that may be narrow.
    ///
    /// # Safety
    /// As for [`multiply`](Self::multiply).
    pub unsafe fn multiply_widening(
        &self,
        machine: &Machine,
        (staged, rows): (Staged, &[Row]),
        panels: Range<usize>,
        destination: Destination,
        scratch: &mut [u8],
    ) {
        let Some(widening) = &self.lanes.widening else {
            // SAFETY: passed on to the caller.
            return unsafe { self.multiply(staged, rows, panels, destination) };
        };
        self.for_each_job((staged, rows), panels, destination, &mut |job, pass, panel| {
            let skipped = pass.words.start * panel.lanes * widening.format.size();
            let packed = &self.packed.words::<u8>()[4 * panel.first_lane * self.words + skipped..];
            let weights = (panel, packed, packed.as_ptr().wrapping_add(job.lookahead));
            // SAFETY: passed on to the caller.
            unsafe { widening.run((machine, &*self.microkernel), job, weights, scratch) };
        });
    }

    #[inline(always)]
    fn for_each_job(
        &self,
        (staged, rows): (Staged, &[Row]),
        panels: Range<usize>,
        destination: Destination,
        run: &mut impl FnMut(&Gemm, &Pass, &Panel),
    ) {
        let _mode = matches!(self.sums, Sums::Floats(_)).then(FloatMode::flushing);
        for pass in &self.passes {
            for index in panels.clone() {
                tenon_plugin::checkpoint_after(rows.len() * pass.words.len());
                let (mut bias, terms);
                let mut job = self.job((staged, rows), (pass, index), destination);
                if pass.words.start > 0 {
                    job.bias = &NO_BIAS;
                } else if let Sums::Integers = self.sums {
                    bias = NO_BIAS;
                    let weight_sums = &self.packed.words()[self.words * self.lanes.bias.len()..];
                    let weight_sums = &weight_sums[self.panels[index].first_lane..];
                    correct_for_zero_point(self.spec, &mut bias, weight_sums, staged.zero);
                    job.bias = &bias;
                }
                if let Destination::Dequantized { residual, factors, offsets, .. } = destination {
                    let panel = &self.panels[index];
                    terms = [panel.lanes_of(factors), panel.lanes_of(offsets)];
                    let residual = residual.map(|residual| residual.skip(4 * panel.first_column));
                    job.epilogue =
                        Epilogue::Dequantized { factors: &terms[0], offsets: &terms[1], residual };
                }
                run(&job, pass, &self.panels[index]);
            }
        }
    }

    #[inline(always)]
    fn job<'a>(
        &'a self,
        (staged, rows): (Staged<'a>, &'a [Row]),
        (pass, index): (&'a Pass, usize),
        destination: Destination<'a>,
    ) -> Gemm<'a> {
        let (panel, group) = (&self.panels[index], index / self.panels_per_group);
        let element = if matches!(self.sums, Sums::Quantized(..)) { 1 } else { 4 };
        let (output, residual, columns, vector_pitch) = match destination {
            Destination::Pixels { output, residual }
            | Destination::Dequantized { output, residual, .. } => {
                let start = panel.first_column * element;
                let residual = residual.map(|residual| residual.skip(start));
                (output.skip(start), residual, panel.columns, self.spec.lanes * element)
            }
            Destination::Planes { planes, size, .. } => (planes, None, panel.lanes, size),
        };
        let epilogue = match self.sums {
            Sums::Floats(bounds) => Epilogue::Float {
                bounds: if pass.is_last { bounds } else { Bounds::NONE },
                residual: if pass.words.start == 0 { residual } else { Some(output) },
            },
            Sums::Quantized(requantizer) => {
                let scaling =
                    Scaling { scales: &self.lanes.scales[panel.first_lane..], requantizer };
                match destination {
                    Destination::Planes { plane_type: PlaneType::Floats, .. } => {
                        Epilogue::CenteredFloats(scaling)
                    }
                    _ => Epilogue::Bytes(scaling),
                }
            }
            Sums::Integers => Epilogue::Int32,
        };
        let correction = || {
            (&self.lanes.corrections[panel.first_lane..], &staged.sums[group * staged.sums_pitch..])
        };
        Gemm {
            input: &staged.data[group * self.group_size..],
            rows,
            spans: &pass.spans,
            weights: match self.lanes.widening {
                Some(_) => &[],
                None => &self.packed.words()
                    [panel.first_lane * self.words + pass.first_weight * panel.lanes..],
            },
            bias: &self.lanes.bias[panel.first_lane..],
            columns,
            correction: (!self.lanes.corrections.is_empty()).then(correction),
            epilogue,
            lookahead: if self.streams { 4 * panel.lanes * self.words } else { 0 },
            output,
            vector_pitch,
        }
    }
}

/// Cuts spans into passes of at most `limit` words.
fn passes(spec: Spec, spans: &[Span], limit: usize) -> Vec<Pass> {
    let starting_at = |word: usize| {
        let first_weight = spec.weight_words(word);
        Pass { spans: Vec::new(), words: word..word, first_weight, is_last: false }
    };
    let (mut passes, mut pass) = (Vec::new(), starting_at(0));
    for &(mut span) in spans {
        while span.words > 0 {
            if pass.words.len() == limit {
                let next = starting_at(pass.words.end);
                passes.push(std::mem::replace(&mut pass, next));
            }
            let words = span.words.min(limit - pass.words.len());
            pass.spans.push(Span { words, ..span });
            pass.words.end += words;
            span = Span { offset: span.offset + 4 * words, words: span.words - words };
        }
    }
    passes.push(Pass { is_last: true, ..pass });
    passes
}
