//! Holds a backend against `CpuRef`: the suite behind `tenon check`.
//!
//! A [`Check`] never loads the plugin. It starts a child process that calls [`serve`], sends it
//! one case at a time, and starts another when that one crashes or hangs.
//!
//! [`Tolerance`] and [`RoundingBias`] also serve on their own, to compare one layer's result with
//! the reference's.
//!
//! This library is here for the `tenon` command, and promises nothing: any release may change it.

mod arithmetic;
mod bias;
mod error;
mod generate;
pub mod numbers;
mod protocol;
mod recipe;
mod reference;
mod report;
mod supervisor;
mod tolerance;
mod vendor;
mod worker;

pub use arithmetic::Arithmetic;
pub use bias::RoundingBias;
pub use error::{Error, Result};
pub use report::{Backend, Failure, Fault, Group, Omission, Report};
pub use supervisor::{Check, Progress};
pub use tolerance::{Comparison, Mismatch, Tolerance};
pub use worker::serve;
