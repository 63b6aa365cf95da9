//! A runtime's backends: how each is started, and restarted when it is lost.

mod recovery;
mod register;
mod registration;
mod setup;

pub use recovery::Recovery;
pub(crate) use register::register_all;
pub(crate) use registration::Registration;
pub(crate) use setup::{Isolated, Setup};
