//! Estimates the memory that a graph takes beside its data: in the passes and the placement, in
//! its encoding for a backend, and in the workloads and the plan.
//!
//! The figures lie a little above what was measured with `CpuAcc` and `CpuRef`. Tests check them by
//! loading models in a process with little memory.

use std::collections::HashSet;

use tenon_graph::{Graph, Layer, Op, Operand};

/// Bytes for each item of a graph.
pub(super) struct Rates {
    layer: u64,
    /// One input or output of a layer.
    edge: u64,
    tensor: u64,
    /// How many copies there are of names, shapes, scales and options.
    copies: u64,
}

/// While the graph is being compiled.
pub(super) const PEAK: Rates = Rates { layer: 3072, edge: 256, tensor: 1536, copies: 4 };

/// For as long as its plan lives.
pub(super) const KEPT: Rates = Rates { layer: 1024, edge: 128, tensor: 512, copies: 2 };

/// A subgraph's workload, task and lists, however few its layers are.
pub(super) const SUBGRAPH: u64 = 6144;

/// The bytes that a trace records each time that it runs a stage.
pub(super) const STAGE: u64 = 2048;

/// A scale and a zero point, in lists.
const GROUP: usize = size_of::<f32>() + size_of::<i32>();

impl Rates {
    /// What the stored scales of `graph` take if they are expanded into lists.
    pub fn of_stored_scales(&self, graph: &Graph) -> u64 {
        let stored = graph.quantizations().filter(|it| it.as_stored().is_some());
        let sizes = stored.map(|it| self.copies * (it.group_count() * GROUP) as u64);
        sizes.fold(0, u64::saturating_add)
    }

    pub fn of(&self, graph: &Graph) -> u64 {
        let layer = |Layer { name, op, inputs, outputs, .. }: &Layer| {
            let options = if let Op::Custom(custom) = op { custom.options.len() } else { 0 };
            let edges = (inputs.len() + outputs.len()) as u64;
            self.layer + self.edge * edges + self.copies * (name.len() + options) as u64
        };
        // A rearranged copy of weights shares its scales with the original, so count them once.
        let mut seen = HashSet::new();
        let tensor = |Operand { name, info, .. }: &Operand| {
            // Stored scales are constants, which are never copied and count among the weights.
            let scales = info.quantization().filter(|it| it.as_stored().is_none());
            let scales = scales.map(|it| it.scales()).filter(|it| seen.insert(it.as_ptr()));
            let groups = scales.map_or(0, <[f32]>::len);
            let scales = groups * GROUP;
            self.tensor + self.copies * (name.len() + size_of_val(info.shape()) + scales) as u64
        };
        let sizes = graph.layers().iter().map(layer).chain(graph.operands().iter().map(tensor));
        sizes.fold(0, u64::saturating_add)
    }
}
