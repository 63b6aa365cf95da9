//! What a compiled file holds, for people to look at.

use std::collections::HashMap;
use std::sync::{Arc, OnceLock};

use tenon_graph::{Constant, TensorId, TensorInfo};
use tenon_import::Port;

use super::data::StoredConstant;
use super::{Compilation, CompiledFile, Result};
use crate::place::{Part, Placement};
use crate::plan::Decisions;
use crate::{MemoryUse, Plan, Subgraph};

/// What a [`CompiledFile`] holds.
#[derive(Debug, Clone)]
#[non_exhaustive]
#[doc(hidden)]
pub struct CompiledContents {
    /// The version of its format.
    pub version: u32,
    /// Whether it can be loaded without its model.
    pub stands_alone: bool,
    /// The model's inputs. Version 1 knows only the plan's, which include states and noise.
    pub inputs: Vec<Port>,
    /// The model's outputs. Version 1 knows only the plan's, which include the next states.
    pub outputs: Vec<Port>,
    /// The tensors that it carries from run to run.
    pub states: Vec<TensorInfo>,
    /// The backends that it needs, best first.
    pub backends: Vec<CompiledBackend>,
    /// Its layers and subgraphs. Edges, views and memory are decided by a load, and are empty here.
    pub plan: Plan,
    /// For each subgraph, the size of what its backend compiled, if the backend has a compiler.
    pub compiled_bytes: Vec<Option<usize>>,
    /// The size of the constants that it stores beside the compiled bytes.
    pub constant_bytes: usize,
    /// The size of the constants that it leaves in the model's file.
    pub model_bytes: usize,
    /// Its own size.
    pub file_bytes: usize,
}

/// A backend, as it was when a file was compiled.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
#[doc(hidden)]
pub struct CompiledBackend {
    /// What users call it.
    pub id: String,
    /// Its own version, unless the file is of version 1.
    pub version: Option<String>,
    /// The hardware that it compiled for, if it named that and the file is not of version 1.
    pub fingerprint: Option<String>,
}

impl CompiledFile {
    /// Describes the file. This needs neither its backends nor its model.
    #[doc(hidden)]
    pub fn contents(&self) -> crate::Result<CompiledContents> {
        self.try_contents().map_err(|reason| self.error(reason))
    }

    fn try_contents(&self) -> Result<CompiledContents> {
        let (header, limits, ids) = (&self.0.header, self.0.options.limits, self.backend_ids());
        let numbers: HashMap<_, _> = ids.iter().copied().zip(0..).collect();
        let (Compilation { placement, blobs, .. }, _) =
            self.rebuild(None, limits, None, |id| Ok(numbers[id]))?;
        let Placement { graph, refusals, parts } = placement;
        let (inputs, outputs, states) = match &header.interface {
            Some(interface) => {
                let interface = interface.restore(self.data(), &limits)?;
                let states = interface.states.iter().map(|state| state.info().clone()).collect();
                (interface.inputs, interface.outputs, states)
            }
            None => {
                let port = |&id: &TensorId| Port::fixed(&graph.operand(id).name, graph.info(id));
                let ports = |ids: &[TensorId]| ids.iter().map(port).collect();
                (ports(graph.inputs()), ports(graph.outputs()), Vec::new())
            }
        };
        let stored: HashMap<_, _> = header.backends.iter().map(|it| (&*it.id, it)).collect();
        let backend = |&id: &&str| CompiledBackend {
            id: id.into(),
            version: stored.get(id).map(|it| it.version.clone()),
            fingerprint: stored
                .get(id)
                .map(|it| it.fingerprint.clone())
                .filter(|it| !it.is_empty()),
        };
        let (mut constant_bytes, mut model_bytes) = (0, 0usize);
        for constant in &header.constants {
            match constant {
                StoredConstant::Data(span) => constant_bytes += span.len(),
                StoredConstant::Model(span) => model_bytes = model_bytes.saturating_add(span.len()),
                StoredConstant::Blob(_) | StoredConstant::Omitted(_) => {}
            }
        }
        let subgraph = |Part { member, layers, .. }| Subgraph {
            backend: ids[member].into(),
            layers,
            is_view: false,
        };
        let subgraphs = parts.into_iter().map(subgraph).collect();
        let (layers, edges, memory) = (OnceLock::new(), Vec::new(), MemoryUse::default());
        Ok(CompiledContents {
            version: self.0.version,
            stands_alone: header.interface.is_some() && !header.has_weights_in_model(),
            inputs,
            outputs,
            states,
            backends: ids.iter().map(backend).collect(),
            plan: Plan(Arc::new(Decisions { graph, refusals, layers, subgraphs, edges, memory })),
            compiled_bytes: blobs.iter().map(|blob| blob.as_ref().map(Constant::size)).collect(),
            constant_bytes,
            model_bytes,
            file_bytes: self.0.bytes.size(),
        })
    }
}
