//! Holds a compilation to its backends' memory budgets.
//!
//! A load learns a subgraph's size from its workload, but an instance that only compiles makes no
//! workloads. So this counts what the host can see: the blob, the weights, the working memory that
//! the compiler lays out, and the tensors at the subgraph's edges.

use std::collections::HashMap;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, Weak};

use tenon_graph::{Constant, Graph};
use tenon_plugin::MemoryBlock;

use crate::MemoryStrategy;
use crate::backend::{CompileControl, DeviceBudget, Outcome, Reservation, edge_bytes};
use crate::compile::has_self_contained_blobs;
use crate::place::Member;

/// The memory of one backend's device.
pub(crate) struct DeviceMemory {
    budget: DeviceBudget,
    /// Without handles, a backend may well keep its tensors and weights in the host's memory.
    holds_tensors: bool,
    is_self_contained: bool,
    /// By id: the constants that some subgraph has been charged for.
    weights: HashMap<u64, Weak<Reservation>>,
}

impl DeviceMemory {
    pub fn of(member: &Member) -> Self {
        let backend = &member.backend.description.capabilities;
        Self {
            budget: DeviceBudget::new(backend.memory_budget),
            holds_tensors: backend.tensor_handles,
            is_self_contained: has_self_contained_blobs(backend),
            weights: HashMap::new(),
        }
    }

    /// Calls `compile` for the blob of `subgraph`, and gives it with the bytes of working memory
    /// that the compiler has asked the host to lay out.
    pub fn measure(
        control: CompileControl<'_>,
        compile: impl FnOnce(CompileControl<'_>) -> Outcome<Option<Constant>>,
    ) -> Outcome<(Option<Constant>, usize)> {
        let strategy = Measuring { strategy: control.strategy, largest: AtomicUsize::new(0) };
        let blob = compile(CompileControl { strategy: &strategy, ..control })?;
        Ok((blob, strategy.largest.into_inner()))
    }

    /// Charges for a subgraph, until the result is dropped.
    pub fn reserve(
        &mut self,
        subgraph: &Graph,
        blob: usize,
        working_memory: usize,
    ) -> Outcome<Arc<Reservation>> {
        if !self.holds_tensors {
            return self.budget.reserve(blob as u64).map(Arc::new);
        }
        let is_new = |id| self.weights.get(&id).is_none_or(|holder| holder.strong_count() == 0);
        let new = subgraph.constants().filter(|it| !self.is_self_contained && is_new(it.id()));
        let new: HashMap<_, _> = new.map(|it| (it.id(), it.size())).collect();
        // The weights are either in the blob or beside it, and only the backend knows which.
        let size = blob.max(new.values().sum()).saturating_add(working_memory);
        let reservation = Arc::new(self.budget.reserve(size as u64)?);
        self.budget.reserve(edge_bytes(subgraph))?;
        self.weights.extend(new.into_keys().map(|id| (id, Arc::downgrade(&reservation))));
        Ok(reservation)
    }
}

/// Notes the size of the largest layout that a strategy makes.
struct Measuring<'a> {
    strategy: &'a dyn MemoryStrategy,
    largest: AtomicUsize,
}

impl MemoryStrategy for Measuring<'_> {
    fn offsets(&self, blocks: &[MemoryBlock]) -> Vec<usize> {
        let offsets = self.strategy.offsets(blocks);
        let ends = blocks.iter().zip(&offsets).map(|(block, at)| at.saturating_add(block.size));
        self.largest.fetch_max(ends.max().unwrap_or(0), Ordering::Relaxed);
        offsets
    }
}
