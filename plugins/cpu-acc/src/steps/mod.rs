//! What a plan is made of: layers, or fused groups of them, blocked for caches and threads.

pub mod arg_reduce;
pub mod attention;
pub mod broadcast;
pub mod chain;
pub mod convolution;
pub mod copy;
pub mod dynamic_quantize;
pub mod elementwise;
pub mod gather;
pub mod generic;
pub mod indexed;
pub mod integer_matmul;
pub mod local_response;
pub mod lstm;
pub mod matmul;
pub mod normalize;
pub mod pool;
pub mod post_ops;
pub mod ranking;
pub mod reduce;
pub mod resize;
pub mod rows;
pub mod select;
pub mod transposed;
pub mod widened;
pub mod winograd;

use tenon_plugin::Result;

use crate::machine::Machine;

/// Gives the bytes of a step's input, by its place.
pub type Inputs<'a> = &'a (dyn Fn(usize) -> &'a [u8] + Sync);

/// The memory of one run of a step.
pub struct Buffers<'a> {
    pub inputs: Inputs<'a>,
    pub output: &'a mut [u8],
    /// Empty, but for the few layers with several outputs.
    pub more_outputs: [&'a mut [u8]; 3],
    /// Starts on a cache line.
    pub scratch: &'a mut [u8],
}

/// Work at fixed shapes.
pub trait Step: Send + Sync {
    fn scratch_size(&self) -> usize;
    /// `machine` is the one that the step was made for.
    fn run(&self, machine: &Machine, buffers: Buffers) -> Result<()>;
}
