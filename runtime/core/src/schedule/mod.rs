//! Plans a run: where each tensor between subgraphs lives, how it reaches its readers, and in
//! which order everything happens.

mod arenas;
mod routes;
mod views;

use std::ops::RangeInclusive;
use std::sync::Arc;

use tenon_graph::{Constant, TensorId};

use crate::backend::Workload;
use crate::memory::Allocator;
use crate::place::Placement;
use crate::{Edge, LoadOptions, MemoryUse, Result};

/// Whose memory a tensor is in: a member's with tensor handles, or else the host's.
type Domain = Option<usize>;

#[derive(Default)]
pub(crate) struct Schedule {
    pub steps: Vec<Step>,
    /// By part; `None` for a view.
    pub tasks: Vec<Option<Task>>,
    pub regions: Vec<Region>,
    /// Each comes after the slot that it is a part or a copy of.
    pub slots: Vec<Slot>,
    /// The graph's inputs, then its outputs.
    pub ports: Vec<Port>,
    pub arenas: Vec<(Arc<dyn Allocator>, usize)>,
    pub edges: Vec<Edge>,
    pub memory: MemoryUse,
}

/// Parts are given by index.
#[derive(Clone, Copy)]
pub(crate) enum Step {
    Run(usize),
    Submit(usize),
    Wait(usize),
    Transfer { tensor: TensorId, from: Location, to: Location, unless: Option<Sharing> },
}

/// A transfer is left out if this turned out to be the other side's memory.
#[derive(Clone, Copy)]
pub(crate) enum Sharing {
    Slot(usize),
    Region(usize),
}

pub(crate) struct Task {
    /// The workload's inputs, then its outputs, with their sizes.
    pub buffers: Vec<(Location, usize)>,
    pub input_count: usize,
    pub scratch: usize,
    /// The parts that write its inputs, and that its backend waits for in place of the host.
    pub fences: Vec<usize>,
}

#[derive(Clone, Copy)]
pub(crate) enum Location {
    Host { region: usize, offset: usize },
    Slot(usize),
}

/// A stretch of host memory.
pub(crate) struct Region {
    pub source: RegionSource,
    pub size: usize,
    pub alignment: usize,
    pub over_read: usize,
    /// The arena and offset of its own bytes. A caller's buffer that always suits has none.
    pub block: Option<(usize, usize)>,
    /// The first part to use it, whose backend's allocator provides it.
    owner: Option<usize>,
    steps: Option<RangeInclusive<usize>>,
    uses: usize,
}

pub(crate) enum RegionSource {
    Arena,
    /// The caller's buffer, if it suits.
    Port,
    Constant(Constant),
    /// This slot's memory, if its backend exports it.
    Export(usize),
}

/// A tensor handle.
#[derive(Clone, Copy)]
pub(crate) struct Slot {
    /// A part that runs on the backend whose handle it is.
    pub part: usize,
    pub tensor: TensorId,
    pub source: SlotSource,
}

#[derive(Clone, Copy)]
pub(crate) enum SlotSource {
    Own,
    /// Host memory, if the backend imports it.
    Host {
        region: usize,
        offset: usize,
    },
    /// Another backend's slot, if it is exported and imported as this `TENON_SOURCE_*`.
    Shared {
        slot: usize,
        source: u32,
    },
    Within {
        slot: usize,
        offset: usize,
    },
}

pub(crate) struct Port {
    pub region: usize,
    /// A slot that is all that uses the port, and that an imported buffer can therefore replace.
    pub slot: Option<usize>,
}

impl Schedule {
    /// `workloads` has one for each part.
    pub fn new(
        placement: &Placement,
        workloads: &[Arc<Workload>],
        options: &LoadOptions,
    ) -> Result<Self> {
        let is_observed = options.on_tensor.is_some();
        let views = views::find(placement, workloads, !is_observed);
        let mut schedule = routes::route(placement, workloads, &views, is_observed);
        arenas::allocate(&mut schedule, workloads, &*options.memory_strategy)?;
        Ok(schedule)
    }
}
