//! The side of a check that never loads the plugin: it chooses the cases and keeps the score.

mod campaign;
mod child;
mod runner;
mod score;
mod selection;
mod shrink;

use std::ffi::OsString;
use std::path::PathBuf;
use std::time::{Duration, Instant};

use campaign::Campaign;
use runner::Runner;
use selection::Skips;

use crate::generate::Catalogue;
use crate::recipe::Recipe;
use crate::{Error, Report, Result, vendor};

/// A check of one plugin.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct Check {
    /// The library.
    pub plugin: PathBuf,
    /// The program and the arguments of a process that calls [`serve`](crate::serve).
    pub worker: Vec<OsString>,
    /// What the cases are drawn from.
    pub seed: u64,
    /// Families of cases, each perhaps with a data type, as in `Conv2d:qint8`. None means all.
    pub only: Vec<String>,
    /// What is left out: families as in `only`, groups by their names, and failures' cases.
    pub skip: Vec<String>,
    /// Files of a vendor's own cases.
    pub cases: Vec<PathBuf>,
    /// A [failure's case](crate::Failure::case), which is then all that is run.
    pub replay: Option<String>,
    /// What the number of cases is multiplied by.
    pub effort: f64,
    /// After this the check ends, whatever it is doing. With zero, each group gets one case,
    /// however long that takes.
    pub budget: Duration,
    /// A call that takes longer is a hang.
    pub timeout: Duration,
    /// The same for a call that starts the backend or compiles. A report of progress renews it.
    pub compile_timeout: Duration,
    /// After this many failures the check ends.
    pub most_failures: usize,
}

/// How far a check is.
#[derive(Debug, Clone, Copy)]
#[non_exhaustive]
pub struct Progress<'a> {
    /// How many cases are behind it.
    pub done: usize,
    /// How many are planned. It falls as groups turn out to be unsupported.
    pub planned: usize,
    /// How many have failed.
    pub failed: usize,
    /// The family that is next.
    pub family: &'a str,
}

impl Check {
    /// The whole suite.
    pub fn new(plugin: impl Into<PathBuf>, worker: Vec<OsString>) -> Self {
        Self {
            plugin: plugin.into(),
            worker,
            seed: 0,
            only: Vec::new(),
            skip: Vec::new(),
            cases: Vec::new(),
            replay: None,
            effort: 1.0,
            budget: Duration::from_secs(300),
            timeout: Duration::from_secs(30),
            compile_timeout: Duration::from_secs(300),
            most_failures: 50,
        }
    }

    /// Carries the check out. A backend's faults are in the report, and are no error.
    pub fn run(&self, on_progress: &mut dyn FnMut(Progress<'_>)) -> Result<Report> {
        let start = Instant::now();
        let runner = Runner::start(self, Catalogue::new(vendor::read(&self.cases)?), start)?;
        // Only now is it known what the backend declares, which decides the choices of a case.
        let skips = Skips::new(&self.skip, &runner.catalogue)?;
        if let Some(text) = &self.replay {
            let recipe: Recipe = text.parse().map_err(Error::Selection)?;
            selection::named_case(text, &recipe, &runner.catalogue)?;
            return Campaign::new(self, runner, skips, on_progress).replay(&recipe);
        }
        let cells = selection::cells(&self.only, &runner.catalogue)?;
        Ok(Campaign::new(self, runner, skips, on_progress).run(cells))
    }
}
