//! What a backend declares of its arithmetic.

use std::fmt;

use serde::{Deserialize, Serialize};
use tenon::graph::layers::Attention;
use tenon::plugin::Capabilities;

use crate::{Error, Result};

const FLOAT_ARITHMETIC: &str = "float_arithmetic";
const ROUNDING_STEPS: &str = "rounding_steps";
const NAN: &str = "nan";
const HIDDEN_KEYS: &str = Attention::IGNORES_HIDDEN_KEYS.0;
const IGNORED: &str = Attention::IGNORES_HIDDEN_KEYS.1;

/// How far a backend says that its arithmetic is from the reference's. By default it is not.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Arithmetic {
    /// It computes wider floats with the precision and range of `Float16`.
    pub float16: bool,
    /// It does not round to nearest, and its quantized results may be this many steps off.
    pub rounding_steps: Option<u8>,
    /// NaN in the keys and values that attention hides never reaches its results.
    pub ignores_hidden_keys: bool,
    /// A result that is NaN, or is computed from one, may be anything.
    pub nan_unspecified: bool,
}

impl Arithmetic {
    /// Reads the properties `float_arithmetic`, `rounding_steps`, `nan` and `hidden_keys`.
    pub fn declared(capabilities: &Capabilities) -> Result<Self> {
        let mut arithmetic = Self::default();
        for (name, value) in &capabilities.properties {
            let beyond = |name, allowed| Error::Declaration { name, value: value.clone(), allowed };
            match (name.as_str(), value.as_str()) {
                (FLOAT_ARITHMETIC, "float32") => arithmetic.float16 = false,
                (FLOAT_ARITHMETIC, "float16") => arithmetic.float16 = true,
                (FLOAT_ARITHMETIC, _) => {
                    return Err(beyond(FLOAT_ARITHMETIC, "float32 or float16"));
                }
                (ROUNDING_STEPS, "1") => arithmetic.rounding_steps = Some(1),
                (ROUNDING_STEPS, "2") => arithmetic.rounding_steps = Some(2),
                (ROUNDING_STEPS, _) => return Err(beyond(ROUNDING_STEPS, "1 or 2")),
                (NAN, "propagated") => arithmetic.nan_unspecified = false,
                (NAN, "unspecified") => arithmetic.nan_unspecified = true,
                (NAN, _) => return Err(beyond(NAN, "propagated or unspecified")),
                (HIDDEN_KEYS, IGNORED) => arithmetic.ignores_hidden_keys = true,
                (HIDDEN_KEYS, _) => return Err(beyond(HIDDEN_KEYS, IGNORED)),
                _ => {}
            }
        }
        Ok(arithmetic)
    }
}

impl fmt::Display for Arithmetic {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(if self.float16 { "float16 (declared)" } else { "floats at full precision" })?;
        if self.nan_unspecified {
            f.write_str("; NaN unspecified (declared)")?;
        }
        match self.rounding_steps {
            None => write!(f, "; quantized results rounded to nearest"),
            Some(1) => write!(f, "; quantized results within 1 step (declared)"),
            Some(steps) => write!(f, "; quantized results within {steps} steps (declared)"),
        }
    }
}
