//! What keeps a check from being made. A backend's faults are no errors: they are in the report.

use std::path::PathBuf;

/// The result of setting up or carrying out a check.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// Why a check cannot be made.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// The backend declares arithmetic that is unknown, or beyond the cap.
    #[error("it declares `{name}` as `{value}`, but may only declare {allowed}")]
    Declaration {
        /// The property.
        name: &'static str,
        /// Its value.
        value: String,
        /// The values that it may have.
        allowed: &'static str,
    },
    /// The plugin cannot be loaded or started.
    #[error("{0}")]
    Plugin(String),
    /// A file of a vendor's cases cannot be used.
    #[error("{}: {reason}", path.display())]
    Cases {
        /// The file.
        path: PathBuf,
        /// Why not.
        reason: String,
    },
    /// The cases that were asked for do not exist.
    #[error("{0}")]
    Selection(String),
    /// The budget is spent before there is anything to report.
    #[error("the budget was spent before a case could be run; raise it")]
    Budget,
    /// The child process cannot be started.
    #[error("cannot start the process that runs the cases: {0}")]
    Process(std::io::Error),
}
