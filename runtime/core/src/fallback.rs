//! Which layers run on the reference backend, and why.

use std::fmt;

use crate::backend::REFERENCE;
use crate::{Plan, Refusal};

/// A layer that runs on `CpuRef`, which is right but slow.
///
/// It is shown as ``Softmax `scores` (Npu: it has no exponential)``.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct Fallback {
    /// The layer's name.
    pub name: String,
    /// Its kind, such as `Conv2d`.
    pub kind: String,
    /// The backends that were asked before; none if `CpuRef` was the first choice.
    pub refusals: Vec<Refusal>,
}

impl Plan {
    /// The layers that run on `CpuRef`, in the graph's order. One that only renames memory, such
    /// as a `Reshape` between two backends, does not run and is left out.
    pub fn fallbacks(&self) -> Vec<Fallback> {
        let layers = self.graph().layers().iter().zip(self.layers());
        layers
            .filter(|(_, at)| at.backend == REFERENCE && !self.subgraphs()[at.subgraph].is_view)
            .map(|(layer, at)| Fallback {
                name: layer.name.to_string(),
                kind: layer.op.name().into(),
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
