//! A backend's entry in a runtime, which stays while its instances are lost and replaced.

use std::sync::{Arc, Mutex, OnceLock};

use super::setup::retry;
use super::{Recovery, Setup};
use crate::backend::{Backend, HelperProcess};
use crate::discovery::Source;
use crate::sync::lock;
use crate::{BackendDescription, Origin, Skipped, interrupt};

pub(crate) struct Registration {
    pub id: String,
    pub only_when_named: bool,
    source: Source,
    setup: Arc<Setup>,
    /// Empty while the backend is dormant.
    state: OnceLock<Result<State, Skipped>>,
    /// Held during the first start.
    starting: Mutex<()>,
    /// What a caller is told whose start was interrupted. The backend then stays dormant.
    interrupted: OnceLock<Skipped>,
}

struct State {
    description: BackendDescription,
    /// The newest instance, and how many restarts are left.
    current: Mutex<(Arc<Backend>, u32)>,
}

impl State {
    fn new(backend: Backend, restarts: u32) -> Self {
        let description = backend.description.clone();
        Self { description, current: Mutex::new((Arc::new(backend), restarts)) }
    }
}

impl Registration {
    pub(super) fn dormant(id: String, source: Source, setup: Arc<Setup>) -> Self {
        let (state, starting, interrupted) = Default::default();
        Self { id, only_when_named: true, source, setup, state, starting, interrupted }
    }

    pub(super) fn started(
        backend: Backend,
        restarts: u32,
        source: Source,
        setup: Arc<Setup>,
    ) -> Self {
        let BackendDescription { id, only_when_named, .. } = backend.description.clone();
        let state = Ok(State::new(backend, restarts)).into();
        Self { only_when_named, state, ..Self::dormant(id, source, setup) }
    }

    pub fn origin(&self) -> Origin {
        self.source.origin()
    }

    /// Starts the backend if it is dormant.
    pub fn description(&self) -> Result<&BackendDescription, &Skipped> {
        Ok(&self.state()?.description)
    }

    /// Why the backend failed to start. `None` if it started, or is still dormant.
    pub fn failure(&self) -> Option<&Skipped> {
        self.state.get()?.as_ref().err()
    }

    /// For sorting. A dormant backend is in no default list, so its priority does not matter.
    pub(super) fn priority(&self) -> i32 {
        let started = self.state.get().and_then(|state| state.as_ref().ok());
        started.map_or(0, |state| state.description.priority)
    }

    pub fn pid(&self) -> Option<u32> {
        lock(&self.state.get()?.as_ref().ok()?.current).0.process()?.pid()
    }

    /// The instance to use from now on. A lost instance is replaced if the policy for recovery
    /// allows that, and is otherwise returned as it is.
    pub fn backend(&self) -> Result<Arc<Backend>, &Skipped> {
        let (backend, restarts) = &mut *lock(&self.state()?.current);
        if backend.loss().is_some() && !backend.is_given_up() {
            // A loss that is not the plugin's fault costs no restart.
            let is_blameless = backend.process().is_some_and(HelperProcess::is_blameless);
            let replacement = is_blameless.then(|| self.start()).flatten();
            match replacement.or_else(|| self.restart(restarts)) {
                Some(replacement) => *backend = Arc::new(replacement),
                // Interrupted, so do not give up on the backend: the next caller tries again.
                None if interrupt::is_interrupted() => {}
                None => {
                    backend.give_up();
                    if self.setup.recovery != Recovery::Fail {
                        tracing::warn!("going on without {}", self.id);
                    }
                }
            }
        }
        Ok(backend.clone())
    }

    fn state(&self) -> Result<&State, &Skipped> {
        let _turn = self.state.get().is_none().then(|| lock(&self.starting));
        if let Some(state) = self.state.get() {
            return state.as_ref();
        }
        let mut restarts = self.setup.recovery.restarts();
        let started = retry(&mut restarts, || self.setup.start(&self.source, &self.id))
            .map(|backend| State::new(backend, restarts))
            .map_err(|failure| Skipped::failed(&self.origin(), Some(&self.id), &failure));
        match started {
            Err(skipped) if interrupt::is_interrupted() => {
                Err(self.interrupted.get_or_init(|| skipped))
            }
            started => self.state.get_or_init(|| started).as_ref(),
        }
    }

    fn restart(&self, restarts: &mut u32) -> Option<Backend> {
        while !interrupt::is_interrupted() {
            *restarts = restarts.checked_sub(1)?;
            tracing::warn!("restarting {}; restarts left after this one: {restarts}", self.id);
            if let Some(backend) = self.start() {
                return Some(backend);
            }
        }
        None
    }

    fn start(&self) -> Option<Backend> {
        interrupt::check().ok()?;
        let started = self.setup.start(&self.source, &self.id);
        if let Err(why) = &started
            && !interrupt::is_interrupted()
        {
            tracing::warn!("cannot start {} again: {why}", self.id);
        }
        started.ok()
    }
}
