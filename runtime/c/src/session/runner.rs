//! All of a session that a run needs to itself: the state, the options and the results.

use std::time::{Duration, Instant};

use tenon::{Cancellation, Error, Input, Output, Priority, Profiler, RunOptions};

use super::bindings::Bindings;
use super::profile::Event;
use crate::arguments::Store;
use crate::status::{Failure, Result, TENON_ERROR_CANCELLED, TENON_ERROR_DEADLINE, catch};
use crate::tensor::Tensor;

pub(super) struct Runner {
    pub session: tenon::Session,
    pub bindings: Bindings,
    pub network: tenon::Network,
    pub priority: Priority,
    pub timeout: Option<Duration>,
    pub is_profiling: bool,
    pub outputs: Kept<Tensor>,
    pub events: Kept<Event>,
}

// SAFETY: the pointers in its lists are to plain data that those lists own.
unsafe impl Send for Runner {}

/// A list for C to read, with what its items point at.
pub(super) struct Kept<T> {
    pub items: Vec<T>,
    _store: Store,
}

/// What ends one run early.
pub(super) struct Stop {
    pub cancellation: Cancellation,
    pub deadline: Option<Instant>,
}

impl<T> Kept<T> {
    fn new<S: 'static>(sources: Vec<S>, describe: impl Fn(&S, &mut Store) -> T) -> Self {
        let mut store = Store::default();
        let items = sources.iter().map(|source| describe(source, &mut store)).collect();
        if !sources.is_empty() {
            store.array(sources);
        }
        Self { items, _store: store }
    }
}

impl Stop {
    fn is_due(&self) -> bool {
        self.cancellation.is_cancelled() || self.deadline.is_some_and(|it| Instant::now() >= it)
    }

    /// The runtime has one error for both reasons to stop.
    fn explain(&self, failure: Failure) -> Failure {
        let is_late = self.deadline.is_some() && !self.cancellation.is_cancelled();
        match failure.status {
            TENON_ERROR_CANCELLED if is_late => {
                Failure::new(TENON_ERROR_DEADLINE, "the run did not end within its timeout")
            }
            _ => failure,
        }
    }
}

impl Runner {
    pub fn new(network: &tenon::Network) -> Self {
        Self {
            session: network.session(),
            bindings: Bindings::new(network.inputs().len(), network.outputs().len()),
            network: network.clone(),
            priority: Priority::Normal,
            timeout: None,
            is_profiling: false,
            outputs: Kept::new(Vec::new(), Tensor::of),
            events: Kept::new(Vec::new(), Event::new),
        }
    }

    /// Carries out `body` with the session's options, and keeps its profile and any outputs that it
    /// gives. It never unwinds.
    pub fn run(
        &mut self,
        stop: &Stop,
        body: impl FnOnce(&mut Self, &RunOptions) -> Result<Option<Vec<tenon::Tensor>>>,
    ) -> Result {
        let profiler = self.is_profiling.then(Profiler::new);
        let mut options =
            RunOptions::new().priority(self.priority).cancellation(&stop.cancellation);
        options = stop.deadline.into_iter().fold(options, RunOptions::deadline);
        options = profiler.iter().fold(options, RunOptions::profiler);
        catch(|| {
            let ran =
                if stop.is_due() { Err(Error::Cancelled.into()) } else { body(self, &options) };
            let events = profiler.as_ref().map(Profiler::take_events).unwrap_or_default();
            self.events = Kept::new(events, Event::new);
            if let Some(outputs) = ran.map_err(|failure| stop.explain(failure))? {
                self.outputs = Kept::new(outputs, Tensor::of);
            }
            Ok(())
        })
    }

    /// Runs on the bound buffers, which must have been claimed, and releases them.
    pub fn run_claimed(&mut self, stop: &Stop) -> Result {
        let outcome = self.run(stop, |Self { session, bindings, .. }, options| {
            let run = |inputs: &mut [Input<'_>], outputs: &mut [Output<'_>]| match outputs {
                [] => session.run_to_tensors(inputs, options).map(Some),
                _ => session.run_with(inputs, outputs, options).map(|()| None),
            };
            Ok(bindings.lend(run)?)
        });
        self.bindings.release();
        outcome
    }
}
