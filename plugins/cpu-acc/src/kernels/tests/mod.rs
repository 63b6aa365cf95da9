//! Each kernel on each instruction set against a naive loop, below, at and above its tile size.

mod attention;
mod blocks;
mod depthwise;
mod elementwise;
mod fixed_point;
mod gemm;
mod narrow;
mod rows;
mod winograd;

/// Fills outputs, so that a store outside a job's part is seen.
const UNTOUCHED: f32 = -777.0;
