//! The vocabulary that Tenon and its backends share: tensors, layers, shape rules and graphs.
//!
//! A [`Graph`] is always in the one resolved form that a backend sees. Shapes are fixed, spatial
//! layers are channels-last, pads are explicit, axes are non-negative and the ranks of broadcast
//! operands are equal. Only a [`GraphBuilder`] makes one, and it validates every layer, so
//! whoever holds a graph may trust it.
//!
//! ```
//! use tenon_graph::layers::{Bounds, FullyConnected};
//! use tenon_graph::{DataType, GraphBuilder, Tensor, TensorInfo};
//!
//! let mut builder = GraphBuilder::new();
//! let x = builder.input("x", TensorInfo::new(DataType::Float32, [1, 3]))?;
//! let weights = builder.constant(Tensor::from_slice([2, 3], &[1.0f32; 6])?)?;
//! let y = builder.add(FullyConnected::new().activation(Bounds::RELU), &[x, weights])?;
//! let graph = builder.finish(&[y])?;
//! assert_eq!(graph.info(y).shape(), [1, 2]);
//! # Ok::<(), tenon_graph::Error>(())
//! ```

#![forbid(unsafe_code)]

mod builder;
mod declare;
mod error;
mod graph;
pub mod layers;
mod limits;
#[doc(hidden)]
pub mod schema;
mod tensor;

pub use builder::GraphBuilder;
pub use error::{Error, Result};
pub use graph::{Graph, Layer, Operand, SourceNode, TensorId};
pub use half::{bf16, f16};
pub use layers::Op;
#[doc(hidden)]
pub use limits::parse_amount;
pub use limits::{Limit, Limits};
pub use tensor::{
    Constant, ConstantTensor, DataType, Element, Granularity, LoadedQuantization, Quantization,
    Tensor, TensorInfo, TensorView, TensorViewMut, ZeroPoints,
};
#[doc(hidden)]
pub use tensor::{Shape, read_integer};
