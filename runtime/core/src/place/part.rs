//! A subgraph as its backend wants it.

use std::collections::BTreeMap;
use std::sync::Arc;

use foldhash::HashMap;
use tenon_graph::{Graph, TensorId};
use tenon_plugin::Error;

use super::assignment::Assignment;
use super::partition::Group;
use super::splice::{Replacement, splice};
use crate::backend::Substitution;

pub(crate) struct Part {
    pub member: usize,
    /// The layers of the whole graph that it stands for.
    pub layers: Vec<usize>,
    /// What the backend is given, with decompositions and its own substitutions in place.
    pub graph: Arc<Graph>,
    /// The whole graph's tensor for each input of `graph`.
    pub inputs: Vec<TensorId>,
    /// The whole graph's tensor for each output of `graph`.
    pub outputs: Vec<TensorId>,
}

/// Why a group does not become a part.
pub(super) enum Rejection {
    /// Layers of the whole graph that the backend does not keep, each with the reason.
    HandedBack(BTreeMap<usize, String>),
    /// It keeps none. `reason` is what a plan shows as its refusal.
    Failed { reason: String, cause: Error },
}

/// For each layer of a subgraph, the layers of the whole graph that it computes or helps to compute.
pub(super) struct Origins(Vec<Arc<[usize]>>);

impl Origins {
    /// Translates what a backend has handed back into layers of the whole graph, each with the reason.
    pub fn of(
        &self,
        handed_back: &[(Vec<u32>, String)],
    ) -> Result<BTreeMap<usize, String>, String> {
        let mut returned = BTreeMap::new();
        for (indices, reason) in handed_back {
            for &index in indices {
                let origins = self
                    .0
                    .get(index as usize)
                    .ok_or_else(|| format!("there is no layer {index}"))?;
                returned
                    .extend(origins.iter().map(|&layer| (layer, format!("handed back: {reason}"))));
            }
        }
        Ok(returned)
    }

    /// Follows a [`splice`], which gave `firsts` for these replacements.
    fn after(mut self, replacements: &[Replacement], firsts: &[usize]) -> Self {
        for Replacement { layers, .. } in replacements {
            let all: Arc<[_]> = layers.iter().flat_map(|&it| self.0[it].iter().copied()).collect();
            layers.iter().for_each(|&layer| self.0[layer] = all.clone());
        }
        Self(firsts.iter().map(|&first| self.0[first].clone()).collect())
    }
}

impl Part {
    /// All the layers of `whole`, as they are.
    pub(super) fn whole(whole: &Arc<Graph>, member: usize) -> Self {
        let (layers, uses) = (Vec::from_iter(0..whole.layers().len()), whole.use_counts());
        // A subgraph has no unread input, and each of its outputs is written by a layer, once.
        let mut producers = whole.producers();
        let is_subgraph = whole.inputs().iter().all(|id| uses[id.index()] > 0)
            && whole.outputs().iter().all(|id| producers[id.index()].take().is_some());
        if is_subgraph {
            let (inputs, outputs) = (whole.inputs().to_vec(), whole.outputs().to_vec());
            return Self { member, layers, graph: whole.clone(), inputs, outputs };
        }
        let outputs = escaping(whole, &uses, &layers);
        let (graph, inputs) = whole.extract(&layers, &outputs);
        Self { member, layers, graph: graph.into(), inputs, outputs }
    }

    /// Cuts a group out of `whole`, whose tensors have these use counts, and lets its backend
    /// optimize it.
    pub(super) fn cut(
        whole: &Graph,
        uses: &[usize],
        group: &Group,
        assignment: &Assignment<'_>,
    ) -> Result<(Self, Origins), Rejection> {
        let Group { member, layers } = group.clone();
        let everything = |reason: String| {
            Rejection::HandedBack(layers.iter().map(|&layer| (layer, reason.clone())).collect())
        };
        let invalid = |problem: String| {
            let reason = format!("its reply to optimize_subgraph is invalid: {problem}");
            Rejection::Failed { cause: Error::failed(&reason), reason }
        };

        let outputs = escaping(whole, uses, &layers);
        let (graph, inputs) = whole.extract(&layers, &outputs);
        let decompositions = decompositions(whole, &graph, &layers, assignment);
        let (graph, firsts) = splice(graph, &decompositions).map_err(everything)?;
        let origins = Origins(firsts.iter().map(|&first| [layers[first]].into()).collect());

        let reply = assignment.backend(member).optimize(&graph);
        let reply = reply.map_err(|cause| Rejection::Failed {
            reason: format!("it failed to optimize: {cause}"),
            cause,
        })?;
        let returned = origins.of(&reply.handed_back).map_err(invalid)?;
        if !returned.is_empty() {
            return Err(Rejection::HandedBack(returned));
        }
        let replacements =
            reply.substitutions.into_iter().map(|substitution| bind(&graph, substitution));
        let replacements = replacements.collect::<Result<Vec<_>, _>>().map_err(invalid)?;
        let (graph, firsts) = splice(graph, &replacements).map_err(invalid)?;
        let part = Self { member, layers: layers.clone(), graph: graph.into(), inputs, outputs };
        Ok((part, origins.after(&replacements, &firsts)))
    }
}

/// The tensors that `layers` write and that something else reads.
fn escaping(whole: &Graph, uses: &[usize], layers: &[usize]) -> Vec<TensorId> {
    let layers = || layers.iter().map(|&layer| &whole.layers()[layer]);
    let mut inside: HashMap<TensorId, usize> = HashMap::default();
    layers()
        .flat_map(|layer| &layer.inputs)
        .for_each(|&input| *inside.entry(input).or_default() += 1);
    let escapes = |id: &TensorId| uses[id.index()] > inside.get(id).copied().unwrap_or(0);
    layers().flat_map(|layer| layer.outputs.iter().copied()).filter(escapes).collect()
}

/// The decompositions of `layers`, which refer to `whole`, as replacements within `part`.
fn decompositions(
    whole: &Graph,
    part: &Graph,
    layers: &[usize],
    assignment: &Assignment<'_>,
) -> Vec<Replacement> {
    let translate = |(index, &layer): (usize, &usize)| {
        let Replacement { graph, inputs, .. } = assignment.decomposed(layer)?;
        let (original, copy) = (&whole.layers()[layer], &part.layers()[index]);
        let slot = |input: &TensorId| original.inputs.iter().position(|id| id == input);
        let inputs = inputs.iter().filter_map(slot).map(|slot| copy.inputs[slot]).collect();
        Some(Replacement {
            layers: vec![index],
            graph: graph.clone(),
            inputs,
            outputs: copy.outputs.clone(),
        })
    };
    layers.iter().enumerate().filter_map(translate).collect()
}

fn bind(graph: &Graph, substitution: Substitution) -> Result<Replacement, String> {
    let ids = |indices: &[u32]| -> Result<Vec<_>, String> {
        let id = |&index: &u32| {
            graph.tensor_id(index as usize).ok_or(format!("there is no tensor {index}"))
        };
        indices.iter().map(id).collect()
    };
    Ok(Replacement {
        layers: substitution.layers.iter().map(|&layer| layer as usize).collect(),
        inputs: ids(&substitution.inputs)?,
        outputs: ids(&substitution.outputs)?,
        graph: substitution.replacement,
    })
}
