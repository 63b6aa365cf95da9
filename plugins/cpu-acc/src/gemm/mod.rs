//! Convolutions as GEMMs: their description, their packed weights and their staged input.

mod conv;
pub mod cost;
mod dynamic;
mod pack;
mod packed;
mod panel;
mod staging;

pub use conv::{Conv, MAX_INT8_DEPTH, Output};
pub use dynamic::DynamicGemm;
pub use pack::specialize;
pub use packed::{Destination, PackedGemm};
pub use panel::{Panel, panels};
pub use staging::{Staged, Staging};
