//! A decoder whose key-value cache a session keeps, so that its pasts and presents are no ports.
//!
//! It is traced in one of two ways. A *first* run has no states. It gives the presents at their
//! true size after the model's outputs, and the host puts them in buffers of the capacity. A later
//! run takes those buffers and the length after the model's inputs, and gives those that it changes.

use std::collections::HashSet;
use std::sync::Arc;

use tenon_graph::{Op, Shape, TensorId};

use super::cache_ports::{CacheEntry, CachePorts, Kind, batch_axis, length_axis};
use super::{Imported, Program, padded};
use crate::error::{bail, ensure};
use crate::tracer::Tracer;
use crate::{Dimension, Port, Result};

/// Sizes and positions are `Int32`, with room for their sums.
const MOST_TOKENS: usize = 1 << 28;

struct Kept {
    model: Arc<Imported>,
    /// By the ports of `model`.
    cache: CachePorts,
    capacity: usize,
    /// The inputs and outputs of `model` that remain.
    inputs: Vec<usize>,
    outputs: Vec<usize>,
}

/// `model` with its cache as state.
pub(super) fn keep(model: Arc<Imported>, capacity: usize) -> Result<Imported> {
    ensure!((1..=MOST_TOKENS).contains(&capacity), "its capacity must be from 1 to {MOST_TOKENS}");
    let cache = CachePorts { capacity: Some(capacity), ..CachePorts::find(&model)? };
    let entries = &cache.entries;
    let pasts = entries.iter().map(|entry| entry.past);
    let inputs = all_but(model.inputs.len(), pasts.chain(cache.branch).collect());
    let outputs = all_but(model.outputs.len(), entries.iter().map(|it| it.present).collect());
    let renumber = |input: usize| inputs.partition_point(|&other| other < input);
    let as_state = |(index, entry): (usize, &CacheEntry)| CacheEntry {
        past: inputs.len() + index,
        present: outputs.len() + index,
        kind: entry.kind,
    };
    let states = CachePorts {
        capacity: Some(capacity),
        tokens: renumber(cache.tokens),
        positions: cache.positions.map(renumber),
        masks: cache.masks.iter().copied().map(renumber).collect(),
        entries: entries.iter().enumerate().map(as_state).collect(),
        branch: None,
    };
    Ok(Imported {
        inputs: inputs.iter().map(|&input| model.inputs[input].clone()).collect(),
        outputs: outputs.iter().map(|&output| model.outputs[output].clone()).collect(),
        states: Vec::new(),
        cache: Some(states),
        external: model.external.clone(),
        program: Box::new(Kept { model, cache, capacity, inputs, outputs }),
    })
}

fn all_but(count: usize, hidden: HashSet<usize>) -> Vec<usize> {
    (0..count).filter(|port| !hidden.contains(port)).collect()
}

impl Program for Kept {
    fn trace(&self, tracer: &mut Tracer<'_>, given: &[TensorId]) -> Result<Vec<TensorId>> {
        let (Self { model, cache, .. }, (own, states)) = (self, given.split_at(self.inputs.len()));
        let mut inputs = vec![own[0]; model.inputs.len()];
        self.inputs.iter().zip(own).for_each(|(&input, &id)| inputs[input] = id);
        if let Some(branch) = cache.branch {
            let (port, has_past) = (&model.inputs[branch], !states.is_empty());
            inputs[branch] =
                tracer.integers(port.data_type, &port.least_shape(), &[has_past.into()])?;
        }
        let (results, changing) = match states.split_last() {
            None => (self.trace_first(tracer, inputs)?, cache.entries.len()),
            Some((&length, states)) => {
                cache.entries.iter().zip(states).for_each(|(entry, &id)| inputs[entry.past] = id);
                let program = (&*model.program, &model.outputs[..]);
                let results = padded::trace(tracer, program, cache, inputs, length);
                let changing = cache.entries.partition_point(|entry| entry.kind != Kind::Encoder);
                (results.map_err(crate::Error::in_kv_cache)?, changing)
            }
        };
        let presents = cache.entries[..changing].iter().map(|entry| entry.present);
        Ok(self.outputs.iter().copied().chain(presents).map(|output| results[output]).collect())
    }

    fn check_resizable(&self) -> Result<()> {
        bail!("a model that is opened with `kv-cache` takes only the shapes that it declares")
    }

    fn optional_inputs(&self) -> Vec<Port> {
        self.model.program.optional_inputs()
    }

    fn feeding(&self, name: &str) -> Option<(Port, Box<dyn Program>)> {
        let model = self.model.feeding(name)?;
        let port = model.inputs.last()?.clone();
        let inputs = [&self.inputs[..], &[self.model.inputs.len()]].concat();
        let (cache, outputs) = (self.cache.clone(), self.outputs.clone());
        Some((port, Box::new(Self { model: model.into(), cache, inputs, outputs, ..*self })))
    }
}

impl Kept {
    fn trace_first(&self, tracer: &mut Tracer, mut inputs: Vec<TensorId>) -> Result<Vec<TensorId>> {
        let [batch, count] = CachePorts::count_tokens(&tracer.shape(inputs[self.cache.tokens]));
        for entry in &self.cache.entries {
            let port = &self.model.inputs[entry.past];
            let info = port.info(&self.first_shape(port, entry.kind, batch)?);
            inputs[entry.past] = tracer.filled(&info, 0.0)?;
        }
        let results = self.model.program.trace(tracer, &inputs)?;
        for entry in &self.cache.entries {
            let (past, present) = (inputs[entry.past], results[entry.present]);
            let name = &self.model.outputs[entry.present].name;
            let checked = match entry.kind {
                Kind::Growing(axis) if tracer.shape(present).get(axis) != Some(&count) => {
                    Err(format!("the output `{name}` does not have a row for each token"))
                }
                Kind::Static => match rows_of(tracer, past, present) {
                    Some(rows) if rows < self.capacity => {
                        Err(format!("the file gives `{name}` room for only {rows} tokens"))
                    }
                    _ => Ok(()),
                },
                _ => Ok(()),
            };
            checked.map_err(|reason| crate::Error::Invalid(reason).in_kv_cache())?;
        }
        Ok(results)
    }

    /// The shape of a past that holds no tokens. Whatever else is open in an empty one is 0.
    fn first_shape(&self, past: &Port, kind: Kind, batch: usize) -> Result<Shape> {
        let size = |(axis, dimension): (usize, &Dimension)| match *dimension {
            Dimension::Fixed(size) => Ok(size),
            _ if Some(axis) == batch_axis(past) => Ok(batch),
            _ if kind != Kind::Static => Ok(0),
            _ if Some(axis) == length_axis(past) => Ok(self.capacity),
            _ => bail!("the input `{}` is {past}, which leaves the cache's size open", past.name),
        };
        past.dimensions.iter().flatten().enumerate().map(size).collect()
    }
}

/// The size of a static cache along the axis that its layer writes to, if the layer names one.
fn rows_of(tracer: &mut Tracer, past: TensorId, present: TensorId) -> Option<usize> {
    let axis = match &tracer.producer(present)?.op {
        Op::UpdateSlice(update) => update.axis,
        Op::ScatterElements(scatter) => scatter.axis,
        _ => return None,
    };
    tracer.shape(past).get(axis).copied()
}
