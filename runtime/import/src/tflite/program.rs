//! Turns a description into a program that can be traced, or reports everything unsupported.

use std::collections::{BTreeMap, HashSet};

use tenon_graph::TensorId;

use super::description::{Declared, Description, Signature, Subgraph};
use super::ops::{self, Lowering, Site};
use super::rewrite::{self, RowWrite};
use super::state::States;
use super::walk::Walk;
use crate::budget::{Budget, Effort};
use crate::error::{bail, ensure};
use crate::model::{self, Imported};
use crate::port::positions;
use crate::tracer::Tracer;
use crate::{Dimension, Error, Port, PortMetadata, Result, Unsupported};

pub(super) struct Program {
    pub routines: Vec<Routine>,
    pub entry: usize,
    pub states: States,
}

/// A subgraph, with what each of its nodes becomes.
pub(super) struct Routine {
    pub subgraph: Subgraph,
    /// `None` if the entry never reaches this subgraph, which then need not be supported.
    pub lowerings: Option<Vec<Lowering>>,
    /// These apply when it is the body of a rolled loop.
    pub row_writes: Vec<RowWrite>,
}

/// Gives the lowering of a node, or the reason why there is none.
type Prepare<'a> = &'a dyn Fn(&Site) -> Result<Lowering>;

pub(super) fn import(
    description: Description,
    signature: Option<&str>,
    prepare_node: Prepare,
    budget: &Budget,
) -> Result<Imported> {
    let Description { mut subgraphs, signatures, metadata } = description;
    let Signature { subgraph: entry, inputs, outputs, .. } =
        choose(signatures, signature, &subgraphs[0])?;
    let main = &mut subgraphs[entry];
    main.inputs = inputs.iter().map(|&(_, index)| index).collect();
    main.outputs = outputs.iter().map(|&(_, index)| index).collect();

    let mut refused = Vec::new();
    let described = |tensor| metadata.get(&(entry, tensor));
    let inputs = ports(&inputs, main, described, "input", budget, &mut refused)?;
    let outputs = ports(&outputs, main, described, "output", budget, &mut refused)?;
    let unprepared = |subgraph| Routine { subgraph, lowerings: None, row_writes: Vec::new() };
    let mut routines = Vec::from_iter(subgraphs.into_iter().map(unprepared));
    prepare(&mut routines, entry, prepare_node, budget, &mut refused)?;
    if !refused.is_empty() {
        return Err(Error::Unsupported(refused));
    }
    for routine in routines.iter().filter(|routine| routine.lowerings.is_some()) {
        check_order(&routine.subgraph)?;
    }
    let (states, first_values) = States::collect(&routines, budget)?;
    let program = Box::new(Program { routines, entry, states });
    Ok(Imported {
        inputs,
        outputs,
        states: first_values,
        program,
        external: BTreeMap::new(),
        cache: None,
    })
}

/// The signature with this key, or else one for the first subgraph as it stands.
fn choose(
    mut signatures: Vec<Signature>,
    key: Option<&str>,
    first: &Subgraph,
) -> Result<Signature> {
    let Some(key) = key else {
        let named = |indices: &[usize]| {
            indices.iter().map(|&i| (first.tensors[i].name.to_string(), i)).collect()
        };
        let (inputs, outputs) = (named(&first.inputs), named(&first.outputs));
        return Ok(Signature { key: String::new(), subgraph: 0, inputs, outputs });
    };
    if let Some(place) = signatures.iter().position(|signature| signature.key == key) {
        return Ok(signatures.swap_remove(place));
    }
    let keys: Vec<_> = signatures.iter().map(|signature| format!("`{}`", signature.key)).collect();
    let keys = if keys.is_empty() { "none".into() } else { keys.join(", ") };
    bail!("the model has no signature `{key}`; it has {keys}")
}

fn ports<'a>(
    aliases: &[(String, usize)],
    subgraph: &Subgraph,
    described: impl Fn(usize) -> Option<&'a PortMetadata>,
    role: &str,
    budget: &Budget,
    refused: &mut Vec<Unsupported>,
) -> Result<Vec<Port>> {
    let (mut ports, mut taken) = (Vec::new(), HashSet::new());
    for (place, (name, index)) in aliases.iter().enumerate() {
        budget.spend(Effort::Plan, 1)?;
        // Ports are found by name, but TFLite allows duplicate names.
        let name = if taken.insert(name) { name.clone() } else { format!("{name}#{place}") };
        let tensor = &subgraph.tensors[*index];
        let metadata = described(*index).cloned().unwrap_or_default();
        budget.spend(Effort::Copy, metadata.listed())?;
        match port(&name, tensor).map(|port| Port { metadata, ..port }) {
            Ok(port) if tensor.has_rank || role == "input" => ports.push(port),
            Ok(port) => ports.push(Port { dimensions: None, ..port }),
            Err(reason) => refused.push(Unsupported::new(&name, role, reason)?),
        }
    }
    Ok(ports)
}

pub(super) fn port(name: &str, tensor: &Declared) -> Result<Port> {
    let mut dimensions: Vec<_> = tensor.shape.iter().copied().map(Dimension::Fixed).collect();
    for &axis in &tensor.open_axes {
        dimensions[axis] =
            Dimension::Variable { name: String::new(), default: Some(tensor.shape[axis]) };
    }
    Ok(Port { dimensions: Some(dimensions), ..Port::fixed(name, &tensor.info()?) })
}

/// Chooses the lowerings of every subgraph that `entry` reaches.
fn prepare(
    routines: &mut [Routine],
    entry: usize,
    prepare_node: Prepare,
    budget: &Budget,
    refused: &mut Vec<Unsupported>,
) -> Result<()> {
    let (count, mut pending) = (routines.len(), vec![entry]);
    while let Some(index) = pending.pop() {
        let Routine { subgraph, lowerings: slot @ None, row_writes } = &mut routines[index] else {
            continue;
        };
        rewrite::apply(subgraph, budget)?;
        *row_writes = RowWrite::find_all(subgraph);
        let lowerings = slot.insert(Vec::new());
        for node in &subgraph.nodes {
            match prepare_node(&Site::new(node, &subgraph.tensors, count, budget)) {
                Ok(lowering) => {
                    pending.extend(lowering.callees());
                    lowerings.push(lowering);
                }
                Err(reason) => {
                    refused.push(Unsupported::new(&node.name, &ops::name(&node.code), reason)?)
                }
            }
        }
    }
    Ok(())
}

/// Checks that nothing is read before it has a value.
fn check_order(subgraph: &Subgraph) -> Result<()> {
    let needs_no_writer = |tensor: &Declared| {
        tensor.data.is_some() || tensor.is_variable || tensor.shape.contains(&0)
    };
    let mut known: Vec<_> = subgraph.tensors.iter().map(needs_no_writer).collect();
    let check = |known: &[bool], index: usize| {
        let name = &subgraph.tensors[index].name;
        ensure!(known[index], "tensor `{name}` has no data, and is read before anything writes it");
        Ok(())
    };
    subgraph.inputs.iter().for_each(|&index| known[index] = true);
    for node in &subgraph.nodes {
        node.inputs.iter().flatten().try_for_each(|&index| check(&known, index))?;
        node.outputs.iter().for_each(|&index| known[index] = true);
    }
    subgraph.outputs.iter().try_for_each(|&index| check(&known, index))
}

impl model::Program for Program {
    fn trace(&self, tracer: &mut Tracer<'_>, inputs: &[TensorId]) -> Result<Vec<TensorId>> {
        let (arguments, states) = inputs.split_at(self.routines[self.entry].subgraph.inputs.len());
        let mut walk = Walk::new(self, states);
        let mut outputs = walk.call(tracer, self.entry, arguments)?;
        outputs.extend(walk.into_states());
        Ok(outputs)
    }

    fn scatters(&self) -> Vec<[usize; 2]> {
        let Subgraph { inputs, outputs, nodes, .. } = &self.routines[self.entry].subgraph;
        let [inputs, outputs] = [inputs, outputs].map(positions);
        let updates = nodes.iter().filter(|node| ops::name(&node.code) == "DYNAMIC_UPDATE_SLICE");
        let pairs = updates.filter_map(|node| {
            let (data, result) = (node.inputs.first()?.as_ref()?, node.outputs.first()?);
            Some([*inputs.get(data)?, *outputs.get(result)?])
        });
        pairs.collect()
    }

    fn check_resizable(&self) -> Result<()> {
        let used = self.routines.iter().filter(|routine| routine.lowerings.is_some());
        for node in used.flat_map(|routine| &routine.subgraph.nodes) {
            ensure!(
                ops::find(&node.code).is_some(),
                "the outputs of the custom operator {} are known for the file's shapes only",
                ops::name(&node.code)
            );
        }
        Ok(())
    }
}
