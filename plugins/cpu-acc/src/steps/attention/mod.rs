//! Attention in the manner of FlashAttention, a block of keys at a time. The scores never leave the
//! cache, and no matrix of all scores exists. Keys and values are read as they lie, and only those
//! that some query sees, so the capacity of a cache costs nothing.
//!
//! The softmax is online: each query keeps its greatest score so far, the total of its weights and
//! the weighted sum of values. The sum is divided by the total at the end.
//!
//! A hidden value among seen ones gets a weight of zero, so NaN or infinity in it makes a row NaN.
//! Such a row is computed again without its hidden keys.

mod decoding;
mod exact;
mod mask;
mod operands;
mod prompt;

use tenon_plugin::Result;
use tenon_plugin::graph::{TensorInfo, layers};

use self::decoding::Decoding;
use self::operands::Problem;
use self::prompt::Prompt;
use super::Step;
use crate::machine::Machine;

/// The keys whose scores exist at once. A block's keys or values fit in the L1 cache.
const KEY_BLOCK: usize = 64;

pub fn attention(
    machine: &Machine,
    inputs: &[&TensorInfo],
    op: &layers::Attention,
) -> Result<Box<dyn Step>> {
    let problem = Problem::new(inputs, op)?;
    // A prompt's kernels give each of a head's queries a lane, so a few queries would waste most.
    Ok(if 2 * problem.length <= machine.lanes {
        Box::new(Decoding::new(machine, problem))
    } else {
        Box::new(Prompt::new(machine, problem))
    })
}
