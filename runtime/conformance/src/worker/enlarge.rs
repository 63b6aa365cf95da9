//! Takes an accepted case to the sizes and numbers that real models have, as far as the backend
//! accepts them and the reference can afford them.

use fastrand::Rng;

use super::subject::BackendUnderTest;
use crate::generate::{self, CHAINS, Case, Catalogue, Choice, FAINTEST, LARGEST, Role, VARIANT};
use crate::protocol::{Aim, Quest, omit};
use crate::recipe::Recipe;

/// What most layers of real models have, and the plainest case lacks. The scales have no simple
/// ratio, so that results fall anywhere between two steps.
const TYPICAL: [(&str, usize); 12] = [
    ("rank", 4),
    // 3×3, with SAME padding.
    ("kernel", 1),
    ("padding", 1),
    ("bias", 1),
    ("per_channel", 1),
    ("rescaled", 1),
    ("input_scale", 1),
    ("a_scale", 1),
    ("b_scale", 6),
    ("output_scale", 2),
    ("input_zero", 2),
    ("output_zero", 1),
];
/// With scales this many powers of two too small, biases just fill 32 bits.
const FAINT_WEIGHTS: usize = 17;
/// A sum in `Float16` of more terms than this may leave its tolerance through no fault.
const LONGEST_IN_FLOAT16: usize = 1024;
/// A case leaves this share of a memory budget, since scenarios hold it several times over.
const BUDGET_SHARE: u64 = 8;

/// Why a case is not taken.
enum Obstacle {
    Refused(String),
    /// It is too dear, or is no valid case.
    Unaffordable,
}

struct Enlargement<'a> {
    case: Case,
    allowance: u64,
    /// Whether the report should tell where the backend's refusal stopped it.
    tells_limits: bool,
    subject: &'a BackendUnderTest<'a>,
    catalogue: &'a Catalogue,
}

/// The case that is nearest to the aim of `quest`. The backend must accept `case`.
pub(super) fn towards(
    &Quest { aim, allowance, seed, .. }: &Quest,
    case: Case,
    subject: &BackendUnderTest<'_>,
    catalogue: &Catalogue,
) -> Recipe {
    let (mut rng, is_chain) = (Rng::with_seed(seed), case.recipe.family == CHAINS);
    let tells_limits = !is_chain && matches!(aim, Aim::Long(_) | Aim::FaintChannels);
    let mut it = Enlargement { case, allowance, tells_limits, subject, catalogue };
    let longest = if catalogue.arithmetic.float16 { LONGEST_IN_FLOAT16 } else { LARGEST };
    let axes = Vec::from_iter(it.case.axes().map(|axis| axis.name.clone()));
    // Not a power of two, so that the last tile is a partial one.
    let start = rng.usize(33..64);
    match aim {
        Aim::First | Aim::Random => {}
        Aim::Stretched => {
            let (axis, most) = (rng.choice(&axes), start << rng.u8(3..8));
            it.grow(|choice| Some(&choice.name) == axis, start, most.min(longest));
        }
        Aim::Typical => it.make_typical(),
        Aim::FaintChannels => {
            it.resize(2, 64);
            it.grow(named("faint"), FAINTEST, FAINTEST);
        }
        Aim::FaintWeights => {
            it.resize(2, 64);
            it.set(named("per_channel"), 0);
            it.grow(named("faint"), FAINT_WEIGHTS, FAINT_WEIGHTS);
        }
        Aim::LongSum => {
            let depth = it.case.axes().find(|axis| is_width(axis)).map(|axis| axis.name.clone());
            it.resize(2, 3);
            it.set(named("one_sided"), 1);
            // The least zero point, as after a ReLU.
            it.set(named("input_zero"), 4);
            it.grow(|choice| Some(&choice.name) == depth.as_ref(), start, longest);
        }
        Aim::Global => {
            it.resize(2, 3);
            it.set(named("global"), 1);
            it.grow(is_outer, 8, longest.isqrt());
        }
        Aim::Long(index) => {
            it.resize(2, 3);
            it.grow(|choice| Some(&choice.name) == axes.get(index), start, longest);
        }
        Aim::Picture => {
            it.resize(2, rng.usize(3..=8));
            if is_chain {
                it.adopt(&generate::lengthened(&it.case.recipe, 4)).ok();
            }
            it.grow(is_outer, start, longest);
        }
        Aim::Matrix => {
            it.resize(2, 3);
            it.set(named("kernel"), 0);
            it.grow(is_width, start, longest);
        }
        Aim::LongSkip => {
            it.resize(4, 8);
            it.adopt(&generate::with_long_skip(&it.case.recipe)).ok();
        }
    }
    it.set(named("data"), rng.usize(..10_000));
    it.case.recipe
}

fn is_outer(choice: &Choice) -> bool {
    choice.role == Role::Size
}

fn is_width(choice: &Choice) -> bool {
    matches!(choice.role, Role::Width(_))
}

/// Selects a choice, in each layer that has it.
fn named(name: &str) -> impl Fn(&Choice) -> bool {
    move |choice| choice.name.rsplit('.').next() == Some(name)
}

impl Enlargement<'_> {
    fn adopt(&mut self, recipe: &Recipe) -> Result<(), Obstacle> {
        if *recipe == self.case.recipe {
            return Ok(());
        }
        let case = self.catalogue.case(recipe).or(Err(Obstacle::Unaffordable))?;
        let room = self.subject.capabilities.memory_budget.unwrap_or(u64::MAX) / BUDGET_SHARE;
        if case.cost() > self.allowance.max(self.case.cost())
            || case.bytes() as u64 > room.max(self.case.bytes() as u64)
        {
            return Err(Obstacle::Unaffordable);
        }
        self.subject.is_asked_about(&case).map_err(Obstacle::Refused)?;
        self.case = case;
        Ok(())
    }

    /// Gives all the `selected` choices one value, which for a width is in elements.
    fn try_set(
        &mut self,
        selected: impl Fn(&Choice) -> bool,
        value: usize,
    ) -> Result<(), Obstacle> {
        let mut recipe = self.case.recipe.clone();
        for choice in self.case.choices.iter().filter(|choice| selected(choice)) {
            let unit = if let Role::Width(unit) = choice.role { unit } else { 1 };
            recipe = recipe.with_choice(&choice.name, value.div_ceil(unit));
        }
        self.adopt(&recipe)
    }

    /// The same, but one by one if they cannot all change, and not at all where that fails too.
    fn set(&mut self, selected: impl Fn(&Choice) -> bool, value: usize) {
        let choices = self.case.choices.iter().filter(|choice| selected(choice));
        let names = Vec::from_iter(choices.map(|choice| choice.name.clone()));
        if self.try_set(selected, value).is_err() && names.len() > 1 {
            for name in names {
                self.try_set(|choice| choice.name == name, value).ok();
            }
        }
    }

    fn resize(&mut self, outer: usize, width: usize) {
        self.set(is_outer, outer);
        self.set(is_width, width);
    }

    /// Doubles the `selected` choices from `start` up to `most`. Where the backend refuses, it
    /// finds the very limit, since a buffer that is one short shows only there.
    fn grow(&mut self, selected: impl Fn(&Choice) -> bool, start: usize, most: usize) {
        let Some(first) = self.case.choices.iter().find(|choice| selected(choice)).cloned() else {
            return;
        };
        let (mut good, mut bad, mut next) = (0, None, start);
        while good < next {
            match self.try_set(&selected, next) {
                Ok(()) => good = next,
                Err(obstacle) => bad = Some((next, obstacle)),
            }
            next = match bad {
                None => (2 * good).min(most),
                Some((bad, Obstacle::Unaffordable)) if 2 * bad <= 3 * good => good,
                Some((bad, _)) => good.midpoint(bad),
            };
        }
        if let (Some((_, Obstacle::Refused(why))), true) = (bad, self.tells_limits) {
            match first.role {
                Role::Other => omit(format!("scales more than 2^{good} times too small"), why),
                _ => omit(format!("`{}` above {good}", first.name), why),
            }
        }
    }

    fn make_typical(&mut self) {
        // Twice, since a choice may be needed only for as long as a later one is there.
        for _ in 0..2 {
            self.set(|choice| choice.name != VARIANT && !choice.is_plainest, 0);
        }
        for (name, value) in TYPICAL {
            self.set(named(name), value);
        }
        if self.case.recipe.family == "Pool2d" {
            // 5×5 and no padding: the more cells, the less of a mean's rounding is left open.
            self.set(named("padding"), 0);
            self.set(named("kernel"), 3);
        }
        self.set(is_width, 16);
        self.grow(is_outer, 2, 16);
    }
}
