//! What a kernel leaves behind when its data is wrong.

use bytemuck::{Pod, Zeroable};
use tenon_plugin::{Error, Result};

/// The first fault of a run, as `report` in `integers.cl` writes it.
#[derive(Clone, Copy, Default, Pod, Zeroable)]
#[repr(C)]
pub struct Fault {
    /// The layer's index plus one, or 0 for no fault.
    layer: u32,
    /// The size of the axis, or 0 for a division by zero.
    size: u32,
    index: i64,
}

impl Fault {
    pub fn check(self) -> Result<()> {
        let Self { layer, size, index } = self;
        let Some(layer) = layer.checked_sub(1) else { return Ok(()) };
        Err(Error::failed(match size {
            0 => format!("layer {layer}: an integer is divided by zero"),
            _ => format!("layer {layer}: the index {index} is outside an axis of size {size}"),
        }))
    }
}
