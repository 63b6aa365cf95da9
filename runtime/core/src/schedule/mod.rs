//! Plans a run: where each tensor between subgraphs lives, how the tensor reaches its readers, and
//! the order of the steps.
//!
//! - A *part* is a subgraph of the placement, and a *task* lists the buffers for its workload.
//! - A *domain* is a memory space: the host's, or that of a backend with tensor handles.
//! - A *region* is a buffer in host memory, and a *slot* is a tensor handle. A schedule only
//!   describes them; `execute` creates them.
//! - A *view* is a part that need not run, because its outputs alias its inputs.
//!
//! Whether a backend imports or exports a given buffer is known only when the buffer is created. So
//! each attempt to share memory is backed by a copy, which is skipped if the attempt succeeds.

mod arenas;
mod ports;
mod routes;
mod views;

use std::ops::RangeInclusive;
use std::sync::Arc;

pub(crate) use ports::{Port, Twin};
use tenon_graph::{Constant, TensorId};

use crate::backend::Workload;
use crate::memory::Allocator;
use crate::place::Placement;
use crate::{Edge, LoadOptions, MemoryUse, Result};

/// The index of a backend with tensor handles among the network's members, or `None` for the host.
type Domain = Option<usize>;

#[derive(Default)]
pub(crate) struct Schedule {
    pub steps: Vec<Step>,
    /// By part; `None` for a view.
    pub tasks: Vec<Option<Task>>,
    pub regions: Vec<Region>,
    /// A slot comes after any slot whose memory it shares.
    pub slots: Vec<Slot>,
    /// The graph's inputs, then its outputs.
    pub ports: Vec<Port>,
    pub arenas: Vec<(Arc<dyn Allocator>, usize)>,
    pub edges: Vec<Edge>,
    pub memory: MemoryUse,
}

/// `Run`, `Submit` and `Wait` hold the index of a part.
#[derive(Clone, Copy)]
pub(crate) enum Step {
    Run(usize),
    Submit(usize),
    Wait(usize),
    Transfer { tensor: TensorId, from: Location, to: Location, skip_if: Option<Sharing> },
}

/// The slot, region or port that may alias the other end of a transfer. If so, the transfer is skipped.
#[derive(Clone, Copy)]
pub(crate) enum Sharing {
    Slot(usize),
    Region(usize),
    Port(usize),
}

pub(crate) struct Task {
    /// The workload's inputs, then its outputs, with their sizes.
    pub buffers: Vec<(Location, usize)>,
    pub input_count: usize,
    pub scratch: usize,
    /// Submitted parts that write this task's inputs. The backend waits for them, not the host.
    pub fences: Vec<usize>,
}

#[derive(Clone, Copy)]
pub(crate) enum Location {
    Host { region: usize, offset: usize },
    Slot(usize),
}

/// A buffer in host memory.
pub(crate) struct Region {
    pub source: RegionSource,
    pub size: usize,
    pub alignment: usize,
    pub over_read: usize,
    /// The arena and offset reserved for the region. `None` if the region never needs memory of its
    /// own, as for a constant, or a port that accepts any buffer of the caller's.
    pub block: Option<(usize, usize)>,
    /// The first part that uses the region. That part's backend supplies the allocator.
    pub owner: Option<usize>,
    steps: Option<RangeInclusive<usize>>,
    uses: usize,
}

pub(crate) enum RegionSource {
    Arena,
    /// The caller's buffer, if that has the required alignment and padding.
    Port,
    Constant(Constant),
    /// This slot's memory, if its backend exports it.
    Export(usize),
    /// No memory, for the data that a part updates in place.
    Empty,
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
    /// Another backend's slot, if both backends can share it as `source`, a `TENON_SOURCE_*`.
    Shared {
        slot: usize,
        source: u32,
    },
    Within {
        slot: usize,
        offset: usize,
    },
}

impl Schedule {
    /// `workloads` has one workload for each part.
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
