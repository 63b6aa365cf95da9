//! An attention layer's sizes, and access to its tensors, which may hold floats of 16 or 32 bits.
//!
//! Heads and groups are numbered through the whole batch.

use std::ops::Range;

use tenon_plugin::graph::layers::{self, Bounds};
use tenon_plugin::graph::{DataType, TensorInfo};
use tenon_plugin::{Error, Result};

use super::KEY_BLOCK;
use crate::kernels::{Binary, Function, Kernels, Operator, Side};
use crate::memory::{elements, elements_mut};
use crate::steps::Inputs;
use crate::steps::widened::Storage;

pub struct Problem {
    pub op: layers::Attention,
    pub batch: usize,
    /// The groups of one row of the batch.
    pub groups: usize,
    pub heads_per_group: usize,
    /// The queries of a head.
    pub length: usize,
    /// The keys that a group has room for.
    pub sources: usize,
    /// The length of a key.
    pub depth: usize,
    /// The length of a value.
    pub width: usize,
    /// The mask's strides along the batch, the heads, the queries and the keys.
    pub mask: Option<[usize; 4]>,
    /// `None` for float32.
    storage: Option<Storage>,
}

impl Problem {
    pub fn new(inputs: &[&TensorInfo], op: &layers::Attention) -> Result<Self> {
        let roles = op.roles(inputs).filter(|_| inputs[0].data_type() != DataType::Float64);
        let Some(([queries, _, values], mask, _)) = roles else {
            return Err(Error::unsupported("it attends with floats of at most 32 bits"));
        };
        let [[batch, heads, length, depth], [_, groups, sources, width]] =
            [queries, values].map(|info| std::array::from_fn(|axis| info.shape()[axis]));
        let mask = mask.map(TensorInfo::shape).map(|shape| {
            std::array::from_fn(|axis| {
                if shape[axis] == 1 { 0 } else { shape[axis + 1..].iter().product() }
            })
        });
        let (op, heads_per_group, storage) = (op.clone(), heads / groups, Storage::of(queries)?);
        Ok(Self {
            op,
            batch,
            groups,
            heads_per_group,
            length,
            sources,
            depth,
            width,
            mask,
            storage,
        })
    }

    pub fn element_size(&self) -> usize {
        self.storage.map_or(4, Storage::size)
    }

    /// The bytes that [`Operands::floats`] needs for a block of keys, or of values.
    pub fn block_buffer_size(&self) -> usize {
        self.storage.map_or(0, |_| 4 * KEY_BLOCK * self.depth.max(self.width))
    }

    /// The keys, out of `count`, that causality and the window leave to a query.
    pub fn seen(&self, count: usize, position: usize) -> Range<usize> {
        let after_own = (position + 1 + count).saturating_sub(self.length);
        let start = if self.op.window == 0 { 0 } else { after_own.saturating_sub(self.op.window) };
        start..if self.op.causal { after_own } else { count }
    }
}

/// A problem, with the inputs of one run.
#[derive(Clone, Copy)]
pub struct Operands<'a> {
    pub problem: &'a Problem,
    pub kernels: &'a dyn Kernels,
    pub inputs: Inputs<'a>,
}

impl<'a> Operands<'a> {
    /// How many keys a group has.
    pub fn count(&self, group: usize) -> usize {
        let Problem { op, groups, sources, mask, .. } = self.problem;
        if !op.counted {
            return *sources;
        }
        let counts = elements::<i32>((self.inputs)(3 + usize::from(mask.is_some())));
        usize::try_from(counts[group / groups]).unwrap_or(0).min(*sources)
    }

    /// The bytes of some elements of an input.
    pub fn stored(&self, place: usize, first: usize, count: usize) -> &'a [u8] {
        let size = self.problem.element_size();
        &(self.inputs)(place)[first * size..][..count * size]
    }

    pub fn queries(&self, first: usize, count: usize) -> &'a [u8] {
        self.stored(0, first * self.problem.depth, count * self.problem.depth)
    }

    pub fn keys(&self, group: usize, keys: &Range<usize>) -> &'a [u8] {
        let Problem { sources, depth, .. } = self.problem;
        self.stored(1, (group * sources + keys.start) * depth, keys.len() * depth)
    }

    pub fn values(&self, group: usize, keys: &Range<usize>) -> &'a [u8] {
        let Problem { sources, width, .. } = self.problem;
        self.stored(2, (group * sources + keys.start) * width, keys.len() * width)
    }

    /// The floats that are `stored`. Those of 16 bits are widened into `buffer`.
    pub fn floats<'b>(&self, stored: &'b [u8], buffer: &'b mut [f32]) -> &'b [f32] {
        let Some(storage) = self.problem.storage else { return elements(stored) };
        let floats = &mut buffer[..stored.len() / storage.size()];
        storage.decode(self.kernels, stored, floats);
        floats
    }

    /// Fills `scaled` with the queries from row `first` on, times the layer's scale.
    pub fn scale_queries(&self, first: usize, scaled: &mut [f32]) {
        let stored = self.queries(first, scaled.len() / self.problem.depth);
        let queries = match self.problem.storage {
            Some(storage) => {
                storage.decode(self.kernels, stored, scaled);
                Side::Output
            }
            None => Side::Rows(elements(stored), 0),
        };
        let sides = [queries, Side::Scalars(std::slice::from_ref(&self.problem.op.scale), 0)];
        self.apply(Operator::Mul, sides, scaled.len(), scaled);
    }

    pub fn apply_soft_cap(&self, scores: &mut [f32]) {
        let cap = [self.problem.op.soft_cap];
        if cap != [0.0] {
            let sides = [Side::Output, Side::Scalars(&cap, 0)];
            self.apply(Operator::Div, sides, scores.len(), scores);
            self.kernels.unary(Function::Tanh, None, scores);
            self.apply(Operator::Mul, sides, scores.len(), scores);
        }
    }

    pub fn apply(&self, operator: Operator, sides: [Side; 2], columns: usize, output: &mut [f32]) {
        self.kernels.binary(&Binary { operator, sides, columns, bounds: Bounds::NONE }, output);
    }

    pub fn store(&self, results: &[f32], output: &mut [u8]) {
        match self.problem.storage {
            Some(storage) => storage.encode(self.kernels, false, results, output),
            None => elements_mut(output).copy_from_slice(results),
        }
    }
}

/// Cuts keys into blocks at the multiples of [`KEY_BLOCK`].
pub fn blocks(keys: Range<usize>) -> impl DoubleEndedIterator<Item = Range<usize>> + Clone {
    let end = if keys.is_empty() { 0 } else { keys.end.div_ceil(KEY_BLOCK) };
    (keys.start / KEY_BLOCK..end)
        .map(move |block| overlap(&keys, &(block * KEY_BLOCK..(block + 1) * KEY_BLOCK)))
}

/// The keys that are in both ranges. If there are none, the result is an empty range within `b`.
pub fn overlap(a: &Range<usize>, b: &Range<usize>) -> Range<usize> {
    let start = a.start.max(b.start).min(b.end);
    start..a.end.min(b.end).max(start)
}

/// The least range that holds all keys of the `ranges`.
pub fn span(ranges: impl Iterator<Item = Range<usize>>) -> Range<usize> {
    let join = |a: Range<usize>, b: Range<usize>| a.start.min(b.start)..a.end.max(b.end);
    ranges.filter(|keys| !keys.is_empty()).reduce(join).unwrap_or_default()
}
