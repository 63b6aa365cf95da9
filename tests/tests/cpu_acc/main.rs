//! CpuAcc, loaded as a library, against CpuRef: at every level that this processor has, with one
//! thread and with two.

#[cfg(unix)]
mod buffers;
mod case;
mod convolution;
mod elementwise;
mod exactness;
mod fusion;
mod harness;
mod indexing;
mod known_faults;
mod matrix;
mod movement;
mod plain;
mod ranking;
mod recurrent;
mod rows;
