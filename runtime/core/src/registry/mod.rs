//! A runtime's backends: how each is started, and what happens when one is lost.

mod fill;
mod instance;
mod recovery;
mod seat;
mod setup;

pub(crate) use fill::fill;
pub(crate) use instance::Instance;
pub use recovery::Recovery;
pub(crate) use seat::Seat;
pub(crate) use setup::{Isolated, Setup, Source};

use crate::Error;

/// Why a backend did not start.
#[derive(Debug, thiserror::Error)]
pub(crate) enum Failure {
    /// It is passed over, for this reason.
    #[error("{0}")]
    Unusable(String),
    /// It crashed or hung in its helper.
    #[error("{0}")]
    Died(String),
    /// The fault is the caller's or the system's, not the plugin's.
    #[error(transparent)]
    Fatal(#[from] Error),
}
