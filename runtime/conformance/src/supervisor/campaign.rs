//! The order of a check's cases.
//!
//! Cases are dealt round-robin over the cells, so a check that runs out of time has still tried
//! every cell.

use std::collections::HashSet;
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
use std::time::Instant;

use super::runner::Runner;
use super::{Check, Progress};
use crate::generate::{CUSTOM, Cell};
use crate::protocol::Outcome;
use crate::recipe::{Recipe, Scenario};
use crate::{Error, Failure, Fault, Group, Report, Result};

/// On how many layers each lifecycle scenario is tried.
const LIFECYCLE_CASES: usize = 6;
/// A plugin that hangs this often is likely to hang on everything.
const MOST_HANGS: usize = 3;

pub(super) struct Campaign<'a> {
    check: &'a Check,
    runner: Runner<'a>,
    on_progress: &'a mut dyn FnMut(Progress<'_>),
    start: Instant,
    groups: Vec<Group>,
    failures: Vec<Failure>,
    seen: HashSet<Recipe>,
    done: usize,
    planned: usize,
    cut_short: Option<String>,
}

/// A cell that is still getting cases.
struct OpenCell {
    cell: Cell,
    group: usize,
    /// The latest case that the backend accepted.
    accepted: Option<Recipe>,
}

impl<'a> Campaign<'a> {
    pub fn new(
        check: &'a Check,
        runner: Runner<'a>,
        on_progress: &'a mut dyn FnMut(Progress<'_>),
    ) -> Self {
        Self {
            check,
            runner,
            on_progress,
            start: Instant::now(),
            groups: Vec::new(),
            failures: Vec::new(),
            seen: HashSet::new(),
            done: 0,
            planned: 0,
            cut_short: None,
        }
    }

    pub fn replay(mut self, recipe: &Recipe) -> Result<Report> {
        let group = self.add_group(&recipe.family, recipe.elements.to_string(), String::new());
        match self.runner.run(recipe) {
            Outcome::Passed => self.groups[group].passed += 1,
            Outcome::Failed(fault, seen) => {
                self.fail(self.runner.describe(group, recipe, fault, seen))
            }
            Outcome::Skipped(reason) if recipe.family == CUSTOM => {
                self.fail(self.runner.describe(group, recipe, Fault::Refusal, reason));
            }
            Outcome::Skipped(reason) => {
                return Err(Error::Selection(format!(
                    "the backend does not take `{recipe}`: {reason}"
                )));
            }
        }
        Ok(self.finish())
    }

    pub fn run(mut self, cells: Vec<Cell>) -> Report {
        let mut open = Vec::new();
        for mut cell in cells {
            if cell.cases > 1 {
                cell.cases = ((cell.cases as f64 * self.check.effort) as usize).clamp(1, 1 << 24);
            }
            self.planned += cell.cases;
            let Recipe { family, elements, .. } = &cell.plainest;
            let group = self.add_group(family, elements.to_string(), cell.variant.clone());
            open.push(OpenCell { cell, group, accepted: None });
        }
        let mut round = 0;
        while !open.is_empty() {
            open.retain_mut(|open| self.may_go_on(round > 0) && self.advance(open, round));
            if round == 0 {
                self.lifecycle(&open);
            }
            round += 1;
            open.retain(|open| open.cell.cases > round);
        }
        self.finish()
    }

    fn may_go_on(&mut self, is_optional: bool) -> bool {
        let hangs = self.failures.iter().filter(|failure| failure.fault == Fault::Hang).count();
        let reason = if self.failures.len() >= self.check.most_failures || hangs >= MOST_HANGS {
            "it has failed often enough".into()
        } else if is_optional && self.start.elapsed() > self.check.budget {
            format!("the budget of {:?} is spent", self.check.budget)
        } else {
            return true;
        };
        self.cut_short = Some(reason);
        false
    }

    /// Gives a cell its next case. Says whether it should get more.
    fn advance(&mut self, open: &mut OpenCell, round: usize) -> bool {
        let OpenCell { cell: Cell { plainest, cases, .. }, group, accepted } = open;
        self.show(&plainest.family);
        self.done += 1;
        // Not by the cell's place, so that a selection has the cases that the whole suite has.
        let hasher = BuildHasherDefault::<DefaultHasher>::default();
        let seed = hasher.hash_one((self.check.seed, plainest.to_string(), round));
        let near = accepted.as_ref().unwrap_or(plainest);
        let (recipe, ended) = self.runner.find(near, accepted.is_some(), seed);
        let is_open = match ended {
            Some(outcome) => {
                self.record(*group, &recipe, outcome);
                false
            }
            None => {
                let is_crowded = round == 1
                    || plainest.family == CUSTOM
                    || (plainest.elements.is_common() && [4, 16, 64].contains(&round));
                self.attempt(*group, &recipe);
                if is_crowded && self.groups[*group].failed == 0 {
                    self.attempt(*group, &recipe.in_scenario(Scenario::Concurrent));
                }
                *accepted = Some(recipe);
                self.groups[*group].failed == 0
            }
        };
        if !is_open {
            self.planned -= *cases - round - 1;
        }
        is_open
    }

    /// Tries each scenario on a few cases that have passed, of layers that are far apart.
    fn lifecycle(&mut self, open: &[OpenCell]) {
        let passed = open.iter().filter(|open| self.groups[open.group].passed > 0);
        let mut recipes = Vec::from_iter(passed.filter_map(|open| open.accepted.as_ref()));
        if recipes.iter().any(|recipe| recipe.elements.is_common()) {
            recipes.retain(|recipe| recipe.elements.is_common());
        }
        recipes.dedup_by_key(|recipe| &recipe.family);
        let count =
            ((LIFECYCLE_CASES as f64 * self.check.effort) as usize).max(1).min(recipes.len());
        if count == 0 {
            return;
        }
        let scenarios = Scenario::LIFECYCLE.map(|scenario| {
            (scenario, self.add_group("lifecycle", String::new(), scenario.name()))
        });
        for turn in 0..count {
            let recipe = recipes[turn * (recipes.len() - 1) / (count - 1).max(1)];
            for (scenario, group) in scenarios {
                if self.groups[group].failed == 0 && self.may_go_on(turn > 0) {
                    self.show("lifecycle");
                    self.attempt(group, &recipe.in_scenario(scenario));
                }
            }
        }
    }

    fn attempt(&mut self, group: usize, recipe: &Recipe) {
        if self.seen.insert(recipe.clone()) {
            let start = Instant::now();
            let outcome = self.runner.run(recipe);
            self.groups[group].seconds += start.elapsed().as_secs_f64();
            tracing::debug!("{recipe}: {outcome:?}");
            self.record(group, recipe, outcome);
        }
    }

    fn record(&mut self, group: usize, recipe: &Recipe, outcome: Outcome) {
        match outcome {
            Outcome::Passed => self.groups[group].passed += 1,
            Outcome::Skipped(reason)
                if self.groups[group].family == CUSTOM && self.groups[group].passed == 0 =>
            {
                self.fail(self.runner.describe(group, recipe, Fault::Refusal, reason));
            }
            Outcome::Skipped(reason) => self.groups[group].refusal = Some(reason),
            Outcome::Failed(fault, message) => {
                self.show("shrinking a failure");
                let failure = self.runner.reduce(group, recipe, fault, message);
                self.fail(failure);
            }
        }
    }

    fn fail(&mut self, failure: Failure) {
        self.groups[failure.group].failed += 1;
        self.failures.push(failure);
    }

    fn add_group(&mut self, family: &str, data_type: String, variant: String) -> usize {
        let family = family.into();
        let group =
            Group { family, data_type, variant, passed: 0, failed: 0, refusal: None, seconds: 0.0 };
        self.groups.push(group);
        self.groups.len() - 1
    }

    fn show(&mut self, family: &str) {
        let Self { done, planned, .. } = *self;
        (self.on_progress)(Progress { done, planned, failed: self.failures.len(), family });
    }

    fn finish(mut self) -> Report {
        if let Some(Outcome::Failed(fault, message)) = self.runner.stop() {
            let group = self.add_group("lifecycle", String::new(), "exit".into());
            self.fail(Failure {
                group,
                fault,
                message,
                case: None,
                layers: Vec::new(),
                reproduced: None,
            });
        }
        for group in self.groups.iter_mut().filter(|group| group.passed + group.failed > 0) {
            group.refusal = None;
        }
        Report {
            backend: self.runner.backend,
            seed: self.check.seed,
            groups: self.groups,
            failures: self.failures,
            cut_short: self.cut_short,
            seconds: self.start.elapsed().as_secs_f64(),
        }
    }
}
