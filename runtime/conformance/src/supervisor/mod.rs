//! The side of a check that never loads the plugin: it chooses the cases and keeps the score.

mod campaign;
mod child;
mod runner;
mod shrink;

use std::ffi::OsString;
use std::path::PathBuf;
use std::time::Duration;

use campaign::Campaign;
use runner::Runner;

use crate::generate::{Catalogue, Cell};
use crate::recipe::{Elements, Recipe};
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
    /// Files of a vendor's own cases.
    pub cases: Vec<PathBuf>,
    /// A [failure's case](crate::Failure::case), which is then all that is run.
    pub replay: Option<String>,
    /// What the number of cases is multiplied by.
    pub effort: f64,
    /// After this, groups that have had a case get no more.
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
            cases: Vec::new(),
            replay: None,
            effort: 1.0,
            budget: Duration::from_secs(300),
            timeout: Duration::from_secs(30),
            compile_timeout: Duration::from_secs(300),
            most_failures: 10,
        }
    }

    /// Carries the check out. A backend's faults are in the report, and are no error.
    pub fn run(&self, on_progress: &mut dyn FnMut(Progress<'_>)) -> Result<Report> {
        let catalogue = Catalogue::new(vendor::read(&self.cases)?);
        if let Some(text) = &self.replay {
            let recipe: Recipe = text.parse().map_err(Error::Selection)?;
            let not_made = |why| Error::Selection(format!("`{text}` is not a case: {why}"));
            catalogue.case(&recipe).map_err(not_made)?;
            return Campaign::new(self, Runner::start(self, catalogue)?, on_progress)
                .replay(&recipe);
        }
        let cells = self.select(&catalogue)?;
        Ok(Campaign::new(self, Runner::start(self, catalogue)?, on_progress).run(cells))
    }

    fn select(&self, catalogue: &Catalogue) -> Result<Vec<Cell>> {
        if self.only.is_empty() {
            return Ok(catalogue.cells(|_| true));
        }
        let wanted =
            Vec::from_iter(self.only.iter().map(|text| text.split_once(':').unwrap_or((text, ""))));
        let matches = |&(family, elements): &(&str, &str), recipe: &Recipe| {
            family.eq_ignore_ascii_case(&recipe.family)
                && (elements.is_empty() || elements == recipe.elements.to_string())
        };
        let mut cells = catalogue
            .cells(|name| wanted.iter().any(|(family, _)| family.eq_ignore_ascii_case(name)));
        for (text, wish) in self.only.iter().zip(&wanted) {
            if !cells.iter().any(|cell| matches(wish, &cell.plainest)) {
                let families = Vec::from_iter(catalogue.family_names()).join(", ");
                let types = Vec::from_iter(Elements::all().map(|it| it.to_string())).join(", ");
                return Err(Error::Selection(format!(
                    "there are no cases of `{text}`; the families are {families}; the types are {types}"
                )));
            }
        }
        cells.retain(|cell| wanted.iter().any(|wish| matches(wish, &cell.plainest)));
        Ok(cells)
    }
}
