//! A model's inputs and outputs, as C sees them.

use std::ffi::c_char;

use tenon::Dimension;
use tenon::graph::{Granularity, Quantization};

use crate::arguments::Store;

/// An input or output of a model. It belongs to its network, and may grow.
#[repr(C)]
pub struct Port {
    /// The name.
    pub name: *const c_char,
    /// One of `TENON_DATA_TYPE_*`.
    pub data_type: u32,
    /// The number of axes, or -1 if the model leaves even that open.
    pub rank: i32,
    /// The size along each axis, or -1 where it may differ from run to run.
    pub shape: *const i64,
    /// How many scales and zero points there are: 0 unless it is quantized, and usually 1 if it is.
    pub scale_count: usize,
    /// An element stands for scale * (stored - zero point).
    pub scales: *const f32,
    /// One for each scale.
    pub zero_points: *const i32,
    /// The axis along which the scales differ, or -1 if they do not.
    pub quantized_axis: i32,
    /// 0, or the length of the runs along that axis that share a scale. The scales then have the
    /// tensor's shape, except for that axis, which is divided by this, rounding up.
    pub block_size: usize,
}

impl Port {
    pub(crate) fn new(port: &tenon::Port, store: &mut Store) -> Self {
        let size = |dimension: &Dimension| match dimension {
            Dimension::Fixed(size) => *size as i64,
            Dimension::Variable { .. } => -1,
        };
        let quantization = port.quantization.as_ref();
        let (scales, zero_points) =
            quantization.map(|known| (known.scales(), known.zero_points())).unwrap_or_default();
        let (quantized_axis, block_size) = match quantization.map(Quantization::granularity) {
            Some(Granularity::Axis(axis)) => (axis as i32, 0),
            Some(Granularity::Block { axis, size }) => (axis as i32, size),
            _ => (-1, 0),
        };
        Self {
            name: store.text(&*port.name),
            data_type: port.data_type as u32,
            rank: port.dimensions.as_ref().map_or(-1, |axes| axes.len() as i32),
            shape: store.array(port.dimensions.iter().flatten().map(size)),
            scale_count: scales.len(),
            scales: store.array(scales.iter().copied()),
            zero_points: store.array(zero_points.iter().copied()),
            quantized_axis,
            block_size,
        }
    }
}
