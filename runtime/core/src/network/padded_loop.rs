//! The ordinary decoding loop, in which the caller feeds each run's presents as the next one's pasts.
//!
//! Every token brings new shapes, and planning for them would take longer than the run. So the
//! pasts are copied into buffers with room to spare, for which one plan serves every length. A model
//! that cannot be traced like that is planned for each shape.
//!
//! With a long cache the copies cost as much as the model, so each past is read only once. That pass
//! begins its present, and writes to the padded buffer only what has changed since the last token.
//! After the run, only the new rows are left to copy.

use std::sync::Mutex;
use std::sync::atomic::{AtomicUsize, Ordering};

use tenon_graph::{Tensor, TensorInfo};
use tenon_import::{CacheEntry, CachePorts};

use super::allocated::{Allocated, Buffer};
use super::padding::Padding;
use super::rows::{Rows, resized};
use super::{Network, Run, stages};
use crate::backend::with_executor;
use crate::execute::{Binding, Bindings, RunContext};
use crate::sync::lock;
use crate::{Error, Result};

/// Beside more new tokens than this, a plan costs little.
const MOST_TOKENS: usize = 16;
/// Rows that are not filled cost a backend of level 2 next to nothing, and each capacity costs a plan.
const LEAST_CAPACITY: usize = 512;
const GROWTH: usize = 4;
/// The bytes that are compared and then copied while they are in the L1 cache.
const PIECE: usize = 8 << 10;

#[derive(Default)]
pub(super) struct PaddedLoop {
    /// One for each run that has been under way at once.
    idle: Mutex<Vec<Buffers>>,
    /// The least capacity for which the model could not be traced, or 0.
    refused: AtomicUsize,
}

struct Buffers {
    /// By entry of the cache.
    pasts: Vec<Tensor>,
    padding: Padding,
}

/// One step of the loop.
#[derive(Clone, Copy)]
struct Step<'a> {
    network: &'a Network,
    cache: &'a CachePorts,
    given: &'a [Binding<'a>],
    /// The rows of the pasts, of the presents, and of the padded buffers.
    length: usize,
    total: usize,
    capacity: usize,
}

impl PaddedLoop {
    pub fn release(&self) {
        lock(&self.idle).clear();
    }
}

impl Network {
    /// Runs a step of such a loop with a padded plan, and anything else by calling `exactly`.
    pub(super) fn run_padded_or<T: Buffer>(
        &self,
        given: &[Binding<'_>],
        context: RunContext<'_>,
        outputs: &mut Allocated<'_, T>,
        exactly: impl FnOnce(&mut Allocated<'_, T>) -> Result<()>,
    ) -> Result<()> {
        let (Some(step), owner) = (Step::of(self, given), &self.0.padded_loop) else {
            return exactly(outputs);
        };
        let idle = lock(&owner.idle).pop();
        let fresh = || Ok::<_, Error>(Buffers { pasts: Vec::new(), padding: Padding::new()? });
        let mut buffers = idle.map_or_else(fresh, Ok)?;
        // Until there is a plan, nothing says that the presents have the shapes that they should.
        if let Err(error) = step.plan(&mut buffers, context) {
            drop(buffers);
            // If this fails too, the inputs are at fault rather than the model.
            exactly(outputs)?;
            tracing::debug!("planning for each length of the key-value cache: {error}");
            owner.refused.store(step.capacity, Ordering::Relaxed);
            return Ok(());
        }
        with_executor(context.executor, || step.copy_pasts(&mut buffers.pasts, outputs))?;
        let outcome = step.run(&mut buffers, context, outputs);
        lock(&owner.idle).push(buffers);
        match outcome {
            // A layer may have failed on what lies in the padding.
            Err(Error::Backend { .. }) => exactly(outputs),
            outcome => outcome,
        }
    }
}

impl<'a> Step<'a> {
    fn of(network: &'a Network, given: &'a [Binding<'a>]) -> Option<Self> {
        let cache = network.0.model.cache_ports().filter(|cache| cache.capacity.is_none())?;
        let [length, total] = lengths(cache, given)?;
        let mut capacities =
            std::iter::successors(Some(LEAST_CAPACITY), |it| it.checked_mul(GROWTH));
        let (capacity, loaded) = (capacities.find(|&it| it >= total)?, network.last_loaded()?);
        let (options, shapes) =
            (&loaded.compiler.options, || given.iter().map(|it| it.info().shape()));
        let is_exact = (1..=capacity)
            .contains(&network.0.padded_loop.refused.load(Ordering::Relaxed))
            || options.on_tensor.is_some()
            || !options.compile_in_runs
            || loaded.traces.find(|trace| trace.has_shapes(shapes())).is_some();
        (!is_exact).then_some(Self { network, cache, given, length, total, capacity })
    }

    /// The rows of an entry's past, present and padded buffer.
    fn rows(self, entry: &CacheEntry) -> [Rows; 3] {
        let rows = Rows::along(self.given[entry.past].info(), axis_of(entry));
        [self.length, self.total, self.capacity].map(|count| rows.with_count(count))
    }

    /// The description of an entry's past, with this many rows.
    fn info(self, entry: &CacheEntry, rows: usize) -> TensorInfo {
        resized(self.given[entry.past].info(), axis_of(entry), rows)
    }

    /// The inputs of the padded plan.
    fn bind<'b>(self, Buffers { pasts, padding }: &'b mut Buffers) -> Result<Bindings<'b>>
    where
        'a: 'b,
    {
        let mut inputs = Bindings::from_iter(self.given.iter().copied());
        for (entry, padded) in self.cache.entries.iter().zip(pasts) {
            inputs[entry.past] = Binding::write_tensor(padded);
        }
        let length = padding.bind(self.cache, &mut inputs, [self.length, self.capacity])?;
        inputs.push(length);
        Ok(inputs)
    }

    /// Gives the buffers their shapes, and finds or makes the plan for them.
    fn plan(self, buffers: &mut Buffers, context: RunContext<'_>) -> Result<()> {
        for (index, entry) in self.cache.entries.iter().enumerate() {
            let info = self.info(entry, self.capacity);
            if buffers.pasts.get(index).is_none_or(|padded| *padded.info() != info) {
                buffers.pasts.truncate(index);
                buffers.pasts.push(Tensor::zeros(info)?);
            }
        }
        let (inputs, seed) = (self.bind(buffers)?, self.network.next_seed());
        self.network.retry(|loaded| {
            stages::advance(loaded, &mut Run::new(loaded, &inputs, context, seed), false).map(drop)
        })
    }

    /// Copies each past to its padded buffer and to its present, and clears the buffer's new rows.
    fn copy_pasts<T: Buffer>(
        self,
        padded: &mut [Tensor],
        outputs: &mut Allocated<T>,
    ) -> Result<()> {
        for entry in &self.cache.entries {
            outputs.request(entry.present, &self.info(entry, self.total))?;
        }
        let mut presents = Vec::from_iter(outputs.buffers().iter_mut().map(Option::as_mut));
        let mut lines = Vec::new();
        for (entry, padded) in self.cache.entries.iter().zip(padded) {
            let [past_line, present_line, padded_line] = self.rows(entry).map(Rows::line);
            let present = presents[entry.present].take().map_or(&mut [][..], T::bytes_mut);
            let targets =
                present.chunks_mut(present_line).zip(padded.bytes_mut().chunks_mut(padded_line));
            lines.extend(self.given[entry.past].bytes()?.chunks(past_line).zip(targets));
        }
        self.network.0.runtime.0.pool.for_each(lines, |(past, (present, padded))| {
            let targets = present.chunks_mut(PIECE).zip(padded.chunks_mut(PIECE));
            for (piece, (present, padded)) in past.chunks(PIECE).zip(targets) {
                if padded[..piece.len()] != *piece {
                    padded[..piece.len()].copy_from_slice(piece);
                }
                present[..piece.len()].copy_from_slice(piece);
            }
            // A short row of a batch does not write these, and they may hold another caller's keys.
            padded[past.len()..present.len()].fill(0);
        });
        Ok(())
    }

    fn run<T: Buffer>(
        self,
        buffers: &mut Buffers,
        context: RunContext<'_>,
        outputs: &mut Allocated<T>,
    ) -> Result<()> {
        let (entries, inputs) = (&self.cache.entries, self.bind(buffers)?);
        // The presents that the plan does not write into their pasts.
        let separate = self.network.drive(&inputs, context, |run, last| {
            outputs.request_rest(last)?;
            let allocate = |entry: &CacheEntry| {
                let is_separate = last.twin_of(entry.present) != Some(entry.past);
                is_separate.then(|| Tensor::zeros(inputs[entry.past].info().clone())).transpose()
            };
            let mut separate = entries.iter().map(allocate).collect::<Result<Vec<_>, _>>()?;
            let mut bound =
                Bindings::from_iter(outputs.buffers().iter_mut().flatten().map(T::bind));
            for (entry, own) in entries.iter().zip(&mut separate) {
                bound[entry.present] =
                    own.as_mut().map_or(inputs[entry.past], Binding::write_tensor);
            }
            run.run_into(last, &bound)?;
            drop(bound);
            Ok(separate)
        })?;
        drop(inputs);
        for ((entry, past), own) in entries.iter().zip(&buffers.pasts).zip(&separate) {
            let [old, rows, padded] = self.rows(entry);
            let Some(present) = &mut outputs.buffers()[entry.present] else { continue };
            let sources = own.as_ref().unwrap_or(past).bytes().chunks(padded.line());
            for (source, line) in sources.zip(present.bytes_mut().chunks_mut(rows.line())) {
                // An update in place writes as many consecutive rows as there are new tokens. If it
                // has written the last row, which was cleared, it has left the old rows alone.
                let last_row = &source[rows.bytes(self.total - 1)..line.len()];
                let is_appended = own.is_none() && last_row.iter().any(|&byte| byte != 0);
                let changed = if is_appended { old.line() } else { 0 }..line.len();
                line[changed.clone()].copy_from_slice(&source[changed]);
            }
        }
        Ok(())
    }
}

/// Where the caller feeds the pasts, every entry grows.
fn axis_of(entry: &CacheEntry) -> usize {
    entry.growing_axis().unwrap_or(0)
}

/// The tokens in the pasts, and those with the new ones, if the inputs are a step of such a loop.
fn lengths(cache: &CachePorts, inputs: &[Binding<'_>]) -> Option<[usize; 2]> {
    let [_, count] = CachePorts::count_tokens(inputs[cache.tokens].info().shape());
    let mut lengths = cache.entries.iter().map(|entry| {
        let past = Some(inputs[entry.past].info()).filter(|past| past.element_count() > 0)?;
        (past.data_type().bits() >= 8).then_some(past.shape()[entry.growing_axis()?])
    });
    let length = lengths.next()??;
    let fits = (1..=MOST_TOKENS).contains(&count)
        && lengths.all(|other| other == Some(length))
        && Padding::wrong_mask(cache, inputs, length + count).is_none();
    fits.then_some([length, length + count])
}
