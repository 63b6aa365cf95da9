//! What a network records of one way through its model.
//!
//! A *stage* is the layers that must run before a shape or branch that depends on data is known. A
//! *trace* records one specialization: its stages' plans, and the data that it depended on. For an
//! `If` on a computed condition, that is: run a stage, expect `true`, run the last stage. Tensors
//! that pass between stages are *values*, known by their numbers.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use tenon_graph::{Shape, Tensor};
use tenon_import::Noise;

use crate::execute::Executable;

/// One path through a model, valid for these input shapes and for the values that its events
/// expect. Most models have no events.
pub(super) struct Trace {
    /// Of the inputs and the states.
    pub shapes: Vec<Shape>,
    pub events: Vec<Event>,
    pub last: StagePlan,
    /// Whether the caller prepared this trace, so that it is never evicted.
    pub kept: AtomicBool,
}

pub(super) enum Event {
    /// Fills this value with new random numbers.
    Draw(usize, Noise),
    Run(StagePlan),
    /// The rest of the trace is valid only if this value equals the recorded tensor.
    Expect(usize, Tensor),
}

pub(super) struct StagePlan {
    pub executable: Arc<Executable>,
    /// The numbers of the values that it reads and writes.
    pub inputs: Vec<usize>,
    pub outputs: Vec<usize>,
}

/// Whether replaying these events needs a run's input data.
pub(super) fn need_data(events: &[Event]) -> bool {
    events.iter().any(|event| !matches!(event, Event::Draw(..)))
}

impl Trace {
    pub fn has_shapes<'a>(&self, shapes: impl Iterator<Item = &'a [usize]>) -> bool {
        self.shapes.iter().map(Shape::as_slice).eq(shapes)
    }

    pub fn stages(&self) -> impl Iterator<Item = &StagePlan> {
        let earlier = self.events.iter().filter_map(|event| match event {
            Event::Run(stage) => Some(stage),
            Event::Draw(..) | Event::Expect(..) => None,
        });
        earlier.chain([&self.last])
    }

    /// The values that the first `count` events expect.
    pub fn expectations(&self, count: usize) -> impl Iterator<Item = &[u8]> {
        self.events.iter().take(count).filter_map(|event| match event {
            Event::Draw(..) | Event::Run(_) => None,
            Event::Expect(_, value) => Some(value.bytes()),
        })
    }

    pub fn keep(&self) {
        self.kept.store(true, Ordering::Relaxed);
    }

    pub fn is_way_of(&self, other: &Self) -> bool {
        self.shapes == other.shapes
            && self.expectations(usize::MAX).eq(other.expectations(usize::MAX))
    }
}
