//! A layer that is ready to run.

use tenon_plugin::graph::TensorInfo;
use tenon_plugin::{Result, Run, Workload};

/// The tensors of the layer that a kernel is made for. They have passed the layer's rule, and at
/// least one output has elements.
#[derive(Clone, Copy)]
pub(crate) struct Signature<'a> {
    pub inputs: &'a [&'a TensorInfo],
    pub outputs: &'a [&'a TensorInfo],
}

type Body = dyn Fn(Run<'_>) -> Result<()> + Send + Sync;

pub(crate) struct Kernel {
    scratch_size: usize,
    body: Box<Body>,
}

impl Kernel {
    pub fn new(body: impl Fn(Run<'_>) + Send + Sync + 'static) -> Self {
        Self::fallible(move |run| {
            body(run);
            Ok(())
        })
    }

    pub fn fallible(body: impl Fn(Run<'_>) -> Result<()> + Send + Sync + 'static) -> Self {
        Self { scratch_size: 0, body: Box::new(body) }
    }

    /// Asks for room for `count` values of `T` in each run's scratch.
    pub fn with_scratch<T>(self, count: usize) -> Self {
        Self { scratch_size: count.saturating_mul(size_of::<T>()), ..self }
    }
}

impl Workload for Kernel {
    fn scratch_size(&self) -> usize {
        self.scratch_size
    }

    fn run(&self, run: Run<'_>) -> Result<()> {
        (self.body)(run)
    }
}
