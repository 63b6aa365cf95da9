//! The plans that a network has made, bounded in number.

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};

use tenon_graph::{Shape, Tensor};
use tenon_import::Noise;

use crate::execute::Executable;
use crate::sync::lock;

/// One way through a model: for some input shapes, and for the values that shapes and branches
/// were seen to depend on. Most models have no events.
pub(super) struct Trace {
    /// Of the inputs and the states.
    pub shapes: Vec<Shape>,
    pub events: Vec<Event>,
    pub last: StagePlan,
    /// Whether it was prepared, and so is never evicted.
    pub kept: AtomicBool,
}

pub(super) enum Event {
    /// This value is drawn anew.
    Draw(usize, Noise),
    Run(StagePlan),
    /// What follows holds only if this value is the same again.
    Expect(usize, Tensor),
}

pub(super) struct StagePlan {
    pub executable: Arc<Executable>,
    /// The numbers of the values that it reads and writes.
    pub inputs: Vec<usize>,
    pub outputs: Vec<usize>,
}

/// Whether it takes a run's data to get past these events.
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

    /// Gives the trace to use, which is another if a concurrent run has just gone the same way.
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
