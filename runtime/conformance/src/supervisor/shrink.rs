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
        for name in &names {
            while let Some(value @ 2..) = best.choice(name) {
                let mut lower = vec![1, 2, value / 2, value * 3 / 4, value - 1];
                lower.retain(|&other| other < value);
                lower.sort_unstable();
                lower.dedup();
                let candidates =
                    Vec::from_iter(lower.into_iter().map(|n| best.with_choice(name, n)));
                if !candidates.into_iter().any(|candidate| adopt(&mut best, candidate)) {
                    break;
                }
            }
        }
        if weight(&best) == before {
            return best;
        }
    }
}
