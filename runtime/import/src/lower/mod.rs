//! What the importers share: operators that many formats have, spelt in Tenon's layers.
//!
//! Most of it extends [`Tracer`](crate::tracer::Tracer), and adds no layer where none is needed.

mod axes;
mod broadcast;
mod constant;
mod elements;
mod padding;
mod rearrange;
mod scales;
mod slice;
mod table;
mod transposed;
mod unique;

pub(crate) use axes::{resolve_axes, resolve_axis, resolve_shape, saturating_size, to_size};
pub(crate) use broadcast::broadcast_shapes;
pub(crate) use elements::{from_f64s, from_i64s, to_f32s, to_f64s, to_i64s};
pub(crate) use padding::same_padding;
pub(crate) use rearrange::DepthOrder;
pub(crate) use scales::{BYTES_PER_SCALE, stored_scales, zero_points_for};
pub(crate) use slice::Stride;
pub(crate) use transposed::TransposeConv3d;
