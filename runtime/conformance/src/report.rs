//! What a check found.

use std::fmt;

use serde::{Deserialize, Serialize};

use crate::Arithmetic;

/// What a check found.
#[derive(Debug, Clone, Serialize)]
#[non_exhaustive]
pub struct Report {
    /// The backend that was checked.
    pub backend: Backend,
    /// What the cases were drawn from.
    pub seed: u64,
    /// Every group of cases, also those that the backend refuses.
    pub groups: Vec<Group>,
    /// In the order in which they were found.
    pub failures: Vec<Failure>,
    /// What was left untried, beside the groups that the backend refuses.
    pub not_tried: Vec<Omission>,
    /// Why fewer cases were run than planned, if they were.
    pub cut_short: Option<String>,
    /// How long it all took.
    pub seconds: f64,
}

impl Report {
    /// How many cases passed.
    pub fn passed_cases(&self) -> usize {
        self.groups.iter().map(|group| group.passed).sum()
    }

    /// How many cases failed, with those that only repeat a reported failure.
    pub fn failed_cases(&self) -> usize {
        self.groups.iter().map(|group| group.failed).sum()
    }

    /// Whether every case of the chosen groups was run: none was skipped, and time did not run out.
    pub fn is_complete(&self) -> bool {
        self.cut_short.is_none() && self.groups.iter().all(|it| it.skipped + it.not_reached == 0)
    }

    /// Whether nothing failed. A backend that accepts nothing does not pass.
    pub fn passed(&self) -> bool {
        self.failures.is_empty() && self.passed_cases() > 0
    }
}

/// What a backend says of itself.
#[derive(Debug, Clone, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Backend {
    /// What users call it.
    pub id: String,
    /// Its own version.
    pub version: String,
    /// Its facts for users, as names and values.
    pub properties: Vec<(String, String)>,
    /// What those declare of its arithmetic.
    pub arithmetic: Arithmetic,
}

/// The cases of one variant of one layer in one data type, or of one scenario.
#[derive(Debug, Clone, Serialize)]
#[non_exhaustive]
pub struct Group {
    /// A layer's kind, `chains`, `known` or `lifecycle`.
    pub family: String,
    /// Such as `float32`, or `qint8` if it is quantized. Empty for a scenario.
    #[serde(rename = "type")]
    pub data_type: String,
    /// Such as a layer's function. It may be empty.
    pub variant: String,
    /// How many cases passed.
    pub passed: usize,
    /// How many failed. Those that fail alike are reported as one [`Failure`].
    pub failed: usize,
    /// How many the caller asked to skip.
    pub skipped: usize,
    /// How many were planned, and had not run when the group or the check ended.
    pub not_reached: usize,
    /// Why none was run, if the backend took none.
    pub refusal: Option<String>,
    /// How long they took.
    pub seconds: f64,
}

impl Group {
    /// Such as `Pool2d float32 Average`.
    pub fn name(&self) -> String {
        let parts = [&*self.family, &self.data_type, &self.variant];
        Vec::from_iter(parts.into_iter().filter(|part| !part.is_empty())).join(" ")
    }
}

/// Something that the check did not try.
#[derive(Debug, Clone, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Omission {
    /// The index in [`Report::groups`] of the group that it belongs to, if any.
    pub group: Option<usize>,
    /// What it is.
    pub what: String,
    /// Why not.
    pub why: String,
}

/// A case that failed.
#[derive(Debug, Clone, Serialize)]
#[non_exhaustive]
pub struct Failure {
    /// Its index in [`Report::groups`].
    pub group: usize,
    /// The kind of fault.
    pub fault: Fault,
    /// What was seen.
    pub message: String,
    /// The smallest case found that fails so, as [`Check::replay`](crate::Check::replay) takes it.
    pub case: Option<String>,
    /// That case's layers and tensors, by line.
    pub layers: Vec<String>,
    /// Whether it failed again when it was run alone in a new process, if that was tried.
    pub reproduced: Option<bool>,
}

/// The ways in which a backend fails.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
#[non_exhaustive]
pub enum Fault {
    /// A result is out of tolerance.
    WrongResult,
    /// A quantized result is one step off, and not the nearest.
    Rounding,
    /// Quantized results are each within their tolerance, but err to one side.
    BiasedRounding,
    /// Layers that are right one by one are wrong together.
    Fusion,
    /// A result depends on an earlier run, or on what was left in memory.
    StaleState,
    /// Runs that are right one at a time are wrong at once.
    Race,
    /// A submission does not wait for those that write its inputs.
    Fence,
    /// A tensor in imported memory is not read or written where it lies.
    Import,
    /// Exported memory does not hold the tensor.
    Export,
    /// A sub-tensor is not the part of its parent that it should be.
    SubTensor,
    /// It goes wrong when its memory is nearly full.
    MemoryBudget,
    /// It touches memory outside its buffers.
    OutOfBounds,
    /// It writes to an input or a constant.
    ChangedInput,
    /// It claims a layer, and then cannot make a workload of it.
    Compile,
    /// A run of valid inputs gives an error.
    FailedRun,
    /// A run that must fail, such as with an index out of range, does not.
    MissedError,
    /// It leaves the caller's thread in another floating-point mode.
    FloatMode,
    /// It keeps more memory, threads or descriptors with each load or run.
    Leak,
    /// It goes wrong in an order of calls that the ABI allows.
    Lifecycle,
    /// It refuses one of its vendor's cases.
    Refusal,
    /// The process dies.
    Crash,
    /// A call does not return in time.
    Hang,
}

impl fmt::Display for Fault {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(f)
    }
}
