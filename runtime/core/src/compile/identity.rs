//! The hashes by which a compiled file or a placement file identifies its model.
//!
//! [`identity`] must never change, so it covers only what the user gave, and nothing that an
//! importer or a pass decides. A [`Computation`] serves where the model's file is not at hand.

use std::collections::{HashMap, HashSet};

use blake3::{Hash, Hasher};
use serde::{Deserialize, Serialize};
use tenon_graph::{Constant, Graph, Operand, Shape, Tensor, TensorId, TensorInfo};
use tenon_import::{Evaluator, Model, Noise, Port, Stage};

use crate::fingerprint::{Constants, Fingerprint};
use crate::{Error, Result};

/// The model's hash, which does not depend on input shapes. External data files are not covered.
pub(crate) fn identity(model: &Model) -> Result<String> {
    let Some(file) = model.file() else {
        let info = |port: &Port| port.info(&port.default_shape().unwrap_or_default());
        let infos: Vec<_> = model.inputs().iter().map(info).collect();
        return Ok(of_computation(&model.specialize(&infos, &mut Unneeded)?).to_string());
    };
    // As in a `Fingerprint`, each item is prefixed by its length.
    let (mut hasher, signature) = (Hasher::new(), model.signature().unwrap_or_default());
    hasher.update(&(file.size() as u64).to_le_bytes());
    file.for_each_piece(|piece| _ = hasher.update(piece))?;
    for name in [signature].into_iter().chain(model.fed().iter().map(String::as_str)) {
        hasher.update(&(name.len() as u64).to_le_bytes()).update(name.as_bytes());
    }
    if let Some(count) = model.logits_to_keep() {
        // No name has this length.
        hasher.update(&u64::MAX.to_le_bytes()).update(&(count as u64).to_le_bytes());
    }
    Ok(hasher.finalize().to_string())
}

fn of_computation(Stage { graph, inputs, .. }: &Stage) -> Hash {
    let inputs =
        graph.inputs().iter().zip(inputs).map(|(&id, &position)| (id, Vec::new(), position));
    finish(&mut Fingerprint::default(), graph.outputs(), &tensor_hashes(graph, inputs))
}

/// Each tensor is hashed by how it is computed, so the order of tensors and layers has no effect.
/// `inputs` gives each input the bytes and the number that tell it from the others.
fn tensor_hashes(
    graph: &Graph,
    inputs: impl Iterator<Item = (TensorId, Vec<u8>, usize)>,
) -> Vec<Hash> {
    let own = |Operand { info, constant, .. }: &Operand| {
        Fingerprint::default()
            .info(info, Constants::ByContent)
            .constant(constant.as_ref(), Constants::ByContent)
            .finish()
    };
    let mut hashes: Vec<_> = graph.operands().iter().map(own).collect();
    let derive = |hash: &mut Hash, source: &[u8], position: usize| {
        let mut derived = Fingerprint::default();
        *hash = derived.bytes(hash.as_bytes()).bytes(source).number(position as u64).finish();
    };
    for (input, source, position) in inputs {
        derive(&mut hashes[input.index()], &source, position);
    }
    for layer in graph.layers() {
        let source = finish(Fingerprint::default().op(&layer.op), &layer.inputs, &hashes);
        for (position, output) in layer.outputs.iter().enumerate() {
            derive(&mut hashes[output.index()], source.as_bytes(), position);
        }
    }
    hashes
}

fn finish(start: &mut Fingerprint, ids: &[TensorId], hashes: &[Hash]) -> Hash {
    ids.iter().fold(start, |all, id| all.bytes(hashes[id.index()].as_bytes())).finish()
}

/// What a model computes at some shapes, whatever the names and the order of its ports.
///
/// It is taken from the layers before simplification, and covers every weight. So it depends on the
/// importer, but only in that a model which is lowered differently counts as another.
#[derive(Serialize, Deserialize)]
pub(crate) struct Computation {
    /// The numbers of the inputs, states and noise, in the order in which they are first read.
    inputs: Vec<usize>,
    /// The hash of each output and next state.
    outputs: Vec<String>,
}

/// How the ports of one model map to those of a second that computes the same.
pub(crate) struct Renumbering {
    /// The shapes of the second's inputs.
    pub shapes: Vec<Shape>,
    /// By the number of an input, state or noise in the first: its number in the second.
    pub values: HashMap<usize, usize>,
    /// By output of the second: its number in the first.
    pub outputs: Vec<usize>,
}

impl Computation {
    pub fn of(Stage { graph, inputs, .. }: &Stage, noise: &[(usize, Noise)]) -> Self {
        let mut unread: HashMap<_, _> = graph.inputs().iter().zip(inputs).collect();
        let reads = graph.layers().iter().flat_map(|layer| &layer.inputs).chain(graph.outputs());
        let read = Vec::from_iter(reads.filter_map(|id| Some((*id, *unread.remove(id)?))));
        let distribution = |(value, Noise { is_normal, seed, .. }): &(usize, Noise)| {
            let seed = seed.iter().flat_map(|seed| seed.to_le_bytes());
            (*value, Vec::from_iter(seed.chain([u8::from(*is_normal)])))
        };
        let mut noise: HashMap<_, _> = noise.iter().map(distribution).collect();
        let label = |(position, &(id, value)): (usize, &(TensorId, usize))| {
            (id, noise.remove(&value).unwrap_or_default(), position)
        };
        let hashes = tensor_hashes(graph, read.iter().enumerate().map(label));
        Self {
            inputs: read.into_iter().map(|(_, value)| value).collect(),
            outputs: graph.outputs().iter().map(|id| hashes[id.index()].to_string()).collect(),
        }
    }

    /// The number of each input with that of its counterpart, should the two compute the same.
    pub fn paired_inputs(&self, other: &Self) -> impl Iterator<Item = (usize, usize)> {
        self.inputs.iter().copied().zip(other.inputs.iter().copied())
    }

    /// `None` unless `other`, which is for inputs of these `shapes`, computes the same.
    pub fn renumbering(&self, other: &Self, shapes: Vec<Shape>) -> Option<Renumbering> {
        let numbers: HashMap<_, _> = self.outputs.iter().zip(0..).collect();
        let outputs = other.outputs.iter().map(|hash| numbers.get(hash).copied());
        let outputs: Vec<usize> = outputs.collect::<Option<_>>()?;
        let is_whole = HashSet::<_>::from_iter(&outputs).len() == numbers.len();
        let values = self.paired_inputs(other).collect();
        is_whole.then_some(Renumbering { shapes, values, outputs })
    }
}

/// A graph that was built in code has fixed shapes, so nothing in it has to be evaluated.
struct Unneeded;

fn refuse<T>() -> tenon_import::Result<T> {
    Err(Error::ShapesUnknown("a model that was built in code has open shapes".into()).into())
}

impl Evaluator for Unneeded {
    fn fold(&mut self, _: &Graph) -> tenon_import::Result<Vec<Constant>> {
        refuse()
    }

    fn take(&mut self, _: tenon_import::Step) -> tenon_import::Result<()> {
        refuse()
    }

    fn read(&mut self, _: usize) -> tenon_import::Result<Tensor> {
        refuse()
    }

    fn custom_outputs(&mut self, _: &Graph) -> tenon_import::Result<Option<Vec<TensorInfo>>> {
        Ok(None)
    }
}
