//! What steps are planned for and run on: kernels, caches and threads.

use std::ops::DerefMut;
use std::sync::Arc;

use tenon_plugin::{Host, Result};

pub use crate::caches::Caches;
use crate::kernels::{FloatMode, Kernels, Microkernels};
use crate::memory::{CACHE_LINE, SharedSlice};
use crate::simd::Dot;

/// The least work that repays a hand-over to a waiting thread, and moving data between cores.
const CYCLES_PER_THREAD: usize = 6_000;
/// The least work that repays a further task for a thread, with the input that it reads again.
const CYCLES_PER_SHARE: usize = 2 * CYCLES_PER_THREAD;

/// Zeroed bytes that start on a cache line.
pub type Allocation = Box<dyn DerefMut<Target = [u8]> + Send + Sync>;

/// The part of [`Host`] that steps use, so that they can be tested without a runtime.
pub trait Services: Send + Sync {
    fn thread_count(&self) -> usize;
    fn parallel_for(&self, count: usize, task: &(dyn Fn(usize, usize) + Sync));
    fn allocate(&self, size: usize) -> Result<Allocation>;
}

impl Services for Host {
    fn thread_count(&self) -> usize {
        Host::thread_count(self)
    }

    fn parallel_for(&self, count: usize, task: &(dyn Fn(usize, usize) + Sync)) {
        Host::parallel_for(self, count, task);
    }

    fn allocate(&self, size: usize) -> Result<Allocation> {
        Ok(Box::new(Host::allocate(self, size)?))
    }
}

#[derive(Clone)]
pub struct Machine {
    pub kernels: Arc<dyn Kernels>,
    pub gemm: Microkernels,
    pub lanes: usize,
    pub dot: Dot,
    pub caches: Caches,
    pub services: Arc<dyn Services>,
    /// Whether Winograd's algorithm may be used.
    pub winograd: bool,
    /// Whether float GEMMs may round their operands to 16 bits.
    pub fast_math: bool,
    /// The most parts of a step for each thread. With several, fast cores take over from slow ones.
    pub shares: usize,
    threads: usize,
}

impl Machine {
    pub fn new(kernels: Box<dyn Kernels>, caches: Caches, services: Box<dyn Services>) -> Self {
        let (lanes, dot, threads) = (kernels.lanes(), kernels.dot(), services.thread_count());
        Self {
            gemm: kernels.microkernels(),
            kernels: kernels.into(),
            lanes,
            dot,
            caches,
            services: services.into(),
            winograd: true,
            fast_math: false,
            shares: 1,
            threads: threads.max(1),
        }
    }

    /// The same machine with one thread. Steps that are planned for it can run on this one.
    pub fn serial(&self) -> Self {
        Self { threads: 1, shares: 1, ..self.clone() }
    }

    /// How many threads to cut work of about this many cycles up for. Where cores differ, that is
    /// more threads than there are.
    pub fn threads_for(&self, cycles: usize) -> usize {
        let threads = (cycles / CYCLES_PER_THREAD).clamp(1, self.threads);
        threads * (cycles / threads / CYCLES_PER_SHARE).clamp(1, self.shares)
    }

    /// The workers of a step that was cut up for `threads`, each with `scratch` bytes of its own.
    pub fn workers(&self, threads: usize, scratch: usize) -> Workers {
        let threads = if threads > 1 { self.threads } else { 1 };
        Workers { threads, scratch: scratch.next_multiple_of(CACHE_LINE) }
    }
}

/// The workers that run a step's tasks.
#[derive(Debug, Clone, Copy)]
pub struct Workers {
    threads: usize,
    scratch: usize,
}

impl Workers {
    pub fn scratch_size(self) -> usize {
        self.threads.saturating_mul(self.scratch)
    }

    /// Calls `task(index, scratch)` once for each index below `count`.
    pub fn run(
        self,
        machine: &Machine,
        count: usize,
        scratch: &mut [u8],
        task: &(dyn Fn(usize, &mut [u8]) + Sync),
    ) {
        let task = |index: usize, scratch: &mut [u8]| {
            // The sequence has just asked, before the step.
            if index > 0 {
                tenon_plugin::checkpoint();
            }
            task(index, scratch);
        };
        if self.threads == 1 || count == 1 {
            return (0..count).for_each(|index| task(index, &mut scratch[..self.scratch]));
        }
        let scratch = SharedSlice::new(scratch);
        machine.services.parallel_for(count, &|index, worker| {
            let _mode = FloatMode::standard();
            // SAFETY: tasks that run at once have different workers.
            task(index, unsafe {
                scratch.slice(worker * self.scratch..(worker + 1) * self.scratch)
            });
        });
    }

    /// Calls `task(index, chunk, scratch)` for each chunk of `size` bytes of `output`.
    pub fn run_chunks(
        self,
        machine: &Machine,
        (output, size): (&mut [u8], usize),
        scratch: &mut [u8],
        task: impl Fn(usize, &mut [u8], &mut [u8]) + Sync,
    ) {
        let output = SharedSlice::new(output);
        self.run(machine, output.len().div_ceil(size), scratch, &|index, scratch| {
            // SAFETY: each index comes once.
            let chunk = unsafe { output.slice(index * size..output.len().min((index + 1) * size)) };
            task(index, chunk, scratch);
        });
    }
}

/// The range of part `index`, when `total` items are split evenly into `parts`.
pub fn share(total: usize, parts: usize, index: usize) -> std::ops::Range<usize> {
    total * index / parts..total * (index + 1) / parts
}
