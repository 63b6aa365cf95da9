//! The cases that are aimed at the sizes and numbers of real models, which chance seldom reaches.

use tenon::DataType;

use super::Campaign;
use crate::generate::{CHAINS, Case, Role};
use crate::protocol::Aim;
use crate::recipe::{Elements, Recipe};

/// The least and the most that one large case may [cost](Case::cost).
pub(super) const LEAST_ALLOWANCE: u64 = 1 << 21;
pub(super) const MOST_ALLOWANCE: u64 = 1 << 26;
/// What the largest cases of all groups may cost together. A backend that accepts few layers so
/// gets larger cases than one that accepts them all.
const SHARED_ALLOWANCE: f64 = (1 << 30) as f64;

/// Whether real models have large tensors of this case's type.
pub(super) fn is_in_real_models(recipe: &Recipe) -> bool {
    let is_integer_product = recipe.family.starts_with("Integer");
    let elements = recipe.elements;
    elements.is_common() || is_integer_product || elements == Elements::quantized(DataType::Int16)
}

/// The aims that make a difference to a typical case, the cheapest first.
fn aims_from(typical: &Case) -> Vec<Aim> {
    if typical.recipe.family == CHAINS {
        return vec![Aim::LongSkip, Aim::Picture];
    }
    let count = |is: fn(Role) -> bool| typical.axes().filter(|axis| is(axis.role)).count();
    let mut aims = Vec::new();
    let has = |name: &str| typical.choices.iter().any(|choice| choice.name == name);
    if has("faint") {
        aims.extend([Aim::FaintChannels, Aim::FaintWeights, Aim::LongSum]);
    }
    aims.extend(has("global").then_some(Aim::Global));
    aims.extend((0..typical.axes().count()).rev().map(Aim::Long));
    aims.extend((count(|role| role == Role::Size) > 0).then_some(Aim::Picture));
    aims.extend((count(|role| role != Role::Size) > 1).then_some(Aim::Matrix));
    aims
}

impl Campaign<'_> {
    /// Gives each cell its aimed cases. They come on top of its random ones, but never outnumber them.
    pub(super) fn pursue_aims(&mut self) {
        let is_aimed = |&index: &usize| {
            let state = &self.cells[index];
            state.cell.cases > 1 && state.accepted.as_ref().is_some_and(is_in_real_models)
        };
        let is_new = |&index: &usize| !self.cells[index].is_aimed;
        let mut open = Vec::from_iter((0..self.cells.len()).filter(is_aimed).filter(is_new));
        let all_cases =
            self.cells.iter().filter(|it| it.accepted.is_some()).map(|it| it.cell.cases);
        let per_case = SHARED_ALLOWANCE * self.check.effort / all_cases.sum::<usize>() as f64;
        let most = (MOST_ALLOWANCE as f64 * self.check.effort.min(1.0)) as u64;
        for &index in &open {
            self.cells[index].is_aimed = true;
            if !self.may_go_on(true) {
                return;
            }
            let typical = self.typical(index).and_then(|it| self.runner.catalogue.case(&it).ok());
            let mut aims = typical.as_ref().map(aims_from).unwrap_or_default();
            aims.truncate(self.cells[index].cell.cases - 1);
            self.score.groups[index].not_reached += aims.len();
            self.cells[index].aims = aims.into();
        }
        while !open.is_empty() {
            open.retain(|&index| {
                let share = (per_case * self.cells[index].cell.cases as f64) as u64;
                let Some(aim) = self.cells[index].aims.pop_front() else { return false };
                let is_chain = self.cells[index].cell.plainest.family == CHAINS;
                // A cell has many long axes, and a chain is computed many times over.
                let parts = if is_chain || matches!(aim, Aim::Long(_) | Aim::LongSum | Aim::Global)
                {
                    8
                } else {
                    1
                };
                let allowance = (share.min(most) / parts).max(LEAST_ALLOWANCE);
                let goes_on = self.begin_case(index, true);
                if let Some(typical) = self.cells[index].typical.clone().filter(|_| goes_on) {
                    self.aim(index, typical, aim, allowance);
                }
                goes_on
            });
        }
    }

    /// The cell's typical case, which is found and run when it is first needed.
    pub(super) fn typical(&mut self, index: usize) -> Option<Recipe> {
        if self.cells[index].typical.is_none() {
            let near = self.cells[index].accepted.clone()?;
            self.cells[index].typical = self.aim(index, near, Aim::Typical, LEAST_ALLOWANCE);
        }
        self.cells[index].typical.clone()
    }

    fn aim(&mut self, index: usize, near: Recipe, aim: Aim, allowance: u64) -> Option<Recipe> {
        let recipe = self.find(index, near, aim, allowance)?;
        if self.attempt(index, &recipe) {
            self.cells[index].passed.push((aim, recipe.clone()));
        }
        Some(recipe)
    }
}
