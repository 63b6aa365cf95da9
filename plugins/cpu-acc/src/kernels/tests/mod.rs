//! Each kernel on each level against a naive loop, below, at and above the size of its tiles.

mod depthwise;
mod elementwise;
mod fixed_point;
mod gemm;
mod rows;
mod winograd;

/// Fills outputs, so that a store outside a job's cells is seen.
const UNTOUCHED: f32 = -777.0;
