//! Where the time of a run goes.

use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use tenon_graph::Graph;

use crate::backend::BackendEvent;
use crate::sync::lock;

/// Something that took time in a run.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct ProfileEvent {
    /// What sort of thing it was.
    pub kind: EventKind,
    /// The name of the subgraph, layer, tensor or event.
    pub name: String,
    /// What a backend calls a layer's step, or the direction of a copy.
    pub detail: String,
    /// The backend's id; empty for planning, and for a copy within host memory.
    pub backend: String,
    /// When it began, from the start of the run.
    pub start: Duration,
    /// How long it took.
    pub duration: Duration,
}

/// What sort of thing a [`ProfileEvent`] is.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub enum EventKind {
    /// A whole workload, as the host timed it.
    Subgraph,
    /// A layer within a workload, with whatever was fused into it, as its backend timed it.
    Layer,
    /// A copy of a tensor between backends.
    Copy,
    /// Anything else that a backend reported.
    Backend,
    /// Making the plan for a shape or a branch that the network had not met: tracing the model,
    /// simplifying, placing and compiling.
    Planning,
}

/// Records where the time goes in the runs that are [given it](crate::RunOptions::profiler), which
/// must not overlap. Events are timed from when it was made. Clones share one record.
#[derive(Clone)]
pub struct Profiler(pub(crate) Arc<Recorder>);

impl Profiler {
    /// One that has recorded nothing.
    pub fn new() -> Self {
        Self(Arc::new(Recorder::new()))
    }

    /// Removes the events so far, and gives them in the order in which they began.
    pub fn take_events(&self) -> Vec<ProfileEvent> {
        self.0.finish()
    }
}

impl Default for Profiler {
    fn default() -> Self {
        Self::new()
    }
}

impl std::fmt::Debug for Profiler {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Profiler").finish_non_exhaustive()
    }
}

pub(crate) struct Recorder {
    began: Instant,
    /// What the workload that is being called has reported so far.
    pub reported: Mutex<Vec<BackendEvent>>,
    events: Mutex<Vec<ProfileEvent>>,
}

/// Times the making of one trace, without the stages that run meanwhile.
pub(crate) struct PlanningClock<'a> {
    /// The network's total.
    total: &'a Mutex<Duration>,
    recorder: Option<&'a Recorder>,
    since: Instant,
}

impl<'a> PlanningClock<'a> {
    pub fn start(total: &'a Mutex<Duration>, recorder: Option<&'a Recorder>) -> Self {
        Self { total, recorder, since: Instant::now() }
    }

    /// Does `work`, which is no planning.
    pub fn pause_for<T>(&mut self, work: impl FnOnce() -> T) -> T {
        self.record();
        let result = work();
        self.since = Instant::now();
        result
    }

    fn record(&self) {
        *lock(self.total) += self.since.elapsed();
        self.recorder.inspect(|it| it.add(EventKind::Planning, "planning", "", "", self.since));
    }
}

impl Drop for PlanningClock<'_> {
    fn drop(&mut self) {
        self.record();
    }
}

impl Recorder {
    pub fn new() -> Self {
        Self { began: Instant::now(), reported: Mutex::default(), events: Mutex::default() }
    }

    /// Adds an event that began at `start` and ends now.
    pub fn add(&self, kind: EventKind, name: &str, detail: &str, backend: &str, start: Instant) {
        let [name, detail, backend] = [name, detail, backend].map(String::from);
        let (start, duration) = (start - self.began, start.elapsed());
        lock(&self.events).push(ProfileEvent { kind, name, detail, backend, start, duration });
    }

    /// Takes over what a backend has reported of a workload that began at `start`.
    pub fn collect(&self, backend: &str, subgraph: &Graph, start: Instant) {
        let translate = |event: BackendEvent| {
            let (kind, name, detail) =
                match event.layer.and_then(|index| subgraph.layers().get(index)) {
                    Some(layer) => (EventKind::Layer, layer.name.to_string(), event.name),
                    None => (EventKind::Backend, event.name, String::new()),
                };
            let start = start - self.began + event.start;
            ProfileEvent {
                kind,
                name,
                detail,
                backend: backend.into(),
                start,
                duration: event.duration,
            }
        };
        lock(&self.events).extend(lock(&self.reported).drain(..).map(translate));
    }

    pub fn finish(&self) -> Vec<ProfileEvent> {
        let mut events = std::mem::take(&mut *lock(&self.events));
        events.sort_by_key(|event| event.start);
        events
    }
}
