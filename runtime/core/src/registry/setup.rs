//! Starts backends, in the host or in a helper.

use std::collections::HashMap;
use std::sync::Arc;

use super::Recovery;
use crate::backend::options::{self, Setting};
use crate::backend::{Backend, Environment, PluginTable, Pool, StartFailure};
use crate::discovery::{self, Source};
use crate::isolation::{Launcher, Probe, Target};
use crate::memory::{Allocator, HugePages};
use crate::{ACCELERATED, Error, interrupt};

/// The backends that the caller wants in helpers.
#[derive(Default)]
pub(crate) struct Isolated {
    pub all: bool,
    pub ids: Vec<String>,
}

/// Everything needed to start or restart any of a runtime's backends.
pub(crate) struct Setup {
    pub settings: Vec<Setting>,
    pub pool: Arc<Pool>,
    pub allocators: HashMap<String, Arc<dyn Allocator>>,
    pub compile_only: bool,
    pub isolated: Isolated,
    /// Present if any backend is to be isolated.
    pub launcher: Option<Launcher>,
    pub recovery: Recovery,
}

/// A backend whose table has been read.
pub(super) enum Opened {
    InHost(Box<PluginTable>),
    InHelper(Box<Probe>),
}

impl Opened {
    pub fn id(&self) -> &str {
        match self {
            Self::InHost(table) => &table.id,
            Self::InHelper(probe) => &probe.id,
        }
    }

    pub fn is_only_when_named(&self) -> bool {
        match self {
            Self::InHost(table) => table.is_only_when_named(),
            Self::InHelper(probe) => probe.only_when_named,
        }
    }
}

impl Setup {
    /// A plugin's id is known only once it is open, so if any backend is to be isolated, every
    /// file is tried in a helper first.
    pub(super) fn open(&self, source: &Source) -> Result<Opened, StartFailure> {
        let isolates = |id: &str| self.isolated.all || self.isolated.ids.iter().any(|it| it == id);
        let table = match (source, &self.launcher) {
            (Source::File { real, shown }, Some(launcher)) => {
                let probe = Probe::open(launcher, &Target::File { real, shown })?;
                if isolates(&probe.id) {
                    return Ok(Opened::InHelper(Box::new(probe)));
                }
                probe.finish()?;
                discovery::open(real)
            }
            (Source::File { real, .. }, None) => discovery::open(real),
            (Source::CpuAcc(_), Some(launcher)) if isolates(ACCELERATED) => {
                return Ok(Opened::InHelper(Box::new(Probe::open(launcher, &Target::CpuAcc)?)));
            }
            (Source::CpuAcc(read) | Source::Linked(read), _) => read(),
        };
        Ok(Opened::InHost(Box::new(table.map_err(StartFailure::Unusable)?)))
    }

    pub(super) fn create(&self, source: &Source, opened: Opened) -> Result<Backend, StartFailure> {
        let mut environment = Environment {
            pool: self.pool.clone(),
            allocator: self.allocators.get(opened.id()).unwrap_or(HugePages::shared()).clone(),
            options: Vec::new(),
            compile_only: self.compile_only,
        };
        match opened {
            Opened::InHelper(probe) => probe.create(source.origin(), &self.settings, environment),
            Opened::InHost(table) if self.isolated.ids.contains(&table.id) => {
                let id = &table.id;
                let why = "it is linked into the program, and a helper can only load a file";
                Err(Error::Setting(format!("{id} cannot be isolated: {why}")).into())
            }
            Opened::InHost(table) => {
                environment.options = options::resolve(&table, &self.settings)?;
                Backend::create(*table, source.origin(), environment)
                    .map_err(StartFailure::Unusable)
            }
        }
    }

    /// Opens and creates a backend that has been seen before.
    pub(super) fn start(&self, source: &Source, id: &str) -> Result<Backend, StartFailure> {
        match self.open(source)? {
            opened if opened.id() == id => self.create(source, opened),
            other => Err(StartFailure::Unusable(format!("its file now holds {}", other.id()))),
        }
    }
}

/// Repeats `attempt` each time that the helper process dies, while `restarts` remain.
pub(super) fn retry<T>(
    restarts: &mut u32,
    mut attempt: impl FnMut() -> Result<T, StartFailure>,
) -> Result<T, StartFailure> {
    loop {
        match attempt() {
            Err(StartFailure::Died(death)) if *restarts > 0 && !interrupt::is_interrupted() => {
                tracing::warn!("{death}; starting it again");
                *restarts -= 1;
            }
            outcome => return outcome,
        }
    }
}
