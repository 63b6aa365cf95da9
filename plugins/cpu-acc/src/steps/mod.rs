//! What a plan is made of: layers, or fused groups of them, blocked for caches and threads.

pub mod arg_reduce;
pub mod attention;
pub mod blocks;
pub mod broadcast;
pub mod chain;
mod combine;
pub mod conv3d;
pub mod convolution;
pub mod copy;
pub mod cum_sum;
pub mod direct_depthwise;
pub mod dynamic_quantize;
pub mod dynamic_range;
pub mod elementwise;
pub mod fourier;
pub mod gather;
pub mod generic;
pub mod indexed;
pub mod integer_matmul;
pub mod integer_reduce;
pub mod local_response;
pub mod lookup;
pub mod matmul;
pub mod non_zero;
pub mod normalize;
mod phases;
pub mod pool;
pub mod post_ops;
pub mod ranking;
pub mod recurrent;
pub mod reduce;
pub mod regions;
pub mod resize;
pub mod rotary;
pub mod rows;
pub mod select;
pub mod transposed;
pub mod update_slice;
pub mod variable_weights;
pub mod widened;
pub mod winograd;

use tenon_plugin::{Error, Result};

use crate::machine::Machine;

/// Gives the bytes of a step's input, by its index.
pub type Inputs<'a> = &'a (dyn Fn(usize) -> &'a [u8] + Sync);

/// The memory of one run of a step.
pub struct Buffers<'a> {
    pub inputs: Inputs<'a>,
    pub output: &'a mut [u8],
    /// Empty, except for the few layers with several outputs.
    pub more_outputs: [&'a mut [u8]; 3],
    /// Starts on a cache line.
    pub scratch: &'a mut [u8],
}

/// Work at fixed shapes.
pub trait Step: Send + Sync {
    fn scratch_size(&self) -> usize {
        0
    }

    /// If the step only copies a few bytes to one output: its lines, each with its input's index.
    fn short_copies(&self) -> Option<Vec<(usize, copy::Line)>> {
        None
    }

    /// The step must have been planned for `machine`, or for its [serial](Machine::serial) form.
    fn run(&self, machine: &Machine, buffers: Buffers) -> Result<()>;
}

/// The refusal of a function or mode.
fn no_kernel(what: impl std::fmt::Debug) -> Error {
    Error::unsupported(format!("it has no kernel for {what:?}"))
}

/// The position that an index names on an axis. A negative index counts from the end.
#[inline]
fn resolve_index(index: i64, size: usize) -> Result<usize> {
    let position = if index < 0 { index + size as i64 } else { index };
    if !(0..size as i64).contains(&position) {
        return Err(Error::failed(format!("the index {index} is outside an axis of size {size}")));
    }
    Ok(position as usize)
}
