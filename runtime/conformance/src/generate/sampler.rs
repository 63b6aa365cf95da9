//! The choices that a case is made of.
//!
//! Each choice has a name, and its least value gives the simplest case. A case is replayed by
//! giving its choices, shrunk by lowering them, and adapted to a restrictive backend by changing
//! one choice at a time.

use std::ops::RangeInclusive;

use fastrand::Rng;

use crate::recipe::Choices;

/// Sizes below, at and above the usual widths of vectors and tiles.
const EDGES: [usize; 14] = [7, 8, 9, 12, 15, 16, 17, 23, 24, 25, 31, 32, 33, 48];
const WIDE_EDGES: [usize; 9] = [47, 49, 63, 64, 65, 96, 127, 129, 257];
pub(crate) const LARGEST: usize = 1 << 17;

/// What a choice decides, which says how a case can be made larger.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Role {
    /// The size of an outer axis.
    Size,
    /// The size of an innermost axis, in units of this.
    Width(usize),
    Other,
}

/// A choice that a case has made.
#[derive(Debug, Clone)]
pub(crate) struct Choice {
    pub name: String,
    pub value: usize,
    pub role: Role,
    pub is_plainest: bool,
}

pub(crate) struct Sampler {
    given: Choices,
    /// Where choices that are not given come from, and how likely each is to be drawn at all.
    random: Option<(Rng, f64)>,
    pub made: Vec<Choice>,
    /// Goes before each name, to keep apart the layers of one case.
    pub scope: String,
}

impl Sampler {
    pub fn given(choices: &Choices) -> Self {
        Self { given: choices.clone(), random: None, made: Vec::new(), scope: String::new() }
    }

    pub fn random(fixed: &Choices, seed: u64, variety: f64) -> Self {
        Self { random: Some((Rng::with_seed(seed), variety)), ..Self::given(fixed) }
    }

    /// The choices that make the same case again.
    pub fn telling_choices(&self) -> Choices {
        let telling = self.made.iter().filter(|choice| !choice.is_plainest);
        telling.map(|choice| (choice.name.clone(), choice.value)).collect()
    }

    pub fn is_random(&self) -> bool {
        self.random.is_some()
    }

    /// A number in `range`, which at random is what `sample` gives. A name is only chosen once.
    pub fn number(
        &mut self,
        name: &str,
        range: RangeInclusive<usize>,
        sample: impl FnOnce(&mut Rng) -> usize,
    ) -> usize {
        self.choose(name, Role::Other, range, sample)
    }

    fn choose(
        &mut self,
        name: &str,
        role: Role,
        range: RangeInclusive<usize>,
        sample: impl FnOnce(&mut Rng) -> usize,
    ) -> usize {
        let (name, least) = ([&self.scope, name].concat(), *range.start());
        let fit = |value: usize| value.min(*range.end()).max(least);
        if let Some(made) = self.made.iter().find(|made| made.name == name) {
            return fit(made.value);
        }
        let given = self.given.iter().find(|(known, _)| *known == name).map(|&(_, value)| value);
        let drawn = || {
            let (rng, variety) = self.random.as_mut()?;
            (rng.f64() < *variety).then(|| sample(rng))
        };
        let value = given.or_else(drawn).map_or(least, fit);
        self.made.push(Choice { name, value, role, is_plainest: value == least });
        value
    }

    pub fn int(&mut self, name: &str, range: RangeInclusive<usize>) -> usize {
        let within = *range.start()..=*range.end().max(range.start());
        self.number(name, range, |rng| rng.usize(within))
    }

    pub fn flag(&mut self, name: &str) -> bool {
        self.one_in(2, name)
    }

    pub fn one_in(&mut self, odds: usize, name: &str) -> bool {
        self.number(name, 0..=1, |rng| usize::from(rng.usize(..odds) == 0)) == 1
    }

    pub fn pick<T: Copy>(&mut self, name: &str, options: &[T]) -> T {
        options[self.int(name, 0..=options.len() - 1)]
    }

    /// The first option, except once in `odds` times.
    pub fn seldom<T: Copy>(&mut self, odds: usize, name: &str, options: &[T]) -> T {
        let sample = |rng: &mut Rng| match rng.usize(..odds) {
            0 => rng.usize(1..options.len()),
            _ => 0,
        };
        options[self.number(name, 0..=options.len() - 1, sample)]
    }

    /// The size of an outer axis.
    pub fn size(&mut self, name: &str) -> usize {
        self.choose(name, Role::Size, 1..=LARGEST, |rng| match rng.u8(..20) {
            0..14 => rng.usize(1..=7),
            14..18 => rng.usize(8..=19),
            _ => EDGES[rng.usize(..EDGES.len())],
        })
    }

    /// The size of an innermost axis. Much hardware takes only multiples of some number.
    pub fn width(&mut self, name: &str) -> usize {
        let scope = std::mem::take(&mut self.scope);
        let multiple = self.seldom(4, "multiple", &[1, 4, 8, 16, 32]);
        self.scope = scope;
        let count =
            self.choose(name, Role::Width(multiple), 1..=LARGEST, |rng| match rng.u8(..20) {
                _ if multiple > 1 => rng.usize(1..=5),
                0..9 => rng.usize(1..=6),
                9..17 => EDGES[rng.usize(..EDGES.len())],
                _ => WIDE_EDGES[rng.usize(..WIDE_EDGES.len())],
            });
        multiple * count
    }

    /// A shape of at least this rank, which now and then is empty.
    pub fn shape(&mut self, least_rank: usize) -> Vec<usize> {
        let rank = self.number("rank", least_rank..=6, |rng| match rng.u8(..8) {
            0 => rng.usize(least_rank..=6),
            _ => rng.usize(least_rank.max(1)..=4),
        });
        let size = |axis: usize| match (rank - axis, format!("size{}", rank - 1 - axis)) {
            (1, name) => self.width(&name),
            (2 | 3, name) => self.size(&name),
            (_, name) => self.int(&name, 1..=3),
        };
        let mut shape = Vec::from_iter((0..rank).map(size));
        if rank > 0 && self.one_in(16, "empty") {
            shape[self.axis("empty_axis", rank)] = 0;
        }
        shape
    }

    /// An axis of a shape of this rank. The last is the plainest.
    pub fn axis(&mut self, name: &str, rank: usize) -> usize {
        let last = rank.saturating_sub(1);
        last - self.int(name, 0..=last)
    }

    /// A shape that broadcasts to `shape`.
    pub fn narrowed(&mut self, name: &str, shape: &[usize]) -> Vec<usize> {
        let all = (1 << shape.len()) - 1;
        let ones = self.number(name, 0..=all, |rng| match rng.u8(..6) {
            0..3 => 0,
            3 => [all, all & !1][rng.usize(..2)],
            _ => rng.usize(..=all),
        });
        let from_last = (0..shape.len()).rev();
        shape
            .iter()
            .zip(from_last)
            .map(|(&n, bit)| if ones >> bit & 1 == 1 { 1 } else { n })
            .collect()
    }
}
