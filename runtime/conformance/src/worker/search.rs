//! Finds cases that a backend accepts, however few those are.

use fastrand::Rng;

use super::Tried;
use super::subject::Subject;
use crate::generate::{Case, Catalogue};
use crate::protocol::{Outcome, Reply};
use crate::recipe::Recipe;

/// How many cases a backend must refuse before a cell counts as unsupported.
const TRIES: usize = 16;
const TRIES_IN_A_COMMON_TYPE: usize = 96;

/// A case in the cell of `near`, as varied as the backend lets it be.
pub(super) fn find(
    subject: &Subject<'_>,
    catalogue: &Catalogue,
    near: &Recipe,
    is_accepted: bool,
    seed: u64,
) -> Tried<Recipe> {
    let mut rng = Rng::with_seed(seed);
    let ask = |case: Case| {
        if subject.unless_dead(Ok(())).is_ok() {
            Reply::Asking(case.recipe.clone()).send();
        }
        subject.accepts(&case.graph).map(|()| case.recipe)
    };
    let mut random = |variety| catalogue.random_case(near, rng.u64(..), variety).ok();
    let wanted = (0..TRIES).find_map(|_| random(1.0));
    let choices = wanted.as_ref().map(|case| case.recipe.choices.clone()).unwrap_or_default();
    let mut refusal = match wanted.map(ask) {
        Some(Ok(recipe)) => return Ok(recipe),
        Some(Err(reason)) => reason,
        None => "no case fits".into(),
    };

    // Any accepted case is a start: the plainest, or one that is more or less so.
    let mut start = is_accepted.then(|| near.clone());
    let tries = if near.elements.is_common() { TRIES_IN_A_COMMON_TYPE } else { TRIES };
    for attempt in 0..tries {
        if start.is_some() {
            break;
        }
        let variety = if attempt == 0 { 0.0 } else { [0.15, 0.3, 0.5, 0.8][attempt % 4] };
        match random(variety).map(ask) {
            Some(Ok(recipe)) => start = Some(recipe),
            Some(Err(reason)) if attempt == 0 => refusal = reason,
            _ => {}
        }
    }
    let mut recipe = start.ok_or(Outcome::Skipped(refusal))?;

    // From there it moves towards the wanted case, by each step that the backend goes along with.
    let is_unwanted = |(name, _): &&(String, usize)| choices.iter().all(|(other, _)| other != name);
    let dropped =
        Vec::from_iter(recipe.choices.iter().filter(is_unwanted).map(|c| (c.0.clone(), 0)));
    for (name, value) in dropped.iter().chain(&choices) {
        if recipe.choice(name) != Some(*value)
            && let Ok(moved) = catalogue.case(&recipe.with_choice(name, *value)).and_then(ask)
        {
            recipe = moved;
        }
    }
    Ok(recipe)
}
