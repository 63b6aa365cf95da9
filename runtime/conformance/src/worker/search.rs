//! Finds cases that a backend accepts, however few those are.

use fastrand::Rng;

use super::subject::BackendUnderTest;
use super::{CaseResult, enlarge};
use crate::generate::{Case, Catalogue};
use crate::protocol::{Aim, Outcome, Quest};
use crate::recipe::Recipe;

/// How many random cases a backend must refuse before a cell counts as unsupported.
const TRIES: usize = 12;
const TRIES_IN_A_COMMON_TYPE: usize = 48;
/// Two cheap cases may have a dear one between them.
const MOST_COST: u64 = 1 << 24;

/// What backends often insist on, and the plainest case lacks. Chance seldom brings several.
const DEMANDS: [(&str, usize); 9] = [
    ("bias", 1),
    // Channels in blocks of 32, and so of any smaller power of two.
    ("multiple", 4),
    // 3×3, with SAME padding.
    ("kernel", 1),
    ("padding", 1),
    ("per_channel", 1),
    ("rank", 4),
    ("constant", 1),
    ("constant_b", 1),
    ("constant_indices", 1),
];

pub(super) fn find(
    subject: &BackendUnderTest<'_>,
    catalogue: &Catalogue,
    quest: &Quest,
) -> CaseResult<Recipe> {
    let start = match quest.aim {
        Aim::First | Aim::Random => return varied(subject, catalogue, quest),
        Aim::Stretched => varied(subject, catalogue, quest)?,
        _ => quest.near.clone(),
    };
    let case = catalogue.case(&start).map_err(Outcome::Skipped)?;
    Ok(enlarge::towards(quest, case, subject, catalogue))
}

/// A case in the cell of `near`, as varied as the backend lets it be.
fn varied(
    subject: &BackendUnderTest<'_>,
    catalogue: &Catalogue,
    Quest { near, aim, seed, .. }: &Quest,
) -> CaseResult<Recipe> {
    let (mut rng, is_accepted) = (Rng::with_seed(*seed), *aim != Aim::First);
    let ask = |case: Case| subject.is_asked_about(&case).map(|()| case.recipe);
    let mut random = |variety| catalogue.random_case(near, rng.u64(..), variety).ok();
    let wanted = (0..TRIES).find_map(|_| random(1.0));
    let choices = wanted.as_ref().map(|case| case.recipe.choices.clone()).unwrap_or_default();
    let mut refusal = match wanted.map(ask) {
        Some(Ok(recipe)) => return Ok(recipe),
        Some(Err(reason)) => reason,
        None => "no case fits".into(),
    };

    // Any accepted case is a start: one that meets some usual demands, or a nearly plain one.
    let mut start = is_accepted.then(|| near.clone());
    if start.is_none() {
        let most = if near.elements.is_common() { DEMANDS.len() } else { 1 };
        let tries = if near.elements.is_common() { TRIES_IN_A_COMMON_TYPE } else { TRIES };
        let usual = usual_cases(catalogue, near, most as u32);
        let others = (0..tries).filter_map(|attempt| random([0.15, 0.3, 0.5, 0.8][attempt % 4]));
        for (attempt, case) in usual.chain(others).enumerate() {
            match ask(case) {
                Ok(recipe) => {
                    start = Some(recipe);
                    break;
                }
                Err(reason) if attempt == 0 => refusal = reason,
                Err(_) => {}
            }
        }
    }
    let mut recipe = start.ok_or(Outcome::Skipped(refusal))?;

    // From there it moves towards the wanted case, by each step that the backend goes along with.
    let is_unwanted = |(name, _): &&(String, usize)| choices.iter().all(|(other, _)| other != name);
    let dropped =
        Vec::from_iter(recipe.choices.iter().filter(is_unwanted).map(|c| (c.0.clone(), 0)));
    for (name, value) in dropped.iter().chain(&choices) {
        if recipe.choice(name) != Some(*value)
            && let Ok(case) = catalogue.case(&recipe.with_choice(name, *value))
            && case.cost() <= MOST_COST
            && let Ok(moved) = ask(case)
        {
            recipe = moved;
        }
    }
    Ok(recipe)
}

/// The plainest case, and then those that meet up to `most` demands, the fewest first.
fn usual_cases(catalogue: &Catalogue, plainest: &Recipe, most: u32) -> impl Iterator<Item = Case> {
    let meet = |recipe: Recipe, &(name, value): &(&str, usize)| {
        // A chain's plainest case has two layers, each with choices of its own.
        let names = ["", "1.", "2."].map(|scope| format!("{scope}{name}"));
        names.iter().fold(recipe, |recipe, name| recipe.with_choice(name, value))
    };
    let applies = |demand: &&(&str, usize)| {
        catalogue.case(&meet(plainest.clone(), demand)).is_ok_and(|case| case.recipe != *plainest)
    };
    let demands = Vec::from_iter(DEMANDS.iter().filter(applies));
    let mut sets =
        Vec::from_iter((0..1u32 << demands.len()).filter(|set| set.count_ones() <= most));
    sets.sort_by_key(|set| set.count_ones());
    sets.into_iter().filter_map(move |set| {
        let met = demands.iter().enumerate().filter(|(index, _)| set >> index & 1 == 1);
        catalogue.case(&met.fold(plainest.clone(), |recipe, (_, it)| meet(recipe, it))).ok()
    })
}
