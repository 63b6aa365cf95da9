//! CpuAcc, Tenon's accelerated CPU backend.
//!
//! From the bottom up: `simd` hides the instruction sets, `kernels` holds the inner loops, written
//! once for all of them, `gemm` and `steps` block those loops for caches and threads, and `plan`
//! fuses a subgraph's layers into steps.

mod backend;
mod caches;
mod codec;
mod gemm;
mod isa;
mod kernels;
mod machine;
mod memory;
mod plan;
mod short_copies;
mod simd;
mod slabs;
mod steps;
#[cfg(test)]
mod testing;
mod threading;
mod weight_cache;
mod weights;

pub use backend::CpuAcc;
