//! A helper's changes to a subgraph. Placement validates them further, as any backend's.

use std::collections::HashMap;

use tenon_graph::Graph;
use tenon_plugin::{Error, Optimization, Result};

use crate::isolation::protocol::Substitution;

pub(super) fn restore(
    subgraph: &Graph,
    handed_back: Vec<(Vec<u32>, String)>,
    substitutions: Vec<Substitution>,
) -> Result<Optimization> {
    let known: HashMap<_, _> =
        subgraph.constants().map(|constant| (constant.id(), constant)).collect();
    let widen = |layers: &[u32]| Vec::from_iter(layers.iter().map(|&layer| layer as usize));
    let tensor = |&index: &u32| {
        let missing = || Error::failed(format!("there is no tensor {index}"));
        subgraph.tensor_id(index as usize).ok_or_else(missing)
    };
    let tensors = |indices: &[u32]| indices.iter().map(tensor).collect::<Result<Vec<_>>>();
    let mut optimization = Optimization::default();
    for (layers, reason) in handed_back {
        optimization.hand_back(&widen(&layers), reason);
    }
    for Substitution { layers, replacement, inputs, outputs } in substitutions {
        let replacement = replacement.restore(|id, _| known.get(&id).copied().cloned())?;
        optimization.substitute(
            &widen(&layers),
            replacement,
            &tensors(&inputs)?,
            &tensors(&outputs)?,
        );
    }
    Ok(optimization)
}
