//! Attention of many queries, with a query in each lane.
//!
//! The scores and the sums are transposed: `[key][query]` and `[column][query]`. So only the queries
//! are packed, single elements of the keys and values are broadcast from where they lie, and the
//! softmax never sums across lanes.
//!
//! A *strip* is one vector of consecutive queries of a head. A *panel* is as many strips as a tile
//! is wide. A group's strips are ordered by position first and head second, which keeps a panel's
//! positions close together, so that it computes few scores that causality then hides.

use std::ops::Range;

use bytemuck::{cast_slice, cast_slice_mut};
use tenon_plugin::Result;

use super::KEY_BLOCK;
use super::operands::{Operands, Problem, blocks, overlap, span};
use crate::kernels::{
    Ahead, ColumnSoftmax, FloatMode, MAX_PANEL_LANES, OnlineSoftmax, Operator, Product, Side,
    transpose,
};
use crate::machine::{Machine, Workers, share};
use crate::memory::{SharedSlice, elements_mut, split_scratch, total_scratch};
use crate::steps::{Buffers, Step};

/// The most queries of a task. They share each block of keys while it is in the cache.
const TASK_QUERIES: usize = 128;

/// A task has no more panels than this.
const TASK_PANELS: usize = 16;

pub struct Prompt {
    problem: Problem,
    lanes: usize,
    /// The strips, the panels and the tasks of a group.
    strips: usize,
    panels: usize,
    tasks: usize,
    /// The bytes of a task's packed queries, sums, peaks and totals, and of its [`Temporaries`].
    parts: [usize; 10],
    workers: Workers,
}

#[derive(Default)]
struct Panel<'a> {
    /// Among the group's strips.
    strips: Range<usize>,
    /// The keys that each lane sees.
    sights: &'a [Range<usize>],
    /// The keys that some lane sees, and those that all lanes see.
    seen: Range<usize>,
    common: Range<usize>,
    /// Whether the mask adds anything to the scores of the keys that a lane sees.
    is_biased: bool,
    queries: &'a mut [f32],
    sums: &'a mut [f32],
    peaks: &'a mut [f32],
    totals: &'a mut [f32],
}

/// What a task's panels use in turn.
struct Temporaries<'a> {
    scores: &'a mut [f32],
    /// The mask, in the layout of the scores.
    terms: &'a mut [f32],
    /// A strip's queries, mask or results, before or after their transposition.
    rows: &'a mut [f32],
}

struct Strip {
    head: usize,
    position: usize,
    /// The lanes that have a query.
    count: usize,
}

impl Prompt {
    pub fn new(machine: &Machine, problem: Problem) -> Self {
        let Problem { length, sources, depth, width, heads_per_group, .. } = problem;
        let (lanes, vectors) = (machine.lanes, machine.kernels.panel_vectors());
        let (groups, strips) =
            (problem.batch * problem.groups, heads_per_group * length.div_ceil(lanes));
        let cycles = (groups * strips * (depth + width + 24) / 2).saturating_mul(sources + lanes);
        let (threads, panels) = (machine.threads_for(cycles), strips.div_ceil(vectors));
        // Tasks differ in length, so each thread should get several.
        let least = if threads > 1 { (4 * threads).div_ceil(groups).min(panels) } else { 1 };
        let tasks = panels.div_ceil((TASK_QUERIES / (vectors * lanes)).min(TASK_PANELS)).max(least);
        let (panel, queries) = (4 * vectors * lanes, 4 * panels.div_ceil(tasks) * vectors * lanes);
        let parts = [
            queries * depth,
            queries * width,
            queries,
            queries,
            panel * KEY_BLOCK,
            panel * KEY_BLOCK,
            4 * lanes * depth.max(width).max(KEY_BLOCK),
            problem.block_buffer_size(),
            problem.block_buffer_size(),
            problem.exact_buffer_size(),
        ];
        let workers = machine.workers(threads, total_scratch(parts));
        Self { problem, lanes, strips, panels, tasks, parts, workers }
    }

    fn strip(&self, group: usize, index: usize) -> Strip {
        let Problem { heads_per_group, length, .. } = self.problem;
        let position = index / heads_per_group * self.lanes;
        let head = group * heads_per_group + index % heads_per_group;
        Strip { head, position, count: self.lanes.min(length - position) }
    }

    /// Computes some of a group's panels.
    ///
    /// # Safety
    /// No other thread may touch those panels' rows of the output.
    unsafe fn attend(
        &self,
        operands: Operands,
        (group, indices): (usize, Range<usize>),
        output: SharedSlice,
        scratch: &mut [u8],
    ) {
        let Problem { depth, width, .. } = self.problem;
        let [
            mut queries,
            mut sums,
            mut peaks,
            mut totals,
            scores,
            terms,
            rows,
            keys,
            values,
            exact,
        ] = split_scratch(scratch, self.parts).map(elements_mut::<f32>);
        let mut temporaries = Temporaries { scores, terms, rows };
        let mut sights = [const { 0..0 }; TASK_QUERIES];
        let mut sights = &mut sights[..];
        let mut panels: [Panel; TASK_PANELS] = Default::default();
        let panels = &mut panels[..indices.len()];
        for (panel, index) in panels.iter_mut().zip(indices) {
            let strips = share(self.strips, self.panels, index);
            let lanes = strips.len() * self.lanes;
            let own = take(&mut sights, lanes);
            let is_biased = self.find_sights(operands, group, strips.clone(), own);
            *panel = Panel {
                strips,
                seen: span(own.iter().cloned()),
                common: own.iter().fold(0..usize::MAX, |common, keys| overlap(&common, keys)),
                sights: own,
                is_biased,
                queries: take(&mut queries, lanes * depth),
                sums: take(&mut sums, lanes * width),
                peaks: take(&mut peaks, lanes),
                totals: take(&mut totals, lanes),
            };
            self.start(operands, group, panel, temporaries.rows);
        }

        let mut blocks = blocks(span(panels.iter().map(|panel| panel.seen.clone()))).peekable();
        while let Some(block) = blocks.next() {
            let keys = operands.floats(operands.keys(group, &block), keys);
            let values = operands.floats(operands.values(group, &block), values);
            let next = blocks.peek().cloned().unwrap_or_default();
            let (ahead, count) =
                ([operands.keys(group, &next), operands.values(group, &next)], panels.len());
            for (index, panel) in panels.iter_mut().enumerate() {
                let own = overlap(&panel.seen, &block);
                if !own.is_empty() {
                    let skipped = own.start - block.start;
                    let rows = [&keys[skipped * depth..], &values[skipped * width..]];
                    let ahead = [2 * index, 2 * index + 1]
                        .map(|part| ahead.map(|bytes| &bytes[share(bytes.len(), 2 * count, part)]));
                    self.add_block(operands, (group, own), (rows, ahead), panel, &mut temporaries);
                }
            }
        }

        for panel in panels {
            let lanes = panel.totals.len();
            panel.totals.iter_mut().for_each(|total| *total = total.recip());
            let sides = [Side::Output, Side::Rows(panel.totals, 0)];
            operands.apply(Operator::Mul, sides, lanes, panel.sums);
            for (lane, index) in (0..).step_by(self.lanes).zip(panel.strips.clone()) {
                let Strip { head, position, count } = self.strip(group, index);
                let (first, results) =
                    (head * self.problem.length + position, &mut temporaries.rows[..count * width]);
                let sums = (cast_slice(&panel.sums[lane..]), lanes);
                transpose(sums, (cast_slice_mut(results), width), [width, count]);
                operands.redo_nan_rows(first, results, exact);
                let size = width * self.problem.element_size();
                // SAFETY: passed on to the caller.
                operands
                    .store(results, unsafe { output.slice(first * size..(first + count) * size) });
            }
        }
    }

    /// Finds the keys that each lane of a panel sees. Returns whether the mask biases any of them.
    fn find_sights(
        &self,
        operands: Operands,
        group: usize,
        strips: Range<usize>,
        sights: &mut [Range<usize>],
    ) -> bool {
        let (count, lanes) = (operands.count(group), self.lanes);
        let (mut is_biased, mut previous, mut trimmed) = (false, None, 0..0);
        for (start, index) in (0..).step_by(lanes).zip(strips) {
            let strip = self.strip(group, index);
            // Heads usually share their rows of the mask, and the queries of a padding mask do too.
            if start > 0
                && !index.is_multiple_of(self.problem.heads_per_group)
                && self.problem.mask.is_none_or(|[_, by_head, ..]| by_head == 0)
            {
                let (earlier, own) = sights.split_at_mut(start);
                own[..lanes].clone_from_slice(&earlier[start - lanes..]);
                continue;
            }
            for (lane, sight) in sights[start..][..lanes].iter_mut().enumerate() {
                // Spare lanes repeat the last query's keys, so that they add none to the panel's.
                let position = strip.position + lane.min(strip.count - 1);
                *sight = self.problem.seen(count, position);
                let Some(row) = operands.mask_row(strip.head, position) else { continue };
                if previous.replace((row, sight.clone())) != Some((row, sight.clone())) {
                    trimmed = operands.trim(row, sight.clone());
                    is_biased = is_biased || operands.is_biased(row, trimmed.clone());
                }
                *sight = trimmed.clone();
            }
        }
        is_biased
    }

    /// Packs the panel's queries, and empties its softmax.
    fn start(&self, operands: Operands, group: usize, panel: &mut Panel, rows: &mut [f32]) {
        let (Problem { length, depth, .. }, lanes) = (&self.problem, panel.totals.len());
        for (lane, index) in (0..).step_by(self.lanes).zip(panel.strips.clone()) {
            let Strip { head, position, count } = self.strip(group, index);
            let (used, spare) = rows[..self.lanes * depth].split_at_mut(count * depth);
            operands.scale_queries(head * length + position, used);
            spare.fill(0.0);
            let packed = (cast_slice_mut(&mut panel.queries[lane..]), lanes);
            transpose((cast_slice(rows), *depth), packed, [self.lanes, *depth]);
        }
        panel.sums.fill(0.0);
        panel.peaks.fill(OnlineSoftmax::EMPTY.peak);
        panel.totals.fill(OnlineSoftmax::EMPTY.total);
    }

    /// Adds at most a block of keys and their values to a panel's sums.
    fn add_block(
        &self,
        operands: Operands,
        (group, block): (usize, Range<usize>),
        ([keys, values], ahead): ([&[f32]; 2], [Ahead; 2]),
        panel: &mut Panel,
        Temporaries { scores, terms, rows }: &mut Temporaries,
    ) {
        let (Problem { depth, width, .. }, kernels) = (&self.problem, operands.kernels);
        tenon_plugin::checkpoint_after(block.len() * depth);
        let columns = panel.totals.len();
        let scores = &mut scores[..block.len() * columns];
        let job = Product {
            left: keys,
            strides: [*depth, 1],
            right: panel.queries,
            columns,
            accumulates: false,
            ahead: ahead[0],
        };
        kernels.panel_product(&job, scores);
        operands.apply_soft_cap(scores);

        let strips = (0..).step_by(self.lanes).zip(panel.strips.clone());
        for (lane, index) in strips.take_while(|_| panel.is_biased) {
            let Strip { head, position, count } = self.strip(group, index);
            if let Some(row) = operands.mask_row(head, position) {
                let (from, pitch) = operands.term_rows((row, count), &block, rows);
                let to = (cast_slice_mut(&mut terms[lane..]), columns);
                transpose((cast_slice(from), pitch), to, [count, block.len()]);
            }
        }
        let edges = (overlap(&panel.common, &block) != block).then(|| {
            let mut edges = [[0.0; MAX_PANEL_LANES]; 2];
            for (lane, sight) in panel.sights.iter().enumerate() {
                let seen = overlap(sight, &block);
                [edges[0][lane], edges[1][lane]] =
                    [seen.start, seen.end].map(|key| f32::from((key - block.start) as u8));
            }
            edges
        });
        let job = ColumnSoftmax {
            terms: panel.is_biased.then_some(&**terms),
            edges: edges.as_ref(),
            peaks: panel.peaks,
            totals: panel.totals,
            sums: panel.sums,
        };
        kernels.online_softmax_columns(job, scores);

        let job = Product {
            left: values,
            strides: [1, *width],
            right: scores,
            columns,
            accumulates: true,
            ahead: ahead[1],
        };
        kernels.panel_product(&job, panel.sums);
    }
}

/// Splits off the first `count` elements.
fn take<'a, T>(slice: &mut &'a mut [T], count: usize) -> &'a mut [T] {
    let (first, rest) = std::mem::take(slice).split_at_mut(count);
    *slice = rest;
    first
}

impl Step for Prompt {
    fn scratch_size(&self) -> usize {
        self.workers.scratch_size()
    }

    fn run(&self, machine: &Machine, buffers: Buffers) -> Result<()> {
        let Buffers { inputs, output, scratch, .. } = buffers;
        let (kernels, inputs) = (&*machine.kernels, &|place| inputs(place));
        let operands = Operands { problem: &self.problem, kernels, inputs };
        let (output, groups) = (SharedSlice::new(output), self.problem.batch * self.problem.groups);
        self.workers.run(machine, groups * self.tasks, scratch, &|task, scratch| {
            // Late queries see the most keys, so they go first, and short tasks even out the end.
            let panels = share(self.panels, self.tasks, self.tasks - 1 - task % self.tasks);
            let _mode = FloatMode::flushing();
            // SAFETY: no two tasks have the same panels of the same group.
            unsafe { self.attend(operands, (task / self.tasks, panels), output, scratch) };
        });
        Ok(())
    }
}
