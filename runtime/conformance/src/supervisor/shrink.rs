//! Makes a failing case as small as it can be.

use crate::generate::VARIANT;
use crate::recipe::Recipe;

/// The smallest recipe found that still fails. `fails` runs a recipe, and returns it in normalized
/// form if it fails. It returns `None` if the recipe passes, or if there is no time left.
pub(super) fn shrink(mut best: Recipe, mut fails: impl FnMut(&Recipe) -> Option<Recipe>) -> Recipe {
    let weight = |recipe: &Recipe| recipe.choices.iter().map(|(_, value)| 1 + value).sum::<usize>();
    let mut adopt = |best: &mut Recipe, candidate: Recipe| {
        let smaller = fails(&candidate).filter(|made| weight(made) < weight(best));
        smaller.map(|made| *best = made).is_some()
    };
    loop {
        let (before, mut names) =
            (weight(&best), Vec::from_iter(best.choices.iter().map(|c| c.0.clone())));
        names.retain(|name| name != VARIANT);
        // Many choices at once first, since each try may cost a crash or a compilation.
        let halves =
            std::iter::successors(Some(names.len().max(1)), |&n| (n > 1).then(|| n.div_ceil(2)));
        for dropped in halves.flat_map(|length| names.chunks(length)) {
            let mut candidate = best.clone();
            candidate.choices.retain(|(name, _)| !dropped.contains(name));
            if candidate != best {
                adopt(&mut best, candidate);
            }
        }
        // The least value that fails, which for a size is the limit that the backend has.
        for name in names.iter().filter(|name| *name != "data") {
            let mut passing = 0;
            while let Some(value) = best.choice(name).filter(|&value| value > passing + 1) {
                let lower = if passing < 2 { passing + 1 } else { passing.midpoint(value) };
                let candidate = best.with_choice(name, lower);
                if !adopt(&mut best, candidate) {
                    passing = lower;
                }
            }
        }
        if weight(&best) == before {
            return best;
        }
    }
}
