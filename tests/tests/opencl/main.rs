//! GpuCl on a real OpenCL driver, through `tests/plugins/opencl_shim.c`.
//!
//! Building kernels is slow, so a plain `cargo test` leaves these out. They need a driver and the
//! OpenCL headers: `cargo test --test opencl`.

#![cfg(target_os = "linux")]

mod failures;
mod graphs;
mod layers;
mod running;
mod shim;
