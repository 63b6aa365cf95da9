//! The formats that the command reads and writes.

pub mod atomic;
pub mod labels;
pub mod names;
pub mod npy;
pub mod npz;
pub mod text;
