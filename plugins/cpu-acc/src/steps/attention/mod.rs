//! Attention in the manner of FlashAttention, a block of queries by a block of keys at a time. The
//! scores never leave the cache, and no matrix of all scores exists.
//!
//! The softmax is online: each query keeps its greatest score so far, the total of its weights and
//! the weighted sum of values. The sum is divided by the total at the end.
//!
//! Masks are added, and hidden values get a weight of zero, so a hidden NaN or infinity makes a row
//! NaN. Such a row is computed again without its hidden keys.

mod exact;
mod key_block;

use std::ops::Range;

use tenon_plugin::Result;
use tenon_plugin::graph::layers::{self, Bounds};
use tenon_plugin::graph::{Graph, Layer};

use self::exact::Query;
use self::key_block::KeyBlock;
use super::{Buffers, Inputs, Step};
use crate::codec::Codec;
use crate::kernels::{Binary, FloatMode, Kernels, OnlineSoftmax, Operator, Reduction, Side};
use crate::machine::{Machine, Workers, share};
use crate::memory::{SharedSlice, elements, elements_mut, split_scratch, total_scratch};

pub struct Attention {
    op: layers::Attention,
    /// Batch, heads and length.
    queries: [usize; 3],
    heads_per_group: usize,
    /// The mask's strides along the batch, the heads, the queries and the keys.
    mask: Option<[usize; 4]>,
    sources: usize,
    /// The length of a key, and the length of a value.
    lengths: [usize; 2],
    key_blocks: Vec<KeyBlock>,
    /// The queries whose scores exist at once.
    block: usize,
    /// How many tasks share a head's queries.
    splits: usize,
    /// The bytes of the packed key blocks, and of a query block's queries, scores and states.
    parts: [usize; 4],
    workers: Workers,
}

impl Attention {
    pub fn new(
        machine: &Machine,
        graph: &Graph,
        layer: &Layer,
        op: &layers::Attention,
    ) -> Result<Self> {
        Codec::of(graph.info(layer.inputs[0]))?;
        if graph.level_of(layer) > 1 {
            return Err(tenon_plugin::Error::unsupported("it has no kernel for such attention"));
        }
        let shape = |place: usize| -> [usize; 4] {
            std::array::from_fn(|axis| graph.info(layer.inputs[place]).shape()[axis])
        };
        let ([batch, heads, length, depth], [_, groups, sources, width]) = (shape(0), shape(2));
        let mask = (layer.inputs.len() > 3).then(|| shape(3)).map(|shape| {
            std::array::from_fn(|axis| {
                if shape[axis] == 1 { 0 } else { shape[axis + 1..].iter().product() }
            })
        });
        let cycles = batch * heads * (length + machine.lanes) * sources * (depth + width + 24)
            / (2 * machine.lanes);
        let threads = machine.threads_for(cycles);
        let is_even = (batch * heads).is_multiple_of(threads) || batch * heads >= 8 * threads;
        let splits = if is_even { 1 } else { threads.min(length) };
        let (key_blocks, block) = KeyBlock::cut(machine, [length, sources], [depth, width]);
        let (packed, scores) =
            (key_blocks.len() * key_blocks[0].words(), block * key_blocks[0].sources.len());
        let parts = [4 * packed, 4 * block * depth, 4 * scores, block * size_of::<OnlineSoftmax>()];
        let (queries, workers) =
            ([batch, heads, length], machine.workers(threads, total_scratch(parts)));
        Ok(Self {
            op: op.clone(),
            queries,
            heads_per_group: heads / groups,
            mask,
            sources,
            lengths: [depth, width],
            key_blocks,
            block,
            splits,
            parts,
            workers,
        })
    }

    /// Computes some `rows` of one head. Heads are numbered through the whole batch.
    fn attend(
        &self,
        machine: &Machine,
        inputs: Inputs,
        (head, rows): (usize, Range<usize>),
        output: &mut [u8],
        scratch: &mut [u8],
    ) {
        let (kernels, [packed, scaled, scores, states]) =
            (&*machine.kernels, split_scratch(scratch, self.parts));
        let (sources, [depth, width], mut ready) = (self.sources, self.lengths, 0);
        let group = [(1, depth), (2, width)].map(|(place, length)| {
            &elements(inputs(place))[head / self.heads_per_group * sources * length..]
        });
        for (first, output) in
            rows.step_by(self.block).zip(output.chunks_mut(4 * self.block * width))
        {
            let count = output.len() / (4 * width);
            let (scaled, states) =
                (&mut scaled[..4 * count * depth], &mut elements_mut(states)[..count]);
            let queries = &elements(inputs(0))[(head * self.queries[2] + first) * depth..];
            let sides =
                [Side::Rows(queries, 0), Side::Scalars(std::slice::from_ref(&self.op.scale), 0)];
            apply(kernels, (Operator::Mul, sides), count * depth, elements_mut(scaled));
            states.fill(OnlineSoftmax::EMPTY);

            let packings = elements_mut(packed).chunks_mut(self.key_blocks[0].words());
            for (key_block, packed) in self.key_blocks.iter().zip(packings) {
                let (KeyBlock { sources, keys, values }, seen) =
                    (key_block, self.visible_keys(first + count - 1));
                if sources.start >= seen {
                    break;
                }
                if sources.end > ready {
                    key_block.pack(group, packed);
                    ready = sources.end;
                }
                let scores = &mut scores[..4 * count * sources.len()];
                keys.multiply_all(machine, scaled, packed, scores);
                self.apply_masks(kernels, inputs, ([head, first], sources), elements_mut(scores));
                let sums = if values.accumulates { elements_mut(output) } else { &mut [] };
                kernels.online_softmax(elements_mut(scores), states, sums);
                values.multiply_all(machine, scores, &packed[keys.words()..], output);
            }
            let sides = [Side::Output, OnlineSoftmax::finish(states)];
            let output = elements_mut(output);
            apply(kernels, (Operator::Mul, sides), width, output);
            if (self.op.causal || self.mask.is_some())
                && kernels.reduce(Reduction::Sum, output).is_nan()
            {
                self.redo_nan_rows(inputs, [head, first], (elements(scaled), group), output);
            }
        }
    }

    /// Recomputes the rows of `output` that are NaN. Its first row is query `first` of `head`.
    #[cold]
    fn redo_nan_rows(
        &self,
        inputs: Inputs,
        [head, first]: [usize; 2],
        (scaled, [keys, values]): (&[f32], [&[u32]; 2]),
        output: &mut [f32],
    ) {
        let [depth, width] = self.lengths;
        let rows = (first..).zip(scaled.chunks(depth).zip(output.chunks_mut(width)));
        for (query, (scaled, output)) in rows {
            if output.iter().any(|x| x.is_nan()) {
                let keys = bytemuck::cast_slice(&keys[..self.visible_keys(query) * depth]);
                let mask = self.mask_from(inputs, [head, query]);
                let mask = mask.map_or((&[0.0][..], 0), |(mask, [_, by_key])| (mask, by_key));
                Query { scaled, keys, values: bytemuck::cast_slice(values), mask }.attend(output);
            }
        }
    }

    /// The mask from one query of a head on, and its strides along the queries and the keys.
    fn mask_from<'a>(
        &self,
        inputs: Inputs<'a>,
        [head, query]: [usize; 2],
    ) -> Option<(&'a [f32], [usize; 2])> {
        let ([by_batch, by_head, by_query, by_key], heads) = (self.mask?, self.queries[1]);
        let start = head / heads * by_batch + head % heads * by_head + query * by_query;
        Some((&elements(inputs(3))[start..], [by_query, by_key]))
    }

    /// How many keys the causal mask leaves to a query.
    fn visible_keys(&self, query: usize) -> usize {
        if self.op.causal { self.sources + query + 1 - self.queries[2] } else { self.sources }
    }

    /// Applies both masks to the scores of a range of keys, for a head's queries from `first` on.
    fn apply_masks(
        &self,
        kernels: &dyn Kernels,
        inputs: Inputs,
        ([head, first], sources): ([usize; 2], &Range<usize>),
        scores: &mut [f32],
    ) {
        let columns = sources.len();
        if let Some((mask, [by_query, by_key])) = self.mask_from(inputs, [head, first]) {
            let mask = &mask[sources.start * by_key..];
            let mask = if by_key == 0 {
                Side::Scalars(mask, by_query)
            } else {
                Side::Rows(mask, by_query)
            };
            apply(kernels, (Operator::Add, [Side::Output, mask]), columns, scores);
        }
        if self.op.causal {
            for (query, row) in (first..).zip(scores.chunks_mut(columns)) {
                let seen = self.visible_keys(query).clamp(sources.start, sources.end);
                row[seen - sources.start..].fill(f32::NEG_INFINITY);
            }
        }
    }
}

fn apply(
    kernels: &dyn Kernels,
    (operator, sides): (Operator, [Side; 2]),
    columns: usize,
    output: &mut [f32],
) {
    kernels.binary(&Binary { operator, sides, columns, bounds: Bounds::NONE }, output);
}

impl Step for Attention {
    fn scratch_size(&self) -> usize {
        self.workers.scratch_size()
    }

    fn run(&self, machine: &Machine, buffers: Buffers) -> Result<()> {
        let Buffers { inputs, output, scratch, .. } = buffers;
        let (output, [batch, heads, length]) = (SharedSlice::new(output), self.queries);
        self.workers.run(machine, batch * heads * self.splits, scratch, &|task, scratch| {
            let (head, rows) = (task / self.splits, share(length, self.splits, task % self.splits));
            let byte = |row: usize| 4 * (head * length + row) * self.lengths[1];
            let _mode = FloatMode::flushing();
            // SAFETY: no two tasks have the same rows of the same head.
            let output = unsafe { output.slice(byte(rows.start)..byte(rows.end)) };
            self.attend(machine, inputs, (head, rows), output, scratch);
        });
        Ok(())
    }
}
