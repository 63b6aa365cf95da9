//! What has passed, failed and been left out so far.
//!
//! A group goes on after a failure, so that one fault does not hide another. Most later failures
//! are the same fault again, and are only counted.

use super::runner::Runner;
use crate::generate::CHAINS;
use crate::recipe::Recipe;
use crate::{Failure, Fault, Group, Omission};

/// The family of the scenarios' groups.
pub(super) const LIFECYCLE: &str = "lifecycle";
/// One fault has many smallest cases, so a group shrinks only so many failures of one kind.
const MOST_SHRUNK: usize = 4;
/// A layer that is wrong alone is wrong in many chains.
const MOST_SHRUNK_CHAINS: usize = 1;

#[derive(Default)]
pub(super) struct Score {
    pub groups: Vec<Group>,
    pub failures: Vec<Failure>,
    pub not_tried: Vec<Omission>,
    /// The group, the fault and the smallest case of each failure that has been shrunk.
    shrunk: Vec<(usize, Fault, Recipe)>,
}

impl Score {
    pub fn add_group(&mut self, family: &str, data_type: String, variant: String) -> usize {
        self.groups.push(Group {
            family: family.into(),
            data_type,
            variant,
            passed: 0,
            failed: 0,
            skipped: 0,
            not_reached: 0,
            refusal: None,
            seconds: 0.0,
        });
        self.groups.len() - 1
    }

    pub fn omit(&mut self, group: Option<usize>, what: impl Into<String>, why: impl Into<String>) {
        let omission = Omission { group, what: what.into(), why: why.into() };
        if !self.not_tried.iter().any(|it| (it.group, &it.what) == (group, &omission.what)) {
            self.not_tried.push(omission);
        }
    }

    pub fn report(&mut self, failure: Failure) {
        self.groups[failure.group].failed += 1;
        self.failures.push(failure);
    }

    /// Counts a failure. Unless it repeats an earlier one, it is shrunk and reported too.
    pub fn fail(
        &mut self,
        runner: &mut Runner<'_>,
        group: usize,
        recipe: &Recipe,
        fault: Fault,
        message: String,
    ) {
        let alike = self.shrunk.iter().filter(|it| (it.0, it.1) == (group, fault));
        let most = if recipe.family == CHAINS { MOST_SHRUNK_CHAINS } else { MOST_SHRUNK };
        self.groups[group].failed += 1;
        if alike.count() >= most || self.repeats(group, fault, recipe, &message) {
            return;
        }
        let failure = runner.reduce(group, recipe, fault, message);
        let smallest = failure.case.as_ref().and_then(|name| name.parse().ok());
        let smallest = smallest.unwrap_or_else(|| recipe.clone());
        if !self.repeats(group, fault, &smallest, &failure.message) {
            self.failures.push(failure);
        }
        self.shrunk.push((group, fault, smallest));
    }

    fn repeats(&self, group: usize, fault: Fault, recipe: &Recipe, message: &str) -> bool {
        let includes =
            |it: &(_, _, Recipe)| (it.0, it.1) == (group, fault) && recipe.includes(&it.2);
        self.shrunk.iter().any(includes)
            || self.failures.iter().any(|it| it.group == group && it.message == message)
    }
}
