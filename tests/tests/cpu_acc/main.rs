//! CpuAcc, loaded as a library, against CpuRef: with every instruction set that this processor has,
//! on one thread and on two.

mod blocks;
#[cfg(unix)]
mod buffers;
mod cache;
mod case;
mod convolution;
mod elementwise;
mod exactness;
mod fourier;
mod fusion;
mod harness;
mod indexing;
mod known_faults;
mod large;
mod matrix;
mod movement;
mod narrow;
mod plain;
mod ranking;
mod recurrent;
mod regions;
mod rows;
mod volumes;
