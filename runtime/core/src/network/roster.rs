//! The backend instances that one load of a network may use, and which of them are lost.

use std::sync::Arc;

use tenon_plugin::ErrorKind;

use crate::registry::Instance;
use crate::{Error, LoadOptions, Recovery, Result, Runtime, interrupt};

pub(super) struct Roster {
    /// In the order of preference, then those that are only there for pins.
    pub entries: Vec<Entry>,
    /// How many of the former there are.
    pub listed: usize,
    recovery: Recovery,
}

pub(super) struct Entry {
    pub instance: Arc<Instance>,
    /// Set if it was given up before this load, which therefore does not depend on it.
    pub absence: Option<tenon_plugin::Error>,
}

impl Roster {
    pub fn new(runtime: &Runtime, options: &LoadOptions) -> Result<Self> {
        let mut roster = Self { entries: Vec::new(), listed: 0, recovery: runtime.0.recovery };
        let may_fall_back = roster.recovery != Recovery::Fail && !options.needs_every_backend();
        let listed = match &options.backends {
            Some(ids) => ids.iter().map(String::as_str).collect(),
            None => runtime.default_list(options)?,
        };
        let mut casualty = None;
        for id in listed {
            match runtime.instance(id) {
                Err(error) if may_fall_back && runtime.may_have_died(id) => {
                    runtime.warn_once(format!("going on without {id}: {error}"));
                    casualty.get_or_insert(error);
                }
                instance => roster.add(instance?)?,
            }
        }
        roster.listed = roster.entries.len();
        if roster.listed == 0 {
            return Err(casualty.unwrap_or(Error::Setting("the list of backends is empty".into())));
        }
        options.pins.iter().try_for_each(|(_, id)| roster.add(runtime.instance(id)?))?;
        // A compiled file would lack its layers for good.
        let mut lost = roster.entries.iter().filter(|_| options.is_ahead);
        if let Some((entry, loss)) = lost.find_map(|entry| Some((entry, entry.absence.clone()?))) {
            return Err(entry.instance.backend.error(loss));
        }
        for (_, id) in options.bans.iter().filter(|(_, id)| !runtime.may_have_died(id)) {
            runtime.seat(id)?;
        }
        Ok(roster)
    }

    fn add(&mut self, instance: Arc<Instance>) -> Result<()> {
        match instance.loss() {
            Some(cause) if self.recovery == Recovery::Fail => {
                return Err(instance.backend.error(cause));
            }
            _ if self.find(&instance.backend.id).is_some() => {}
            // One that was lost just now may yet be restarted, and this load must then be redone.
            loss => {
                let absence = loss.filter(|_| instance.is_given_up());
                self.entries.push(Entry { instance, absence });
            }
        }
        Ok(())
    }

    fn find(&self, id: &str) -> Option<&Entry> {
        self.entries.iter().find(|entry| *entry.instance.backend.id == *id)
    }

    /// Whether none was lost before this load.
    pub fn is_complete(&self) -> bool {
        self.entries.iter().all(|entry| entry.absence.is_none())
    }

    /// Whether none has been lost since.
    pub fn is_intact(&self) -> bool {
        self.check_intact().is_ok()
    }

    pub fn check_intact(&self) -> Result<()> {
        let present = self.entries.iter().filter(|entry| entry.absence.is_none());
        present.map(|entry| &entry.instance).try_for_each(|instance| {
            instance.loss().map_or(Ok(()), |loss| Err(instance.backend.error(loss)))
        })
    }

    /// Notes a device that a backend says is lost.
    pub fn note(&self, id: &str, cause: &tenon_plugin::Error) {
        if cause.kind() == ErrorKind::DeviceLost && self.recovery != Recovery::Fail {
            self.find(id).inspect(|entry| entry.instance.report_loss(cause));
        }
    }

    /// What the caller is to get, or nothing if a backend was lost and the work must be redone.
    pub fn settle<T>(&self, result: Result<T>) -> Option<Result<T>> {
        if let Err(Error::Backend { backend, cause }) = &result {
            self.note(backend, cause);
        }
        if interrupt::is_due() {
            return Some(Err(Error::Cancelled));
        }
        self.is_intact().then(|| result.map_err(|error| self.blame(error)))
    }

    /// Layers that find no place for want of a lost backend are a consequence; the loss is the error.
    fn blame(&self, error: Error) -> Error {
        let Error::Unplaced { layers, advice } = &error else { return error };
        let mut refusals = layers.iter().flat_map(|layer| &layer.refusals);
        let lost = refusals.find_map(|refusal| {
            let Entry { instance, absence } = self.find(&refusal.backend)?;
            let loss = absence.as_ref()?;
            let text = format!("{loss}; no other backend may take over its layers{advice}");
            Some(instance.backend.error(tenon_plugin::Error::new(ErrorKind::DeviceLost, text)))
        });
        lost.unwrap_or(error)
    }
}
