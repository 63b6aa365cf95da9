//! Operators that only a plugin knows.

use super::rule::{Inferred, Rule, Work};
use crate::TensorInfo;
use crate::declare::layer;

layer! {
    /// An operator that Tenon has never heard of, with any inputs and outputs. It is never folded.
    Custom = 38 @ 1 {
        /// The operator's name in the model.
        1 @ 1 => operator: String = String::new(),
        /// Its options, as the model stores them.
        2 @ 1 => options: Vec<u8> = Vec::new(),
    }
}

impl Rule for Custom {
    const WORK: Work<Self> = Work::Linear;
    const HAS_WEIGHTS: bool = false;

    fn infer(&self, _: &[&TensorInfo]) -> Inferred {
        Err(format!("only a backend knows the outputs of `{}`; declare them", self.operator))
    }
}
