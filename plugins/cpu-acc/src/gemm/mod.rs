//! Convolutions as matrix products: their description, their packed weights and their staged input.

mod conv;
pub mod cost;
mod dynamic;
mod pack;
mod packed;
mod panel;
mod shortcut;
mod staging;

pub use conv::{Conv, MAX_INT8_DEPTH};
pub use dynamic::DynamicGemm;
pub use packed::{Destination, PackedGemm};
pub use panel::{Panel, panels};
pub use shortcut::Words;
pub use staging::{Staged, Staging};
