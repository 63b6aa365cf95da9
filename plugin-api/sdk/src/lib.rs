//! Write a Tenon backend in safe Rust.
//!
//! A [`Backend`] says which layers it supports and makes a [`WorkloadFactory`] for each network,
//! which turns subgraphs into [`Workload`]s. [`export_backend!`] puts it behind the C ABI. Build
//! it as a `cdylib` whose name ends in `_backend`.
//!
//! ```
//! use tenon_plugin::graph::layers::UnaryFunction;
//! use tenon_plugin::graph::{DataType, Graph, Layer, Op};
//! use tenon_plugin::{Backend, BackendInfo, Error, LayerSupport, NetworkId, Request, Result};
//! use tenon_plugin::{Run, Sequence, Setup, Workload, WorkloadFactory};
//!
//! struct Negator;
//!
//! impl Backend for Negator {
//!     const INFO: BackendInfo = BackendInfo::new("Negator", "1.0", 1).priority(200);
//!
//!     fn create(_: Setup) -> Result<Self> {
//!         Ok(Self)
//!     }
//!
//!     fn workload_factory(&self, _: NetworkId) -> Result<Box<dyn WorkloadFactory>> {
//!         Ok(Box::new(Self))
//!     }
//! }
//!
//! impl LayerSupport for Negator {
//!     fn supports(&self, graph: &Graph, layer: &Layer) -> Result<()> {
//!         let negates = layer.op == Op::from(UnaryFunction::Neg);
//!         if negates && graph.info(layer.inputs[0]).data_type() == DataType::Float32 {
//!             return Ok(());
//!         }
//!         Err(Error::unsupported("it only negates float32"))
//!     }
//! }
//!
//! impl WorkloadFactory for Negator {
//!     fn create_workload(&self, request: &Request<'_>) -> Result<Box<dyn Workload>> {
//!         Ok(Box::new(Sequence::per_layer(request, |_| Ok(Box::new(Self)))?))
//!     }
//! }
//!
//! impl Workload for Negator {
//!     fn run(&self, run: Run<'_>) -> Result<()> {
//!         let input = run.inputs[0].as_slice::<f32>();
//!         for (y, x) in run.outputs[0].as_mut_slice::<f32>().iter_mut().zip(input) {
//!             *y = -x;
//!         }
//!         Ok(())
//!     }
//! }
//!
//! tenon_plugin::export_backend!(Negator);
//! ```

mod backend;
mod capabilities;
mod checkpoint;
mod cores;
mod error;
mod export;
mod handle;
mod host;
mod optimization;
mod options;
mod request;
mod run;
mod sequence;
mod wire;
mod workload;

pub use backend::{Backend, BackendContext, BackendInfo, LayerSupport, NetworkId, Setup};
pub use capabilities::{Capabilities, Sources};
pub use checkpoint::{checkpoint, checkpoint_after};
pub use cores::Cores;
pub use error::{Error, ErrorKind, Result};
pub use handle::{Access, ExternalMemory, Source, TensorHandle, TensorHandleFactory};
pub use host::{Host, HostBuffer, LogLevel};
pub use optimization::Optimization;
pub use options::{OptionInfo, Options};
pub use request::{MemoryBlock, Request};
pub use run::{Control, Input, Output, Run};
pub use sequence::{Sequence, SequenceBuilder};
pub use tenon_graph as graph;
pub use workload::{MemoryManager, Workload, WorkloadFactory};

/// For `export_backend!`, and for the runtime, which is pinned to this very version. It is no API.
#[doc(hidden)]
pub mod __private {
    pub use tenon_abi as abi;

    pub use crate::export::Table;

    pub mod wire {
        pub use crate::wire::*;
    }
}
