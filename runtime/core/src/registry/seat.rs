//! A backend's place in a runtime, which outlasts its instances.

use std::sync::{Arc, Mutex, OnceLock};

use super::setup::persist;
use super::{Instance, Recovery, Setup, Source};
use crate::sync::lock;
use crate::{BackendDescription, Origin, Skipped, interrupt};

pub(crate) struct Seat {
    pub id: String,
    pub only_when_named: bool,
    source: Source,
    setup: Arc<Setup>,
    /// A backend that is used only when named is not started before then: its driver may be dear.
    occupant: OnceLock<Result<Occupant, Skipped>>,
}

pub(crate) struct Occupant {
    pub description: BackendDescription,
    state: Mutex<State>,
}

struct State {
    instance: Arc<Instance>,
    restarts: u32,
}

impl Occupant {
    fn new(instance: Instance, restarts: u32) -> Self {
        let description = instance.description.clone();
        let state = State { instance: Arc::new(instance), restarts };
        Self { description, state: Mutex::new(state) }
    }
}

impl Seat {
    pub(super) fn dormant(id: String, source: Source, setup: Arc<Setup>) -> Self {
        Self { id, only_when_named: true, source, setup, occupant: OnceLock::new() }
    }

    pub(super) fn new(
        instance: Instance,
        restarts: u32,
        source: Source,
        setup: Arc<Setup>,
    ) -> Self {
        let BackendDescription { id, only_when_named, .. } = instance.description.clone();
        let occupant = Ok(Occupant::new(instance, restarts)).into();
        Self { id, only_when_named, source, setup, occupant }
    }

    pub fn origin(&self) -> Origin {
        self.source.origin()
    }

    /// Starts the backend if it is dormant.
    pub fn occupant(&self) -> Result<&Occupant, &Skipped> {
        let start = || {
            let mut restarts = self.setup.recovery.restarts();
            match persist(&mut restarts, || self.setup.start(&self.source, &self.id)) {
                Ok(instance) => Ok(Occupant::new(instance, restarts)),
                Err(failure) => Err(Skipped::failed(&self.origin(), Some(&self.id), &failure)),
            }
        };
        self.occupant.get_or_init(start).as_ref()
    }

    /// Why it did not start, if that has been tried.
    pub fn failure(&self) -> Option<&Skipped> {
        self.occupant.get()?.as_ref().err()
    }

    /// For sorting. Those that are dormant are in no default list, so theirs does not matter.
    pub(super) fn priority(&self) -> i32 {
        let started = self.occupant.get().and_then(|occupant| occupant.as_ref().ok());
        started.map_or(0, |occupant| occupant.description.priority)
    }

    pub fn pid(&self) -> Option<u32> {
        lock(&self.occupant.get()?.as_ref().ok()?.state).instance.pid()
    }

    /// The instance to use from now on. One that is lost is replaced if that is allowed, and is
    /// given as it is if not.
    pub fn instance(&self) -> Result<Arc<Instance>, &Skipped> {
        let mut state = lock(&self.occupant()?.state);
        if state.instance.loss().is_some() && !state.instance.is_given_up() {
            // A loss that is not its fault costs no restart.
            let replacement = state.instance.is_blameless().then(|| self.start()).flatten();
            match replacement.or_else(|| self.restart(&mut state.restarts)) {
                Some(instance) => state.instance = Arc::new(instance),
                // The next caller tries again.
                None if interrupt::is_due() => {}
                None => {
                    state.instance.give_up();
                    if self.setup.recovery != Recovery::Fail {
                        tracing::warn!("going on without {}", self.id);
                    }
                }
            }
        }
        Ok(state.instance.clone())
    }

    fn restart(&self, restarts: &mut u32) -> Option<Instance> {
        while !interrupt::is_due() {
            *restarts = restarts.checked_sub(1)?;
            tracing::warn!("restarting {}; restarts left after this one: {restarts}", self.id);
            if let Some(instance) = self.start() {
                return Some(instance);
            }
        }
        None
    }

    fn start(&self) -> Option<Instance> {
        interrupt::check().ok()?;
        let started = self.setup.start(&self.source, &self.id);
        if let Err(why) = &started
            && !interrupt::is_due()
        {
            tracing::warn!("cannot start {} again: {why}", self.id);
        }
        started.ok()
    }
}
