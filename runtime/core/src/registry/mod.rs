//! A runtime's backends: how each is started, and restarted when it is lost.
//!
//! A backend is *dormant* if it is registered but not yet started. Backends that are used only when
//! named stay dormant until then, since starting a driver may be slow.

mod recovery;
mod register;
mod registration;
mod setup;

pub use recovery::Recovery;
pub(crate) use register::register_all;
pub(crate) use registration::Registration;
pub(crate) use setup::{Isolated, Setup};
