//! Attention of one query, or a few, in the manner of FlashDecoding.
//!
//! Its speed is that of memory. So each key and value is fetched once for all the heads of a group,
//! and is prefetched while the block before it is multiplied.
//!
//! A group's keys are cut into *segments*, which threads share and whose results are then merged.
//! The cuts do not depend on the number of threads, so neither do the results.

use std::ops::Range;

use tenon_plugin::Result;

use super::KEY_BLOCK;
use super::mask::hides;
use super::operands::{Operands, Problem, overlap, span};
use crate::kernels::{FloatMode, KeyScores, OnlineSoftmax, Product};
use crate::machine::{Machine, share};
use crate::memory::{SharedSlice, elements, elements_mut, split_scratch, total_scratch};
use crate::steps::{Buffers, Step};

/// A row of the batch has at least this many segments, if it has enough keys.
const SEGMENTS: usize = 16;

/// The bytes of keys and values that reach a core in a cycle.
const BYTES_PER_CYCLE: usize = 8;

pub struct Decoding {
    problem: Problem,
    /// The queries of a group: those of its first head, then those of the next.
    rows: usize,
    /// The segments of a group. Some are empty if it has few keys.
    segments: usize,
    /// The bytes of a segment's states and sums.
    partial: [usize; 2],
    /// The bytes of a thread's queries, scores, widened block, results and exact buffer.
    parts: [usize; 5],
    /// The most threads, for a full cache.
    threads: usize,
    scratch_size: usize,
}

impl Decoding {
    pub fn new(machine: &Machine, problem: Problem) -> Self {
        let Problem { batch, groups, sources, depth, width, .. } = problem;
        let rows = problem.heads_per_group * problem.length;
        let segments = SEGMENTS.div_ceil(groups).next_multiple_of(2);
        let parts = [
            4 * rows * depth,
            4 * rows * KEY_BLOCK,
            problem.block_buffer_size(),
            4 * rows * width,
            problem.exact_buffer_size(),
        ];
        let mut step = Self {
            problem,
            rows,
            segments: segments.min(sources.div_ceil(KEY_BLOCK)),
            partial: [rows * size_of::<OnlineSoftmax>(), 4 * rows * width],
            parts,
            threads: usize::MAX,
            scratch_size: 0,
        };
        step.threads = step.threads_for(machine, batch * sources);
        let workers = machine.workers(step.threads, total_scratch(parts));
        step.scratch_size = step.partials_size() + workers.scratch_size();
        step
    }

    /// The threads for this many keys in each group, summed over the batch.
    fn threads_for(&self, machine: &Machine, keys: usize) -> usize {
        let Problem { groups, depth, width, .. } = self.problem;
        let fetching = (depth + width) * self.problem.element_size() / BYTES_PER_CYCLE;
        let cycles = fetching.max(self.rows * (depth + width + 32) / machine.lanes);
        machine.threads_for(cycles.saturating_mul(keys * groups)).min(self.threads)
    }

    fn partials_size(&self) -> usize {
        self.problem.batch * self.problem.groups * self.segments * total_scratch(self.partial)
    }

    /// The head and the position of one of a group's queries.
    fn locate(&self, group: usize, row: usize) -> [usize; 2] {
        let Problem { heads_per_group, length, .. } = self.problem;
        [group * heads_per_group + row / length, row % length]
    }

    /// The keys that some query of the group sees.
    fn seen(&self, operands: Operands, group: usize) -> Range<usize> {
        let (count, mut previous) = (operands.count(group), None);
        span((0..self.rows).filter_map(|row| {
            let [head, position] = self.locate(group, row);
            let (mask, keys) =
                (operands.mask_row(head, position), self.problem.seen(count, position));
            let is_new = previous.replace((mask, position)) != Some((mask, position));
            is_new.then(|| mask.map_or(keys.clone(), |mask| operands.trim(mask, keys)))
        }))
    }

    /// Each block of keys in some segments, which are numbered through all groups, with its segment.
    fn blocks(
        &self,
        operands: Operands,
        segments: Range<usize>,
    ) -> impl Iterator<Item = (usize, Range<usize>)> {
        let each = self.segments;
        (segments.start / each..segments.end.div_ceil(each)).flat_map(move |group| {
            let Range { start, end } = self.seen(operands, group);
            overlap(&segments, &(group * each..(group + 1) * each)).flat_map(move |segment| {
                share((end - start).div_ceil(KEY_BLOCK), each, segment % each).map(move |block| {
                    let first = start + block * KEY_BLOCK;
                    (segment, first..end.min(first + KEY_BLOCK))
                })
            })
        })
    }

    /// Writes the states and sums of some segments to `partials`.
    fn attend(
        &self,
        operands: Operands,
        segments: Range<usize>,
        partials: &mut [u8],
        scratch: &mut [u8],
    ) {
        let [queries, scores, buffer, ..] = split_scratch(scratch, self.parts).map(elements_mut);
        let (Problem { depth, width, .. }, kernels) = (&self.problem, operands.kernels);
        let size = total_scratch(self.partial);
        for partial in partials.chunks_mut(size) {
            elements_mut(&mut partial[..self.partial[0]]).fill(OnlineSoftmax::EMPTY);
        }
        let (mut blocks, mut previous) = (self.blocks(operands, segments.clone()).peekable(), None);
        while let Some((segment, keys)) = blocks.next() {
            tenon_plugin::checkpoint_after(keys.len() * depth);
            let group = segment / self.segments;
            if previous.is_none_or(|previous| previous / self.segments != group) {
                operands.scale_queries(group * self.rows, queries);
            }
            let accumulates = previous.replace(segment) == Some(segment);
            let partial = &mut partials[(segment - segments.start) * size..];
            let [states, sums] = split_scratch(partial, self.partial);
            let (scores, values) =
                (&mut scores[..self.rows * keys.len()], operands.values(group, &keys));

            // The prefetches run a block ahead in the keys, and half a block ahead in the values.
            let (next, next_keys) = blocks.peek().cloned().unwrap_or_default();
            let next_values = halves(operands.values(next / self.segments, &next_keys));
            let next_keys = halves(operands.keys(next / self.segments, &next_keys));

            let floats = operands.floats(operands.keys(group, &keys), buffer);
            let ahead = [next_keys[0], halves(values)[1]];
            let job = KeyScores { queries, keys: floats, depth: *depth, ahead };
            kernels.key_scores(&job, scores);
            operands.apply_soft_cap(scores);
            self.apply_masks(operands, group, &keys, scores);
            kernels.online_softmax(scores, elements_mut(states), elements_mut(sums));
            let job = Product {
                left: scores,
                strides: [keys.len(), 1],
                right: operands.floats(values, buffer),
                columns: *width,
                accumulates,
                ahead: [next_keys[1], next_values[0]],
            };
            kernels.mix_values(&job, elements_mut(sums));
        }
    }

    fn apply_masks(&self, operands: Operands, group: usize, keys: &Range<usize>, all: &mut [f32]) {
        if self.problem.mask.is_none() && self.problem.length == 1 {
            return;
        }
        let (count, mut buffer) = (operands.count(group), [0.0; KEY_BLOCK]);
        for (row, scores) in all.chunks_mut(keys.len()).enumerate() {
            let [head, position] = self.locate(group, row);
            if let Some(mask) = operands.mask_row(head, position) {
                for (score, &term) in scores.iter_mut().zip(operands.terms(mask, keys, &mut buffer))
                {
                    *score = if hides(term) { term } else { *score + term };
                }
            }
            let seen = overlap(&self.problem.seen(count, position), keys);
            scores[..seen.start - keys.start].fill(f32::NEG_INFINITY);
            scores[seen.end - keys.start..].fill(f32::NEG_INFINITY);
        }
    }

    /// Computes a group's `results` from the `partials` of its segments.
    fn merge(&self, partials: &[u8], results: &mut [f32]) {
        let sums_start = total_scratch([self.partial[0]]);
        for (row, result) in results.chunks_mut(self.problem.width).enumerate() {
            let segments = partials.chunks(total_scratch(self.partial)).filter_map(|partial| {
                let state = elements::<OnlineSoftmax>(&partial[..self.partial[0]])[row];
                let sums = &elements::<f32>(&partial[sums_start..])[row * self.problem.width..];
                (state.total != 0.0).then_some((state, sums))
            });
            let peak = segments.clone().fold(f32::MIN, |peak, (state, _)| peak.max(state.peak));
            let mut total = 0.0;
            result.fill(0.0);
            for (state, sums) in segments {
                let factor = (state.peak - peak).exp();
                total += factor * state.total;
                result.iter_mut().zip(sums).for_each(|(result, sum)| *result += factor * sum);
            }
            let inverse = total.recip();
            result.iter_mut().for_each(|result| *result *= inverse);
        }
    }
}

fn halves(bytes: &[u8]) -> [&[u8]; 2] {
    bytes.split_at(bytes.len() / 2).into()
}

impl Step for Decoding {
    fn scratch_size(&self) -> usize {
        self.scratch_size
    }

    fn run(&self, machine: &Machine, buffers: Buffers) -> Result<()> {
        let Buffers { inputs, output, scratch, .. } = buffers;
        let (kernels, inputs) = (&*machine.kernels, &|place| inputs(place));
        let operands = Operands { problem: &self.problem, kernels, inputs };
        let Problem { batch, groups, length, width, .. } = self.problem;
        let (partials, scratch) = scratch.split_at_mut(self.partials_size());
        let (size, segments) = (total_scratch(self.partial), groups * self.segments);

        let keys = |row: usize| self.problem.seen(operands.count(row * groups), length - 1).len();
        let threads = self.threads_for(machine, (0..batch).map(keys).sum());
        // The rows of a batch may differ in length, so threads share each, unless there are many.
        let tasks = if batch >= 4 * threads { 1 } else { threads.min(segments) };
        let (workers, shared) =
            (machine.workers(threads, total_scratch(self.parts)), SharedSlice::new(partials));
        workers.run(machine, batch * tasks, scratch, &|task, scratch| {
            let own = share(batch * segments, batch * tasks, task);
            let _mode = FloatMode::flushing();
            // SAFETY: no two tasks have the same segments.
            let partials = unsafe { shared.slice(own.start * size..own.end * size) };
            self.attend(operands, own, partials, scratch);
        });

        let threads = machine.threads_for(partials.len() / 16).min(threads);
        let chunks = (output, self.rows * width * self.problem.element_size());
        let workers = machine.workers(threads, total_scratch(self.parts));
        workers.run_chunks(machine, chunks, scratch, |group, output, scratch| {
            let [.., results, buffer] = split_scratch(scratch, self.parts).map(elements_mut);
            let _mode = FloatMode::flushing();
            self.merge(&partials[group * self.segments * size..][..self.segments * size], results);
            operands.redo_nan_rows(group * self.rows, results, buffer);
            operands.store(results, output);
        });
        Ok(())
    }
}
