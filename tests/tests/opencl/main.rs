//! GpuCl on a real OpenCL driver, through `tests/plugins/opencl_shim.c`.
//!
//! Building kernels is slow, so a plain `cargo test` leaves these out. They need a driver and the
//! OpenCL headers: `cargo test --test opencl`.

#![cfg(target_os = "linux")]

#[allow(dead_code, reason = "shared with the tests of ONNX")]
#[path = "../onnx/decoders.rs"]
mod decoders;
mod failures;
mod fusion;
mod graphs;
mod layers;
mod precision;
mod running;
mod shim;
mod transformers;
#[allow(dead_code, reason = "shared with the tests of ONNX")]
#[path = "../onnx/write.rs"]
mod write;
