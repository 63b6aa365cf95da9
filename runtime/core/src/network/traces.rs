//! What a network records of one way through its model.
//!
//! A *stage* is the layers that must run before a shape or branch that depends on data is known. A
//! *trace* records one specialization: its stages' plans, and the data that it depended on. For an
//! `If` on a computed condition, that is: run a stage, expect `true`, run the last stage. Tensors
//! that pass between stages are *values*, known by their numbers. A *rolled* loop is one event,
//! which has events of its own for a turn.

use std::collections::HashSet;
use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use tenon_graph::{Shape, Tensor};
use tenon_import::{Count, LoopControl, Noise};

use crate::Result;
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
    Repeat(Box<LoopPlan>),
    /// Frees this value's buffer.
    Forget(usize),
    /// The rest of the trace is valid only if this value equals the recorded tensor.
    Expect(usize, Tensor),
}

pub(super) struct StagePlan {
    pub executable: Arc<Executable>,
    /// The numbers of the values that it reads and writes.
    pub inputs: Vec<usize>,
    pub outputs: Vec<usize>,
}

/// A compiled [`tenon_import::Loop`].
pub(super) struct LoopPlan {
    pub prologue: Vec<StagePlan>,
    pub body: Vec<Event>,
    pub control: LoopControl,
    /// What one turn counts for against `run_work`, without the turns of inner loops.
    pub turn_work: u64,
}

/// Whether these events hold only for some data.
pub(super) fn need_data(events: &[Event]) -> bool {
    events.iter().any(|event| matches!(event, Event::Expect(..)))
}

/// Frees each value after the last event that uses it. Up to the last expectation that is left to
/// the importer, since a run may still turn off to another trace, which reads other values.
pub(super) fn forget_early(events: &mut Vec<Event>, last: &StagePlan) {
    let fork = events.iter().rposition(|event| matches!(event, Event::Expect(..)));
    let mut used_later = HashSet::<usize>::from_iter(last.inputs.iter().copied());
    let mut reversed = Vec::new();
    for event in events.split_off(fork.map_or(0, |fork| fork + 1)).into_iter().rev() {
        event.visit_values(&mut |value| {
            reversed.extend(used_later.insert(value).then_some(Event::Forget(value)));
        });
        reversed.push(event);
    }
    events.extend(reversed.into_iter().rev());
}

impl Event {
    /// Visits the values that it reads or writes.
    fn visit_values(&self, visit: &mut dyn FnMut(usize)) {
        match self {
            Self::Draw(value, _) | Self::Expect(value, _) => visit(*value),
            Self::Forget(_) => {}
            Self::Run(stage) => stage.values().for_each(visit),
            Self::Repeat(repeat) => {
                let LoopPlan { prologue, body, control, .. } = &**repeat;
                prologue.iter().flat_map(StagePlan::values).for_each(&mut *visit);
                body.iter().for_each(|event| event.visit_values(visit));
                if let Count::Data(count) = control.count {
                    visit(count);
                }
                let carried = control.carried.iter().flat_map(|it| [it.current, it.result]);
                let scanned = control.scan_inputs.iter().map(|scan| scan.whole);
                let stacked = control.scan_outputs.iter().map(|scan| scan.whole);
                carried.chain(scanned).chain(stacked).for_each(visit);
            }
        }
    }

    fn add_stages<'a>(&'a self, stages: &mut Vec<&'a StagePlan>) {
        match self {
            Self::Run(stage) => stages.push(stage),
            Self::Repeat(repeat) => {
                stages.extend(&repeat.prologue);
                repeat.body.iter().for_each(|event| event.add_stages(stages));
            }
            Self::Draw(..) | Self::Forget(_) | Self::Expect(..) => {}
        }
    }
}

impl StagePlan {
    /// The value whose buffer may also serve the output with this number.
    pub fn twin_of(&self, output: usize) -> Option<usize> {
        Some(self.inputs[self.executable.twin_of(output)?])
    }

    /// A tensor for each of these outputs.
    pub fn allocate_outputs(&self, numbers: Range<usize>) -> Result<Vec<Tensor>> {
        let graph = self.executable.graph();
        let allocate = |&id| Ok(Tensor::zeros(graph.info(id).clone())?);
        graph.outputs()[numbers].iter().map(allocate).collect()
    }

    fn values(&self) -> impl Iterator<Item = usize> {
        self.inputs.iter().chain(&self.outputs).copied()
    }
}

impl Trace {
    pub fn has_shapes<'a>(&self, shapes: impl Iterator<Item = &'a [usize]>) -> bool {
        self.shapes.iter().map(Shape::as_slice).eq(shapes)
    }

    /// In the order in which they first run. A rolled loop's body is listed once.
    pub fn stages(&self) -> impl Iterator<Item = &StagePlan> {
        let mut earlier = Vec::new();
        self.events.iter().for_each(|event| event.add_stages(&mut earlier));
        earlier.into_iter().chain([&self.last])
    }

    /// The values that the first `count` events expect.
    pub fn expectations(&self, count: usize) -> impl Iterator<Item = &[u8]> {
        self.events.iter().take(count).filter_map(|event| match event {
            Event::Expect(_, value) => Some(value.bytes()),
            _ => None,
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
