//! A key-value cache that a session keeps.
//!
//! The first run of a conversation is an ordinary one, whose presents are copied into states that
//! have the cache's capacity. Later runs write their rows beyond the length, and only success moves
//! the length. So a failed run changes nothing, and cutting the cache back costs nothing.

use tenon_graph::{Tensor, TensorInfo};
use tenon_import::{CachePorts, Model};

use super::padding::Padding;
use super::rows::resized;
use super::{Loaded, ports, recording, stages};
use crate::execute::{Binding, StateTensor};
use crate::{Error, Result};

/// How much a cache holds.
#[derive(Debug, Clone, Copy, Default)]
pub(super) struct Fill {
    pub batch: usize,
    /// The tokens of each row of the batch.
    pub length: usize,
}

/// A model's cache, with its capacity.
#[derive(Clone, Copy)]
pub(super) struct KvCache<'a> {
    pub ports: &'a CachePorts,
    pub capacity: usize,
    model: &'a Model,
}

impl<'a> KvCache<'a> {
    pub fn of(model: &'a Model) -> Option<Self> {
        Some(Self { ports: model.cache_ports()?, capacity: model.kv_cache()?, model })
    }

    /// What it holds after a run on `inputs`, or why there can be no such run.
    pub fn fill_after(self, fill: Fill, inputs: &[Binding<'_>]) -> Result<Fill> {
        let (tokens, capacity, length) = (self.ports.tokens, self.capacity, fill.length);
        let [batch, added] = CachePorts::count_tokens(inputs[tokens].info().shape());
        let name = |input: usize| &self.model.inputs()[input].name;
        if added == 0 {
            return Err(Error::Binding(format!("the input `{}` holds no token", name(tokens))));
        }
        if length > 0 && batch != fill.batch {
            return Err(Error::Binding(format!(
                "the input `{}` has {batch} rows, but the key-value cache was begun with {}; reset \
                 the session to change the batch size",
                name(tokens),
                fill.batch
            )));
        }
        if added > capacity - length {
            return Err(Error::CacheFull { length, added, capacity });
        }
        if let Some(positions) = self.ports.positions
            && inputs[positions].info().shape().last().is_some_and(|&count| count > added)
        {
            return Err(Error::Binding(format!(
                "the input `{}` must have the positions of only the {added} new tokens, but is {}",
                name(positions),
                ports::bare(inputs[positions].info())
            )));
        }
        match Padding::wrong_mask(self.ports, inputs, length + added) {
            Some(mask) => Err(Error::Binding(format!(
                "the input `{}` must cover the {length} tokens in the cache and the {added} new \
                 ones, but is {}",
                name(mask),
                ports::bare(inputs[mask].info())
            ))),
            None => Ok(Fill { batch, length: length + added }),
        }
    }

    /// The states that hold the presents of a first run.
    pub fn adopt(self, presents: Vec<Tensor>) -> Vec<StateTensor> {
        let pad = |(entry, present): (&tenon_import::CacheEntry, Tensor)| {
            let Some(axis) = entry.growing_axis() else { return present.into() };
            StateTensor::padded(resized(present.info(), axis, self.capacity), present, axis)
        };
        self.ports.entries.iter().zip(presents).map(pad).collect()
    }

    /// What a later run is specialized for, if the first has these inputs and outputs and both are
    /// given as many tokens. `None` if the cache has no room for the two.
    fn later_infos(self, inputs: &[TensorInfo], outputs: &[TensorInfo]) -> Option<Vec<TensorInfo>> {
        let [_, count] = CachePorts::count_tokens(inputs[self.ports.tokens].shape());
        let mut infos = inputs.to_vec();
        for &mask in &self.ports.masks {
            infos[mask] = resized(&infos[mask], infos[mask].rank() - 1, self.capacity);
        }
        infos.extend(self.ports.entries.iter().map(|entry| {
            let present = &outputs[entry.present];
            entry
                .growing_axis()
                .map_or(present.clone(), |axis| resized(present, axis, self.capacity))
        }));
        infos.push(Padding::length_info());
        (1..self.capacity).contains(&count).then_some(infos)
    }

    /// Compiles for later runs that are like a first run with these inputs and outputs.
    pub fn prepare(
        self,
        network: &Loaded,
        inputs: &[TensorInfo],
        outputs: &[TensorInfo],
    ) -> Result<()> {
        let infos = self.later_infos(inputs, outputs);
        infos.map_or(Ok(()), |infos| stages::prepare(network, &infos, true).map(drop))
    }

    /// Tries the model on one token, so that a cache that cannot be kept is refused by the load,
    /// not in the middle of a conversation. Other faults may be those of the sizes that it guesses.
    pub fn check(self, network: &Loaded) -> Result<()> {
        let guess = |port: &tenon_import::Port| port.info(&port.least_shape());
        let inputs = Vec::from_iter(self.model.inputs().iter().map(guess));
        let traced = recording::output_infos(network, &inputs).and_then(|outputs| {
            let later = self.later_infos(&inputs, &outputs);
            later.map(|infos| recording::output_infos(network, &infos)).transpose()
        });
        match traced {
            Err(error @ (Error::Model(tenon_import::Error::KvCache(_)) | Error::Cancelled)) => {
                Err(error)
            }
            _ => Ok(()),
        }
    }
}
