//! Which cases the scenarios are tried on.

use super::aims::MOST_ALLOWANCE;
use super::{Campaign, LIFECYCLE};
use crate::generate::{CHAINS, Case, is_view};
use crate::protocol::Aim;
use crate::recipe::{Recipe, Scenario};

/// On how many layers a scenario is tried.
fn cases_of(scenario: Scenario) -> f64 {
    match scenario {
        Scenario::Fences => 2.0,
        Scenario::Budget => 3.0,
        Scenario::Leaks => 4.0,
        _ => 6.0,
    }
}

/// How far a scenario is.
pub(super) struct ScenarioState {
    scenario: Scenario,
    group: usize,
    /// How many cases it gets, and how many it has had.
    cases: usize,
    turn: usize,
}

fn takes_many_loads(scenario: Scenario) -> bool {
    matches!(scenario, Scenario::Reload | Scenario::Leaks | Scenario::Budget)
}

/// The item at this `turn`, of `turns` that are evenly spread over `items`.
fn spread<T: Copy>(items: &[T], turn: usize, turns: usize) -> Option<T> {
    let turns = turns.min(items.len());
    (turn < turns).then(|| items[turn * (items.len() - 1) / (turns - 1).max(1)])
}

impl Campaign<'_> {
    pub(super) fn add_scenarios(&mut self) -> Vec<ScenarioState> {
        let mut states = Vec::new();
        for scenario in Scenario::LIFECYCLE {
            let group = self.score.add_group(LIFECYCLE, String::new(), scenario.name());
            if let Some((_, why)) = self.runner.exemptions.iter().find(|it| it.0 == scenario) {
                self.score.groups[group].refusal = Some(why.clone());
                continue;
            }
            let cases = ((cases_of(scenario) * self.check.effort) as usize).max(1);
            self.plan(group, cases);
            states.push(ScenarioState { scenario, group, cases, turn: 0 });
        }
        states
    }

    pub(super) fn begin_scenarios(&mut self, states: &mut [ScenarioState]) {
        states.iter_mut().filter(|it| !takes_many_loads(it.scenario)).for_each(|it| self.step(it));
    }

    /// These come later, since with a slow compiler they would leave no time for the large cases.
    pub(super) fn begin_long_scenarios(&mut self, states: &mut [ScenarioState]) {
        states.iter_mut().filter(|it| takes_many_loads(it.scenario)).for_each(|it| self.step(it));
    }

    pub(super) fn finish_scenarios(&mut self, states: &mut [ScenarioState]) {
        while states.iter().any(|it| self.score.groups[it.group].not_reached > 0) {
            if !self.may_go_on(true) {
                return;
            }
            states.iter_mut().for_each(|state| self.step(state));
        }
    }

    fn step(&mut self, state: &mut ScenarioState) {
        if !self.begin_case(state.group, state.turn > 0) {
            return;
        }
        match self.case_for(state) {
            Some(recipe) => _ = self.attempt(state.group, &recipe.in_scenario(state.scenario)),
            None if self.runner.is_out_of_time() => self.score.groups[state.group].not_reached += 1,
            // There may be no case with weights, and yet a chain.
            None if state.turn > 0 => {}
            None => {
                let group = &mut self.score.groups[state.group];
                let needed = if state.scenario == Scenario::Fences { "chain" } else { "case" };
                group.not_reached = 0;
                group.refusal = Some(format!("no {needed} has passed that it could use"));
            }
        }
        state.turn += 1;
    }

    fn case_for(&mut self, state: &ScenarioState) -> Option<Recipe> {
        let &ScenarioState { scenario, turn, cases, .. } = state;
        let first = |campaign: &Self, index: usize| campaign.cells[index].passed[0].1.clone();
        let mut cells =
            Vec::from_iter((0..self.cells.len()).filter(|&it| !self.cells[it].passed.is_empty()));
        let plainest = |index: usize| &self.cells[index].cell.plainest;
        if cells.iter().any(|&index| plainest(index).elements.is_common()) {
            cells.retain(|&index| plainest(index).elements.is_common());
        }
        if scenario == Scenario::Fences {
            cells.retain(|&index| plainest(index).family == CHAINS);
            // The first have the layers that take longest.
            let index = *cells.get(turn)?;
            let typical = self.typical(index)?;
            return self.find(index, typical, Aim::Picture, MOST_ALLOWANCE);
        }
        if scenario == Scenario::Deferred {
            let case = |index| self.runner.catalogue.case(&first(self, index));
            cells.retain(|&it| case(it).is_ok_and(|it| it.graph.constants().next().is_some()));
        }
        cells.dedup_by_key(|&mut index| &plainest(index).family);
        match scenario {
            Scenario::Leaks | Scenario::Budget => self.heavy_case(turn),
            Scenario::Concurrent | Scenario::Imports | Scenario::Exports | Scenario::SubTensors => {
                let index = spread(&cells, turn, cases)?;
                let typical = self.typical(index);
                let has_passed = self.cells[index].passed.iter().any(|it| it.0 == Aim::Typical);
                Some(typical.filter(|_| has_passed).unwrap_or_else(|| first(self, index)))
            }
            _ => Some(first(self, spread(&cells, turn, cases)?)),
        }
    }

    /// A case that takes much memory of one kind for little work: in handles, in weights, or between
    /// its layers. Last comes a small one, of which many turns can be taken.
    fn heavy_case(&mut self, turn: usize) -> Option<Recipe> {
        let weights = |case: &Case| {
            let constants = case.graph.operands().iter().filter(|it| it.constant.is_some());
            constants.map(|operand| operand.info.byte_size()).sum::<usize>()
        };
        let merit = |case: &Case| {
            let bytes = match turn {
                0 => case.port_bytes(),
                1 => weights(case),
                2 if case.graph.layers().iter().all(is_view) => 0,
                2 => case.bytes() - case.port_bytes() - weights(case),
                _ => return -(case.cost() as f64),
            };
            (bytes as f64).powi(2) / case.cost() as f64
        };
        let is_wanted = |aim: Aim| match turn {
            ..3 => matches!(aim, Aim::First | Aim::Typical | Aim::Picture | Aim::Matrix),
            _ => aim == Aim::Typical,
        };
        let cells = self.cells.iter().enumerate();
        let passed = cells.flat_map(|(index, cell)| cell.passed.iter().map(move |it| (index, it)));
        let merits = passed.filter(|(_, it)| is_wanted(it.0)).filter_map(|(index, (_, recipe))| {
            Some((merit(&self.runner.catalogue.case(recipe).ok()?), index, recipe.clone()))
        });
        let (_, index, recipe) =
            merits.filter(|it| it.0 != 0.0).max_by(|a, b| a.0.total_cmp(&b.0))?;
        // A chain that the reference must judge is too small for this.
        if turn == 2 {
            self.find(index, recipe, Aim::Picture, MOST_ALLOWANCE)
        } else {
            Some(recipe)
        }
    }
}
