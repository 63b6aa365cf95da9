//! What a check and its child process say to each other, as lines of JSON.

use std::io::Write;
use std::path::PathBuf;

use serde::{Deserialize, Serialize};

use crate::recipe::{Recipe, Scenario};
use crate::{Backend, Fault};

/// Begins each reply, since a plugin may print to standard output too.
pub(crate) const MARK: &str = "\u{1}tenon-check ";

#[derive(Debug, Serialize, Deserialize)]
pub(crate) enum Request {
    /// Load the plugin, and these files of a vendor's cases.
    Start {
        plugin: PathBuf,
        cases: Vec<PathBuf>,
    },
    Find(Quest),
    Run(Recipe),
    Stop,
}

/// Asks for a case that the backend accepts, in the cell of `near`.
#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct Quest {
    pub near: Recipe,
    pub aim: Aim,
    /// The most that a case may [cost](crate::generate::Case::cost) once it has been enlarged.
    pub allowance: u64,
    pub seed: u64,
}

/// What kind of case is wanted. Each but `First` starts from a case that the backend accepts, and
/// those after `Typical` start from the typical one.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub(crate) enum Aim {
    /// Any at all.
    First,
    Random,
    /// A random one, with one of its axes made long.
    Stretched,
    /// As most models have it, and with enough results to measure their rounding.
    Typical,
    /// With dead channels, whose scales are tiny and whose biases are huge.
    FaintChannels,
    /// The same, with one scale for all the weights.
    FaintWeights,
    /// With as many terms of one sign as can be, which fill an accumulator.
    LongSum,
    /// A pool over all of a large picture.
    Global,
    /// With the size at this index as large as can be.
    Long(usize),
    /// With all outer axes as large as can be.
    Picture,
    /// With all innermost axes as large as can be.
    Matrix,
    /// A chain in which a tensor lives long.
    LongSkip,
}

#[derive(Debug, Serialize, Deserialize)]
pub(crate) enum Reply {
    /// The backend is about to be asked about this case. An answer is still to come.
    Asking(Recipe),
    /// An answer is still to come.
    Entering(Stage),
    /// Something is left untried, and why. An answer is still to come.
    Omitting(String, String),
    Started(Introduction),
    Unusable(String),
    Found(Recipe),
    Ended(Outcome),
}

#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct Introduction {
    pub backend: Backend,
    /// The scenarios that do not apply to it, and why not.
    pub exemptions: Vec<(Scenario, String)>,
}

/// What the child is doing, so that its death can be explained.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub(crate) struct Stage {
    /// Completes "it crashed while".
    pub doing: String,
    /// Whether the longer time limit applies.
    pub is_slow: bool,
    /// Whether all that is new in this stage is pages that may not be touched.
    pub is_fenced: bool,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub(crate) enum Outcome {
    Passed,
    /// The backend does not take the case, or it does not apply.
    Skipped(String),
    Failed(Fault, String),
    /// The backend says so. It is this fault, unless the case is large or earlier ones are to blame.
    OutOfMemory(Fault, String),
    /// The check's budget was spent before there was an outcome.
    OutOfTime,
}

impl Reply {
    pub fn send(&self) {
        let json = serde_json::to_string(self).expect("a reply is plain data");
        // Nobody is left to tell if this fails, and the end of the input then ends the process.
        let _ = std::io::stdout().write_all(format!("{MARK}{json}\n").as_bytes());
    }
}

/// Notes for the report that `what` is not tried.
pub(crate) fn omit(what: impl Into<String>, why: impl Into<String>) {
    Reply::Omitting(what.into(), why.into()).send();
}

/// Announces a stage in which the backend runs.
pub(crate) fn enter(doing: &str) {
    Reply::Entering(Stage { doing: doing.into(), ..Stage::default() }).send();
}

/// Announces a stage in which the backend may start or compile.
pub(crate) fn enter_slow(doing: &str) {
    Reply::Entering(Stage { doing: doing.into(), is_slow: true, is_fenced: false }).send();
}
