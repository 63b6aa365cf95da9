//! The order of a check's cases.
//!
//! What is most likely to find a fault in a real model comes first, and cases are dealt round-robin
//! over the cells, so a check that runs out of time has made the best use of it.

use std::collections::{HashSet, VecDeque};
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
use std::time::Instant;

use super::runner::Runner;
use super::score::{LIFECYCLE, Score};
use super::selection::Skips;
use super::{Check, Progress};
use crate::generate::{CHAINS, CUSTOM, Cell};
use crate::protocol::{Aim, Outcome, Quest};
use crate::recipe::{Recipe, Scenario};
use crate::{Error, Failure, Fault, Group, Report, Result};

mod aims;
mod scenarios;

/// A plugin that hangs in so many ways is likely to hang on everything.
const MOST_HANGS: usize = 3;
/// A group that has failed so often and never passed has nothing more to tell.
const HOPELESS: usize = 8;
/// Each hang costs a whole time limit.
const MOST_HANGS_IN_A_GROUP: usize = 2;
/// One random case in so many has a long axis.
const STRETCHED: usize = 8;
const SKIPPED: &str = "it is skipped by name";

pub(super) struct Campaign<'a> {
    check: &'a Check,
    runner: Runner<'a>,
    skips: Skips,
    on_progress: &'a mut dyn FnMut(Progress<'_>),
    score: Score,
    cells: Vec<CellState>,
    seen: HashSet<Recipe>,
    /// The group of each case that has hung.
    hangs: Vec<usize>,
    done: usize,
    cut_short: Option<String>,
}

/// How far a cell is. Its group has the same index.
struct CellState {
    cell: Cell,
    /// How many random cases it has had.
    round: usize,
    /// The latest random case that the backend accepted.
    accepted: Option<Recipe>,
    /// The case from which the other aims start.
    typical: Option<Recipe>,
    is_aimed: bool,
    /// Those that it is still to get.
    aims: VecDeque<Aim>,
    /// Its first case and its aimed ones, as far as they have passed.
    passed: Vec<(Aim, Recipe)>,
}

impl<'a> Campaign<'a> {
    pub fn new(
        check: &'a Check,
        runner: Runner<'a>,
        skips: Skips,
        on_progress: &'a mut dyn FnMut(Progress<'_>),
    ) -> Self {
        Self {
            check,
            runner,
            skips,
            on_progress,
            score: Score::default(),
            cells: Vec::new(),
            seen: HashSet::new(),
            hangs: Vec::new(),
            done: 0,
            cut_short: None,
        }
    }

    pub fn replay(mut self, recipe: &Recipe) -> Result<Report> {
        let group =
            self.score.add_group(&recipe.family, recipe.elements.to_string(), String::new());
        match self.runner.run(recipe) {
            Outcome::Passed => self.score.groups[group].passed += 1,
            Outcome::Failed(fault, seen) | Outcome::OutOfMemory(fault, seen) => {
                self.score.report(self.runner.describe(group, recipe, fault, seen));
            }
            Outcome::Skipped(reason) if recipe.family == CUSTOM => {
                self.score.report(self.runner.describe(group, recipe, Fault::Refusal, reason));
            }
            Outcome::Skipped(reason) => {
                return Err(Error::Selection(format!(
                    "the backend does not take `{recipe}`: {reason}"
                )));
            }
            Outcome::OutOfTime => return Err(Error::Budget),
        }
        self.take_omissions(group);
        Ok(self.finish())
    }

    pub fn run(mut self, cells: Vec<Cell>) -> Report {
        cells.into_iter().for_each(|cell| self.add_cell(cell));
        let mut scenarios = self.add_scenarios();
        let is_common = |&index: &usize| self.cells[index].cell.plainest.elements.is_common();
        let (common, rare): (Vec<_>, Vec<_>) = (0..self.cells.len()).partition(is_common);

        common.iter().for_each(|&index| self.advance(index));
        // A backend that takes no common type has its scenarios tried on the others.
        let (early, late) = match self.cells.iter().all(|cell| cell.passed.is_empty()) {
            true => (&rare[..], &[][..]),
            false => (&[][..], &rare[..]),
        };
        early.iter().for_each(|&index| self.advance(index));
        self.begin_scenarios(&mut scenarios);
        self.pursue_aims();
        self.begin_long_scenarios(&mut scenarios);
        late.iter().for_each(|&index| self.advance(index));
        self.pursue_aims();
        self.finish_scenarios(&mut scenarios);
        let mut open = [common, rare].concat();
        loop {
            open.retain(|&index| self.score.groups[index].not_reached > 0);
            if open.is_empty() || !self.may_go_on(true) {
                break;
            }
            open.iter().for_each(|&index| self.advance(index));
        }
        self.note_general_omissions();
        self.finish()
    }

    fn add_cell(&mut self, mut cell: Cell) {
        if cell.cases > 1 {
            cell.cases = ((cell.cases as f64 * self.check.effort) as usize).clamp(1, 1 << 24);
        }
        let Recipe { family, elements, .. } = &cell.plainest;
        let group = self.score.add_group(family, elements.to_string(), cell.variant.clone());
        self.plan(group, cell.cases);
        let (accepted, typical, is_aimed, aims, passed) = Default::default();
        self.cells.push(CellState { cell, round: 0, accepted, typical, is_aimed, aims, passed });
    }

    fn plan(&mut self, group: usize, cases: usize) {
        if self.skips.has_group(&self.score.groups[group]) {
            self.score.groups[group].skipped = cases;
            self.score.omit(Some(group), "every case", SKIPPED);
        } else {
            self.score.groups[group].not_reached = cases;
        }
    }

    /// Without a budget, only what is not `optional` is done.
    fn may_go_on(&mut self, is_optional: bool) -> bool {
        let failures = &self.score.failures;
        let hangs = failures.iter().filter(|failure| failure.fault == Fault::Hang).count();
        let reason = if failures.len() >= self.check.most_failures || hangs >= MOST_HANGS {
            "it has failed often enough".into()
        } else if is_optional && self.check.budget.is_zero() {
            "a budget of 0 gives each group only one case".into()
        } else if self.runner.is_out_of_time() {
            format!("the budget of {:?} is spent", self.check.budget)
        } else {
            return true;
        };
        self.cut_short = Some(reason);
        false
    }

    /// Takes up one of a group's planned cases, if it has any and the check goes on.
    fn begin_case(&mut self, group: usize, is_optional: bool) -> bool {
        let Group { passed, failed, not_reached, .. } = self.score.groups[group];
        let hangs = self.hangs.iter().filter(|&&hung| hung == group).count();
        if not_reached == 0 || !self.may_go_on(is_optional) {
            return false;
        }
        if (passed == 0 && failed >= HOPELESS) || hangs >= MOST_HANGS_IN_A_GROUP {
            let why = if hangs > 0 { "it keeps hanging" } else { "every case so far has failed" };
            self.score.omit(Some(group), format!("its last {not_reached} cases"), why);
            self.score.groups[group].not_reached = 0;
            return false;
        }
        self.score.groups[group].not_reached -= 1;
        self.done += 1;
        self.show(&self.score.groups[group].family.clone());
        true
    }

    /// Gives a cell its next random case.
    fn advance(&mut self, index: usize) {
        let round = self.cells[index].round;
        if !self.begin_case(index, round > 0) {
            return;
        }
        self.cells[index].round += 1;
        let CellState { cell: Cell { plainest, .. }, accepted, .. } = &self.cells[index];
        let (is_custom, is_common) = (plainest.family == CUSTOM, plainest.elements.is_common());
        let is_stretched = round % STRETCHED == STRETCHED - 1 && plainest.family != CHAINS;
        let aim = match accepted {
            None => Aim::First,
            Some(_) if is_stretched && aims::is_in_real_models(plainest) => Aim::Stretched,
            Some(_) => Aim::Random,
        };
        let near = accepted.as_ref().unwrap_or(plainest).clone();
        let Some(recipe) = self.find(index, near, aim, aims::LEAST_ALLOWANCE) else { return };
        let has_passed = self.attempt(index, &recipe);
        if has_passed && (round == 1 || is_custom || (is_common && [4, 16, 64].contains(&round))) {
            self.attempt(index, &recipe.in_scenario(Scenario::Concurrent));
        }
        let cell = &mut self.cells[index];
        if has_passed && cell.passed.is_empty() {
            cell.passed.push((Aim::First, recipe.clone()));
        }
        if aim != Aim::Stretched {
            cell.accepted = Some(recipe);
        }
    }

    fn find(&mut self, index: usize, near: Recipe, aim: Aim, allowance: u64) -> Option<Recipe> {
        // Not by the cell's place, so that a selection has the cases that the whole suite has.
        let CellState { cell, round, .. } = &self.cells[index];
        let identity = (self.check.seed, cell.plainest.to_string(), round, aim);
        let seed = BuildHasherDefault::<DefaultHasher>::default().hash_one(identity);
        let found = self.runner.find(Quest { near, aim, allowance, seed });
        self.take_omissions(index);
        let (recipe, outcome) = match found {
            Ok(recipe) => return Some(recipe),
            Err(ended) => ended,
        };
        if aim == Aim::First && matches!(outcome, Outcome::Skipped(_)) {
            self.score.groups[index].not_reached = 0;
        }
        self.record(index, &recipe, outcome);
        None
    }

    /// Runs a case, unless it has been run or is to be skipped. Says whether it has passed now.
    fn attempt(&mut self, group: usize, recipe: &Recipe) -> bool {
        if let Some(skipped) = self.skips.cover(recipe) {
            self.score.groups[group].skipped += 1;
            self.score.omit(Some(group), format!("the cases that include {skipped}"), SKIPPED);
            return false;
        }
        if !self.seen.insert(recipe.clone()) {
            return false;
        }
        let start = Instant::now();
        let outcome = self.runner.run(recipe);
        self.score.groups[group].seconds += start.elapsed().as_secs_f64();
        tracing::debug!("{recipe}: {outcome:?}");
        self.take_omissions(group);
        let has_passed = matches!(outcome, Outcome::Passed);
        self.record(group, recipe, outcome);
        has_passed
    }

    fn record(&mut self, group: usize, recipe: &Recipe, outcome: Outcome) {
        let tally = &mut self.score.groups[group];
        match outcome {
            Outcome::Passed => tally.passed += 1,
            Outcome::Skipped(reason) if tally.family == CUSTOM && tally.passed == 0 => {
                self.score.report(self.runner.describe(group, recipe, Fault::Refusal, reason));
            }
            // A case whose runs must fail has passed alone, and has no more to show.
            Outcome::Skipped(_)
                if recipe.scenario == Scenario::Concurrent && tally.family != LIFECYCLE => {}
            Outcome::Skipped(reason) => tally.refusal = Some(reason),
            Outcome::OutOfTime => {
                tally.not_reached += 1;
                self.may_go_on(false);
            }
            Outcome::Failed(fault, message) | Outcome::OutOfMemory(fault, message) => {
                self.hangs.extend((fault == Fault::Hang).then_some(group));
                self.show("shrinking a failure");
                self.score.fail(&mut self.runner, group, recipe, fault, message);
            }
        }
    }

    fn take_omissions(&mut self, group: usize) {
        for (what, why) in std::mem::take(&mut self.runner.omissions) {
            self.score.omit(Some(group), what, why);
        }
    }

    fn note_general_omissions(&mut self) {
        let (check, arithmetic) = (self.check, self.runner.backend.arithmetic);
        let general = [
            (!check.only.is_empty(), "the other families and types", "they are not chosen"),
            (check.cases.is_empty(), "custom operators", "no file of cases is given"),
            (check.effort < 1.0, "some sizes and numbers of real models", "the effort is below 1"),
            (arithmetic.nan_unspecified, "NaN", "it declares `nan` as `unspecified`"),
            (
                arithmetic.rounding_steps.is_some(),
                "bias in rounding",
                "it declares `rounding_steps`",
            ),
        ];
        for (_, what, why) in general.into_iter().filter(|(applies, ..)| *applies) {
            self.score.omit(None, what, why);
        }
        let Some(why) = &self.cut_short else { return };
        let groups = || self.score.groups.iter().filter(|group| group.not_reached > 0);
        let cases = groups().map(|group| group.not_reached).sum::<usize>();
        let untouched = groups().filter(|group| group.passed + group.failed == 0).count();
        let what = format!(
            "up to {cases} cases of {} groups, {untouched} of which had none",
            groups().count()
        );
        self.score.omit(None, what, why);
    }

    fn show(&mut self, family: &str) {
        let Score { groups, failures, .. } = &self.score;
        let planned = self.done + groups.iter().map(|group| group.not_reached).sum::<usize>();
        (self.on_progress)(Progress { done: self.done, planned, failed: failures.len(), family });
    }

    fn finish(mut self) -> Report {
        match self.runner.stop() {
            Some(Outcome::Failed(fault, message)) => {
                let group = self.score.add_group(LIFECYCLE, String::new(), "exit".into());
                let (case, layers, reproduced) = Default::default();
                self.score.report(Failure { group, fault, message, case, layers, reproduced });
            }
            Some(Outcome::OutOfTime) => {
                self.may_go_on(false);
                self.score.omit(None, "destroying the backend", "the budget is spent");
            }
            _ => {}
        }
        for index in 0..self.score.groups.len() {
            let group = &mut self.score.groups[index];
            if group.passed + group.failed > 0
                && let Some(reason) = group.refusal.take()
            {
                self.score.omit(Some(index), "some cases", reason);
            }
        }
        let Score { groups, failures, mut not_tried, .. } = self.score;
        not_tried.sort_by_key(|omission| omission.group);
        Report {
            backend: self.runner.backend,
            seed: self.check.seed,
            groups,
            failures,
            not_tried,
            cut_short: self.cut_short,
            seconds: self.runner.start.elapsed().as_secs_f64(),
        }
    }
}
