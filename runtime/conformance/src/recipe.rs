//! The name of a case, from which the case is made again.

use std::fmt;
use std::str::FromStr;

use serde::{Deserialize, Serialize};
use tenon::{DataType, TensorInfo};

use crate::generate::VARIANT;

/// A data type, and whether it is quantized.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) struct Elements {
    pub data_type: DataType,
    pub quantized: bool,
}

impl Elements {
    pub const FLOAT32: Self = Self::plain(DataType::Float32);

    pub const fn plain(data_type: DataType) -> Self {
        Self { data_type, quantized: false }
    }

    pub const fn quantized(data_type: DataType) -> Self {
        Self { data_type, quantized: true }
    }

    pub fn of(info: &TensorInfo) -> Self {
        Self { data_type: info.data_type(), quantized: info.quantization().is_some() }
    }

    /// Every plain type, then the quantized ones that model formats have.
    pub fn all() -> impl Iterator<Item = Self> {
        DataType::ALL.iter().copied().map(Self::plain).chain(Self::all_quantized())
    }

    pub fn all_quantized() -> impl Iterator<Item = Self> {
        use DataType::{Int2, Int4, Int8, Int16, Int32, Uint2, Uint4, Uint8, Uint16};
        [Int8, Uint8, Int16, Uint16, Int4, Uint4, Int2, Uint2, Int32]
            .into_iter()
            .map(Self::quantized)
    }

    /// Whether most models are made of these.
    pub fn is_common(self) -> bool {
        self == Self::FLOAT32 || (self.quantized && self.data_type.bits() == 8)
    }
}

impl fmt::Display for Elements {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}{}", if self.quantized { "q" } else { "" }, self.data_type)
    }
}

/// What is done with a case's graph.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub(crate) enum Scenario {
    /// It is loaded and run between guards.
    Guarded,
    Concurrent,
    Order,
    Reload,
    Instances,
    Cancel,
    Compiled,
    Threads,
    Fork,
    Fences,
    Imports,
    Exports,
    SubTensors,
    Deferred,
    Light,
    Leaks,
    Budget,
}

impl Scenario {
    /// Those that try the backend as a whole rather than a layer.
    pub const LIFECYCLE: [Self; 16] = [
        Self::Concurrent,
        Self::Order,
        Self::Reload,
        Self::Instances,
        Self::Cancel,
        Self::Compiled,
        Self::Threads,
        Self::Fork,
        Self::Fences,
        Self::Imports,
        Self::Exports,
        Self::SubTensors,
        Self::Deferred,
        Self::Light,
        Self::Leaks,
        Self::Budget,
    ];

    pub fn name(self) -> String {
        format!("{self:?}").to_lowercase()
    }
}

/// Named choices, in the order in which they are made. Those left out are as plain as can be.
pub(crate) type Choices = Vec<(String, usize)>;

/// Reads as `[SCENARIO/]FAMILY:TYPE[,CHOICE=N]…`.
#[derive(Debug, Clone, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(into = "String", try_from = "String")]
pub(crate) struct Recipe {
    pub scenario: Scenario,
    pub family: String,
    pub elements: Elements,
    pub choices: Choices,
}

impl Recipe {
    pub fn new(family: &str, elements: Elements, choices: Choices) -> Self {
        Self { scenario: Scenario::Guarded, family: family.into(), elements, choices }
    }

    pub fn choice(&self, name: &str) -> Option<usize> {
        self.choices.iter().find(|(known, _)| known == name).map(|&(_, value)| value)
    }

    pub fn with_choice(&self, name: &str, value: usize) -> Self {
        let mut changed = self.clone();
        changed.choices.retain(|(known, _)| known != name);
        changed.choices.push((name.into(), value));
        changed
    }

    /// Whether this is in the group of `other`, and has each of its choices at least as large. It
    /// then probably has whatever makes `other` fail.
    pub fn includes(&self, other: &Self) -> bool {
        (&self.family, self.elements) == (&other.family, other.elements)
            && self.choice(VARIANT) == other.choice(VARIANT)
            && (other.scenario == self.scenario || other.scenario == Scenario::Guarded)
            && other.choices.iter().all(|(name, value)| self.choice(name) >= Some(*value))
    }

    pub fn in_scenario(&self, scenario: Scenario) -> Self {
        Self { scenario, ..self.clone() }
    }
}

impl fmt::Display for Recipe {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.scenario != Scenario::Guarded {
            write!(f, "{}/", self.scenario.name())?;
        }
        write!(f, "{}:{}", self.family, self.elements)?;
        self.choices.iter().try_for_each(|(name, value)| write!(f, ",{name}={value}"))
    }
}

impl FromStr for Recipe {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let wrong = |why: &str| format!("`{text}` is not a case: {why}");
        let (scenario, rest) = text.split_once('/').unwrap_or(("guarded", text));
        let mut scenarios = [Scenario::Guarded].into_iter().chain(Scenario::LIFECYCLE);
        let scenario = scenarios.find(|known| known.name() == scenario);
        let (family, rest) =
            rest.split_once(':').ok_or_else(|| wrong("it should begin like Conv2d:float32"))?;
        let mut words = rest.split(',');
        let name = words.next().unwrap_or_default();
        let elements = Elements::all().find(|known| known.to_string() == name);
        let choice = |word: &str| {
            let (name, value) = word.split_once('=')?;
            Some((name.into(), value.parse().ok()?))
        };
        Ok(Self {
            scenario: scenario.ok_or_else(|| wrong("there is no such scenario"))?,
            family: family.into(),
            elements: elements.ok_or_else(|| wrong("there is no such data type"))?,
            choices: Option::from_iter(words.map(choice))
                .ok_or_else(|| wrong("each choice should read NAME=NUMBER"))?,
        })
    }
}

impl From<Recipe> for String {
    fn from(recipe: Recipe) -> Self {
        recipe.to_string()
    }
}

impl TryFrom<String> for Recipe {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        text.parse()
    }
}
