//! Tensors: their element types, descriptions and data.

mod constant;
mod constant_tensor;
mod data_type;
mod info;
mod packing;
mod quantization;
mod value;

pub use constant::Constant;
pub use constant_tensor::ConstantTensor;
pub use data_type::{DataType, Element};
pub use info::{Shape, TensorInfo};
pub use packing::read_integer;
pub use quantization::{Granularity, LoadedQuantization, Quantization, ZeroPoints};
pub use value::{Tensor, TensorView, TensorViewMut};
