//! A network's cache of traces, which evicts the least recently used.
//!
//! A *stage* is the layers that must run before a shape or branch that depends on data is known. A
//! *trace* records one specialization: its stages' plans, and the data that it depended on. For an
//! `If` on a computed condition, that is: run a stage, expect `true`, run the last stage. Tensors
//! that pass between stages are *values*, known by their numbers.

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};

use tenon_graph::{Shape, Tensor};
use tenon_import::Noise;

use crate::execute::Executable;
use crate::sync::lock;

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

    fn is_way_of(&self, other: &Self) -> bool {
        self.shapes == other.shapes
            && self.expectations(usize::MAX).eq(other.expectations(usize::MAX))
    }
}

pub(super) struct Traces {
    /// The most recently used first.
    list: Mutex<Vec<Arc<Trace>>>,
    capacity: usize,
}

impl Traces {
    pub fn new(capacity: usize) -> Self {
        Self { list: Mutex::default(), capacity }
    }

    pub fn find(&self, suits: impl Fn(&Trace) -> bool) -> Option<Arc<Trace>> {
        let mut list = lock(&self.list);
        let position = list.iter().position(|trace| suits(trace))?;
        list[..=position].rotate_right(1);
        Some(list[0].clone())
    }

    /// Adds `trace` and returns it, or returns an equal trace that a concurrent run has just added.
    pub fn insert(&self, trace: Trace) -> Arc<Trace> {
        let (mut list, mut seen) = (lock(&self.list), 0);
        if let Some(twin) = list.iter().find(|other| other.is_way_of(&trace)).cloned() {
            twin.kept.fetch_or(trace.kept.load(Ordering::Relaxed), Ordering::Relaxed);
            drop(list);
            return twin;
        }
        let trace = Arc::new(trace);
        list.insert(0, trace.clone());
        let is_surplus = |trace: &mut Arc<Trace>| {
            let is_evictable = !trace.kept.load(Ordering::Relaxed);
            seen += usize::from(is_evictable);
            is_evictable && seen > self.capacity
        };
        let evicted: Vec<_> = list.extract_if(.., is_surplus).collect();
        // Destroying workloads can be slow, and other runs are waiting for the list.
        drop(list);
        drop(evicted);
        trace
    }

    pub fn all(&self) -> Vec<Arc<Trace>> {
        lock(&self.list).clone()
    }
}
