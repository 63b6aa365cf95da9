//! What a check and its child process say to each other, as lines of JSON.

use std::io::Write;
use std::path::PathBuf;

use serde::{Deserialize, Serialize};

use crate::recipe::Recipe;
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
    /// Find a case that the backend accepts, in the cell of `near`.
    Find {
        near: Recipe,
        is_accepted: bool,
        seed: u64,
    },
    Run(Recipe),
    Stop,
}

#[derive(Debug, Serialize, Deserialize)]
pub(crate) enum Reply {
    /// The backend is about to be asked about this case. An answer is still to come.
    Asking(Recipe),
    /// An answer is still to come.
    Entering(Stage),
    Started(Backend),
    Unusable(String),
    Found(Recipe),
    Ended(Outcome),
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
}

impl Reply {
    pub fn send(&self) {
        let json = serde_json::to_string(self).expect("a reply is plain data");
        // Nobody is left to tell if this fails, and the end of the input then ends the process.
        let _ = std::io::stdout().write_all(format!("{MARK}{json}\n").as_bytes());
    }
}

/// Announces a stage in which the backend runs.
pub(crate) fn enter(doing: &str) {
    Reply::Entering(Stage { doing: doing.into(), ..Stage::default() }).send();
}

/// Announces a stage in which the backend may start or compile.
pub(crate) fn enter_slow(doing: &str) {
    Reply::Entering(Stage { doing: doing.into(), is_slow: true, is_fenced: false }).send();
}
