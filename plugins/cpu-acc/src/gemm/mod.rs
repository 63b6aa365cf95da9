//! Convolutions as GEMMs: their description, their packed weights and their staged input.

mod conv;
pub mod cost;
mod dynamic;
mod integer;
mod lanes;
mod pack;
mod packed;
mod panel;
mod staging;
mod variable;
mod widening;

pub use conv::{Conv, MAX_INT8_DEPTH, MAX_SMALL_WEIGHTS, Output};
pub use dynamic::DynamicGemm;
pub use integer::{integer_conv, integer_matmul};
pub use pack::{keeps_floats_verbatim, specialize};
pub use packed::{Destination, PackedGemm};
pub use panel::{Panel, pack_in_parallel, panels};
pub use staging::{Staged, Staging};
pub use variable::{Parameters, VariableGemm};
