//! What the runtime decided for a graph, for people to look at.

use std::fmt;
use std::sync::{Arc, OnceLock};

use tenon_graph::{Graph, TensorId};

use crate::REFERENCE;

/// Where each layer of a simplified graph runs, and how its tensors travel. Cheap to clone.
#[derive(Debug, Clone)]
pub struct Plan(pub(crate) Arc<Decisions>);

#[derive(Debug)]
pub(crate) struct Decisions {
    pub graph: Arc<Graph>,
    /// By layer.
    pub refusals: Vec<Vec<Refusal>>,
    /// Made when it is first asked for, since nobody looks at most plans.
    pub layers: OnceLock<Vec<LayerPlacement>>,
    pub subgraphs: Vec<Subgraph>,
    pub edges: Vec<Edge>,
    pub memory: MemoryUse,
}

impl Plan {
    /// The graph after simplification.
    pub fn graph(&self) -> &Graph {
        &self.0.graph
    }

    /// One entry for each layer of the graph.
    pub fn layers(&self) -> &[LayerPlacement] {
        self.0.layers.get_or_init(|| {
            let unplaced = |refusals: &Vec<Refusal>| LayerPlacement {
                backend: String::new(),
                subgraph: 0,
                refusals: refusals.clone(),
            };
            let mut layers: Vec<_> = self.0.refusals.iter().map(unplaced).collect();
            for (index, Subgraph { backend, layers: members, .. }) in
                self.subgraphs().iter().enumerate()
            {
                for &layer in members {
                    (layers[layer].backend, layers[layer].subgraph) = (backend.clone(), index);
                }
            }
            layers
        })
    }

    /// The subgraphs, in the order in which they start.
    pub fn subgraphs(&self) -> &[Subgraph] {
        &self.0.subgraphs
    }

    /// Every tensor that enters or leaves a subgraph, once for each reader.
    pub fn edges(&self) -> &[Edge] {
        &self.0.edges
    }

    /// The host memory that one run needs.
    pub fn memory(&self) -> MemoryUse {
        self.0.memory
    }
}

/// Where a layer runs, and why not elsewhere.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct LayerPlacement {
    /// The id of its backend.
    pub backend: String,
    /// The index of its subgraph.
    pub subgraph: usize,
    /// The backends that were asked before. For a layer on the CPU, also those that are
    /// installed but could not be started.
    pub refusals: Vec<Refusal>,
}

/// Why a backend does not run a layer.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct Refusal {
    /// The backend's id.
    pub backend: String,
    /// Its reason, or the host's.
    pub reason: String,
}

impl Refusal {
    /// The reason for a layer that the caller has kept off a backend. Compiled files store it.
    pub(crate) const FORBIDDEN: &str = "the caller forbids it there";
}

/// Layers that one backend runs as one workload.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct Subgraph {
    /// The backend's id.
    pub backend: String,
    /// Indices into the graph's layers.
    pub layers: Vec<usize>,
    /// Whether nothing runs at all, because its tensors are parts of each other's memory.
    pub is_view: bool,
}

/// A tensor on its way from one subgraph to another.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub struct Edge {
    /// The tensor.
    pub tensor: TensorId,
    /// The subgraph that writes it, or `None` for the caller.
    pub from: Option<usize>,
    /// The subgraph that reads it, or `None` for the caller.
    pub to: Option<usize>,
    /// How it gets there.
    pub strategy: EdgeStrategy,
}

/// How a tensor gets to its reader, from the cheapest way to the dearest.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
#[non_exhaustive]
pub enum EdgeStrategy {
    /// Both sides use the same memory in the same way.
    Direct,
    /// One side imports the other's memory. If it then declines, the tensor is copied.
    Import,
    /// The tensor is copied.
    Copy,
}

/// The host memory of one run, beside the caller's own buffers.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct MemoryUse {
    /// The bytes that are allocated.
    pub planned: usize,
    /// The most bytes of tensors and scratch that are needed at once.
    pub least: usize,
}

/// A layer that a preferred backend refused or was not there to take, or that runs on the slow
/// `CpuRef` for any reason. Forbidding a backend is no refusal.
///
/// It is shown as ``Softmax `scores` (Npu: it has no exponential)``.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct Fallback {
    /// The layer's name.
    pub name: String,
    /// Its kind, such as `Conv2d`.
    pub kind: String,
    /// The id of the backend that runs it.
    pub backend: String,
    /// Why each preferred backend does not; none if `CpuRef` was the first choice.
    pub refusals: Vec<Refusal>,
}

impl Plan {
    /// The layers that have fallen back, in the graph's order. One that only renames memory, such
    /// as a `Reshape` between two backends, does not run and is left out.
    pub fn fallbacks(&self) -> Vec<Fallback> {
        let was_refused = |all: &Vec<Refusal>| all.iter().any(|it| it.reason != Refusal::FORBIDDEN);
        if self.subgraphs().iter().all(|subgraph| subgraph.backend != REFERENCE)
            && !self.0.refusals.iter().any(was_refused)
        {
            return Vec::new();
        }
        let layers = self.graph().layers().iter().zip(self.layers());
        layers
            .filter(|(_, at)| at.backend == REFERENCE || was_refused(&at.refusals))
            .filter(|(_, at)| !self.subgraphs()[at.subgraph].is_view)
            .map(|(layer, at)| Fallback {
                name: layer.name.to_string(),
                kind: layer.op.name().into(),
                backend: at.backend.clone(),
                refusals: at.refusals.clone(),
            })
            .collect()
    }
}

impl fmt::Display for Fallback {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} `{}`", self.kind, self.name)?;
        let reasons = Vec::from_iter(self.refusals.iter().map(Refusal::to_string));
        if reasons.is_empty() { Ok(()) } else { write!(f, " ({})", reasons.join("; ")) }
    }
}

impl fmt::Display for Refusal {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}: {}", self.backend, self.reason)
    }
}
