//! A request to compile a subgraph.

use std::ops::RangeInclusive;
use std::time::Duration;

use tenon_abi::{TENON_COMPILE_TRANSIENT, TenonCompile, TenonCompile2, TenonMemoryBlock};
use tenon_graph::Graph;

use crate::wire::{self, decode_graph};
use crate::{Error, Result};

/// A piece of working memory that some steps of a workload need.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct MemoryBlock {
    /// The size in bytes.
    pub size: usize,
    /// The steps from its first use to its last.
    pub steps: RangeInclusive<usize>,
}

impl MemoryBlock {
    /// A block of `size` bytes that is needed during `steps`.
    pub fn new(size: usize, steps: RangeInclusive<usize>) -> Self {
        Self { size, steps }
    }
}

/// A subgraph to be compiled or made executable.
pub struct Request<'a> {
    graph: Graph,
    raw: &'a TenonCompile,
    /// `None` in a host of level 1.
    longer: Option<&'a TenonCompile2>,
}

// SAFETY: the ABI lets the request's functions be called from any thread.
unsafe impl Sync for Request<'_> {}

impl<'a> Request<'a> {
    /// # Safety
    ///
    /// `request` must point at a request from the host that is valid for `'a`.
    pub(crate) unsafe fn new(request: *const TenonCompile) -> Result<Self> {
        // SAFETY: a valid request holds a valid graph, and is as long as its `size` says.
        unsafe {
            let raw = &*request;
            let is_longer = raw.size as usize >= size_of::<TenonCompile2>();
            let longer = is_longer.then(|| &*request.cast());
            Ok(Self { graph: decode_graph(&*raw.graph)?.graph, raw, longer })
        }
    }

    /// The subgraph. A run's buffers are in the order of its inputs and outputs.
    pub fn graph(&self) -> &Graph {
        &self.graph
    }

    /// What [`compile`](crate::WorkloadFactory::compile) gave for this subgraph. If it does not
    /// suit, answer with an error of the kind [`Stale`](crate::ErrorKind::Stale).
    pub fn compiled(&self) -> Option<&[u8]> {
        let &TenonCompile { compiled, compiled_size, .. } = self.raw;
        // SAFETY: the host keeps the bytes for the length of the request.
        (!compiled.is_null()).then(|| unsafe { wire::slice(compiled, compiled_size) })
    }

    /// Whether the bytes that [`compile`](crate::WorkloadFactory::compile) gives go only to this
    /// instance's next `create_workload` for the subgraph, and to no cache or file. A backend that
    /// holds on to what it has compiled then need not serialise it.
    pub fn is_transient(&self) -> bool {
        self.raw.flags & TENON_COMPILE_TRANSIENT != 0
    }

    /// The time that was left until the caller's deadline when the request was made.
    pub fn timeout(&self) -> Option<Duration> {
        wire::decode_timeout(self.raw.timeout_ns)
    }

    /// Fails once the caller has cancelled or its deadline has passed. Slow work calls it often.
    pub fn check_cancelled(&self) -> Result<()> {
        // SAFETY: the function is given its own context.
        let stop = unsafe { (self.raw.should_stop)(self.raw.context) };
        if stop == 0 { Ok(()) } else { Err(Error::cancelled()) }
    }

    /// Tells the user how far the work is, from 0 to 1.
    pub fn report_progress(&self, fraction: f32) {
        // SAFETY: the function is given its own context.
        unsafe { (self.raw.progress)(self.raw.context, fraction) };
    }

    /// Gives the layers with these indices to the next backend, and makes the error to return. The
    /// host then asks again about the other layers. Name every layer that the compiler rejects, in
    /// any number of calls, since each new attempt costs a compilation.
    ///
    /// A host of level 1 gives the whole subgraph to the next backend.
    pub fn hand_back(&self, layers: &[usize], reason: impl Into<String>) -> Error {
        let reason = reason.into();
        if let Some(longer) = self.longer {
            let index = |&layer: &usize| u32::try_from(layer).unwrap_or(u32::MAX);
            let (layers, text) =
                (Vec::from_iter(layers.iter().map(index)), wire::c_string(&reason));
            // SAFETY: the list has this length, and the function is given its own context.
            unsafe {
                (longer.hand_back)(
                    self.raw.context,
                    layers.as_ptr(),
                    layers.len() as u32,
                    text.as_ptr(),
                )
            };
        }
        Error::unsupported(reason)
    }

    /// Lays blocks out with the host's memory strategy, so that those needed at once do not
    /// overlap. Gives each one's offset, a multiple of 64, and the total size.
    pub fn plan_memory(&self, blocks: &[MemoryBlock]) -> Result<(Vec<usize>, usize)> {
        let encode = |block: &MemoryBlock| TenonMemoryBlock {
            size: block.size as u64,
            offset: 0,
            first_step: *block.steps.start() as u32,
            last_step: *block.steps.end() as u32,
        };
        let mut raw: Vec<_> = blocks.iter().map(encode).collect();
        // SAFETY: the list has this length, and the function is given its own context.
        let total =
            unsafe { (self.raw.plan_memory)(self.raw.context, raw.as_mut_ptr(), raw.len() as u32) };
        if total == u64::MAX {
            return Err(Error::failed("the host could not plan the working memory"));
        }
        Ok((raw.iter().map(|block| block.offset as usize).collect(), total as usize))
    }
}
