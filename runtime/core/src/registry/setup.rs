//! Starts backends, in the host or in a helper.

use std::collections::HashMap;
use std::path::PathBuf;
use std::sync::Arc;

use super::{Failure, Instance, Recovery};
use crate::backend::options::{self, Setting};
use crate::backend::{Backend, Entries, Environment, Pool};
use crate::isolation::{Launcher, Probe, Target};
use crate::memory::Allocator;
use crate::{Error, Origin, discovery, interrupt};

pub(super) const ACCELERATED: &str = "CpuAcc";

/// Where a backend's code is.
pub(crate) enum Source {
    File {
        real: PathBuf,
        shown: PathBuf,
    },
    Linked(fn() -> Result<Entries, String>),
    /// Linked in, and into the helper as well.
    #[cfg_attr(not(feature = "cpu-acc"), allow(dead_code))]
    CpuAcc(fn() -> Result<Entries, String>),
}

/// The backends that the caller wants in helpers.
#[derive(Default)]
pub(crate) struct Isolated {
    pub all: bool,
    pub ids: Vec<String>,
}

/// All that it takes to start any of a runtime's backends, at first and again.
pub(crate) struct Setup {
    pub settings: Vec<Setting>,
    pub pool: Arc<Pool>,
    pub allocators: HashMap<String, Arc<dyn Allocator>>,
    pub default_allocator: Arc<dyn Allocator>,
    pub compile_only: bool,
    pub isolated: Isolated,
    /// There if anything is to be isolated.
    pub launcher: Option<Launcher>,
    pub recovery: Recovery,
}

/// A backend whose table has been read.
pub(super) enum Opened {
    InHost(Box<Entries>),
    InHelper(Box<Probe>),
}

impl Source {
    pub(super) fn origin(&self) -> Origin {
        match self {
            Self::File { shown, .. } => Origin::File(shown.clone()),
            Self::Linked(_) | Self::CpuAcc(_) => Origin::BuiltIn,
        }
    }
}

impl Opened {
    pub fn id(&self) -> &str {
        match self {
            Self::InHost(entries) => &entries.id,
            Self::InHelper(probe) => &probe.id,
        }
    }

    pub fn is_only_when_named(&self) -> bool {
        match self {
            Self::InHost(entries) => entries.is_only_when_named(),
            Self::InHelper(probe) => probe.only_when_named,
        }
    }
}

impl Setup {
    /// A plugin's id is known only once it is open, so if any backend is to be isolated, every
    /// file is tried in a helper first.
    pub(super) fn open(&self, source: &Source) -> Result<Opened, Failure> {
        let isolates = |id: &str| self.isolated.all || self.isolated.ids.iter().any(|it| it == id);
        let entries = match (source, &self.launcher) {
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
        Ok(Opened::InHost(Box::new(entries.map_err(Failure::Unusable)?)))
    }

    pub(super) fn create(&self, source: &Source, opened: Opened) -> Result<Instance, Failure> {
        let mut environment = Environment {
            pool: self.pool.clone(),
            allocator: self.allocators.get(opened.id()).unwrap_or(&self.default_allocator).clone(),
            options: Vec::new(),
            compile_only: self.compile_only,
        };
        match opened {
            Opened::InHelper(probe) => probe.create(source.origin(), &self.settings, environment),
            Opened::InHost(entries) if self.isolated.ids.contains(&entries.id) => {
                let id = &entries.id;
                let why = "it is linked into the program, and a helper can only load a file";
                Err(Error::Setting(format!("{id} cannot be isolated: {why}")).into())
            }
            Opened::InHost(entries) => {
                environment.options = options::resolve(&entries, &self.settings)?;
                let backend = Backend::create(*entries, source.origin(), environment);
                backend.map(Instance::in_host).map_err(Failure::Unusable)
            }
        }
    }

    /// Opens and creates a backend that has been seen before.
    pub(super) fn start(&self, source: &Source, id: &str) -> Result<Instance, Failure> {
        match self.open(source)? {
            opened if opened.id() == id => self.create(source, opened),
            other => Err(Failure::Unusable(format!("its file now holds {}", other.id()))),
        }
    }
}

/// Tries again after each death, for as long as there are restarts left.
pub(super) fn persist<T>(
    restarts: &mut u32,
    mut attempt: impl FnMut() -> Result<T, Failure>,
) -> Result<T, Failure> {
    loop {
        match attempt() {
            Err(Failure::Died(death)) if *restarts > 0 && !interrupt::is_due() => {
                tracing::warn!("{death}; starting it again");
                *restarts -= 1;
            }
            outcome => return outcome,
        }
    }
}
