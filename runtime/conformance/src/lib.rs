//! Holds a backend against `CpuRef`.

mod arithmetic;
mod error;
mod numbers;
mod tolerance;

pub use arithmetic::Arithmetic;
pub use error::{Error, Result};
pub use tolerance::{Comparison, Mismatch, Tolerance};
