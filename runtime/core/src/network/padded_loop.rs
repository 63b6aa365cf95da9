//! The ordinary decoding loop, in which the caller feeds each run's presents as the next one's pasts.
//!
//! Every token brings new shapes, and planning for them would take longer than the run. So the
//! pasts are copied into buffers with room to spare, for which one plan serves every length, and the
//! presents are copied out. A model that cannot be traced like that is planned for each shape.

use std::sync::Mutex;
use std::sync::atomic::{AtomicUsize, Ordering};

use tenon_graph::{Tensor, TensorInfo};
use tenon_import::CachePorts;

use super::Network;
use super::padding::Padding;
use super::rows::{Rows, resized};
use crate::execute::{Binding, Bindings, RunContext};
use crate::sync::lock;
use crate::{Error, Result};

/// Beside more new tokens than this, a plan costs little.
const MOST_TOKENS: usize = 16;
/// Rows that are not filled cost a backend of level 2 next to nothing, and each capacity costs a plan.
const LEAST_CAPACITY: usize = 512;
const GROWTH: usize = 4;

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

/// A run that has succeeded, whose outputs are still padded.
pub(super) struct PaddedRun<'a> {
    owner: &'a PaddedLoop,
    cache: &'a CachePorts,
    buffers: Buffers,
    /// `None` for a present that has been written into its past.
    outputs: Vec<Option<Tensor>>,
    total: usize,
}

impl PaddedLoop {
    pub fn release(&self) {
        lock(&self.idle).clear();
    }
}

impl Network {
    /// Runs a step of such a loop. Gives `None`, having run nothing, for any other inputs.
    pub(super) fn run_padded(
        &self,
        inputs: &[Binding<'_>],
        context: RunContext<'_>,
    ) -> Option<Result<PaddedRun<'_>>> {
        let cache = self.0.model.cache_ports().filter(|cache| cache.capacity.is_none())?;
        let (owner, [length, total]) = (&self.0.padded_loop, lengths(cache, inputs)?);
        let mut capacities =
            std::iter::successors(Some(LEAST_CAPACITY), |it| it.checked_mul(GROWTH));
        let capacity = capacities.find(|&capacity| capacity >= total)?;
        let loaded = self.last_loaded()?;
        let (options, shapes) =
            (&loaded.compiler.options, || inputs.iter().map(|it| it.info().shape()));
        if (1..=capacity).contains(&owner.refused.load(Ordering::Relaxed))
            || options.on_tensor.is_some()
            || !options.compile_in_runs
            || loaded.traces.find(|trace| trace.has_shapes(shapes())).is_some()
        {
            return None;
        }
        drop(loaded);
        match self.run_at_capacity(cache, inputs, [length, total, capacity], context) {
            Err(error @ (Error::Model(_) | Error::Graph(_) | Error::Unplaced { .. })) => {
                tracing::debug!("planning for each length of the key-value cache: {error}");
                owner.refused.store(capacity, Ordering::Relaxed);
                None
            }
            // If the inputs are at fault, the run at their own shapes fails too, and names them.
            Err(error) if !matches!(error, Error::Cancelled) => None,
            outcome => Some(outcome),
        }
    }

    fn run_at_capacity<'a>(
        &'a self,
        cache: &'a CachePorts,
        given: &[Binding<'_>],
        [length, total, capacity]: [usize; 3],
        context: RunContext<'_>,
    ) -> Result<PaddedRun<'a>> {
        let owner = &self.0.padded_loop;
        let idle = lock(&owner.idle).pop();
        let fresh = || Ok::<_, Error>(Buffers { pasts: Vec::new(), padding: Padding::new()? });
        let mut buffers = idle.map_or_else(fresh, Ok)?;
        for (index, entry) in cache.entries.iter().enumerate() {
            let (past, axis) = (given[entry.past], entry.growing_axis().unwrap_or(0));
            let (info, rows) =
                (resized(past.info(), axis, capacity), Rows::along(past.info(), axis));
            if buffers.pasts.get(index).is_none_or(|padded| *padded.info() != info) {
                buffers.pasts.truncate(index);
                buffers.pasts.push(Tensor::zeros(info)?);
            }
            let (padded, bytes) = (rows.with_count(capacity), buffers.pasts[index].bytes_mut());
            rows.copy(past.bytes()?, padded, bytes, 0..length);
            // A short row of a batch does not write these, and they may hold another caller's keys.
            padded.clear(bytes, length..total);
        }
        let mut inputs = Bindings::from_iter(given.iter().copied());
        for (entry, padded) in cache.entries.iter().zip(&mut buffers.pasts) {
            inputs[entry.past] = Binding::write_tensor(padded);
        }
        let length = buffers.padding.bind(cache, &mut inputs, [length, capacity])?;
        inputs.push(length);
        let outputs = self.drive(&inputs, context, |run, last| {
            let (graph, mut pasts) = (last.executable.graph(), vec![None; self.outputs().len()]);
            let in_place =
                cache.entries.iter().filter(|it| last.twin_of(it.present) == Some(it.past));
            in_place.for_each(|entry| pasts[entry.present] = Some(inputs[entry.past]));
            let allocate = |(past, &id): (&Option<_>, _)| {
                past.is_none().then(|| Tensor::zeros(graph.info(id).clone())).transpose()
            };
            let outputs = pasts.iter().zip(graph.outputs()).map(allocate);
            let mut outputs = outputs.collect::<Result<Vec<_>, _>>()?;
            let bound = outputs.iter_mut().zip(pasts);
            let bound =
                bound.filter_map(|(own, past)| own.as_mut().map(Binding::write_tensor).or(past));
            run.run_into(last, &Bindings::from_iter(bound))?;
            Ok(outputs)
        })?;
        drop(inputs);
        Ok(PaddedRun { owner, cache, buffers, outputs, total })
    }
}

impl PaddedRun<'_> {
    /// Copies each output at its true size into the `bytes` of what `allocate` gives for it.
    pub fn deliver<T>(
        self,
        mut allocate: impl FnMut(usize, &TensorInfo) -> Result<T>,
        bytes: impl Fn(&mut T) -> &mut [u8],
    ) -> Result<Vec<T>> {
        let mut sources = Vec::from_iter(self.outputs.iter().map(|own| (own.as_ref(), None)));
        for (entry, past) in self.cache.entries.iter().zip(&self.buffers.pasts) {
            let (source, axis) = &mut sources[entry.present];
            (*source, *axis) = (source.or(Some(past)), entry.growing_axis());
        }
        let mut delivered = Vec::with_capacity(sources.len());
        for (source, axis) in sources.into_iter().filter_map(|(source, axis)| Some((source?, axis)))
        {
            let info = axis.map(|axis| resized(source.info(), axis, self.total));
            let mut output = allocate(delivered.len(), info.as_ref().unwrap_or(source.info()))?;
            match axis.map(|axis| Rows::along(source.info(), axis)) {
                Some(rows) => {
                    let exact = rows.with_count(self.total);
                    rows.copy(source.bytes(), exact, bytes(&mut output), 0..self.total);
                }
                None => bytes(&mut output).copy_from_slice(source.bytes()),
            }
            delivered.push(output);
        }
        lock(&self.owner.idle).push(self.buffers);
        Ok(delivered)
    }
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
