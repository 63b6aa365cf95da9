//! Reads models, and turns them into graphs of fixed shape. Knows nothing of backends.
//!
//! Opening a [`Model`] verifies its file and reports everything unsupported in one error.
//! [`Model::specialize`] then *traces* the model: it walks the nodes with the actual input shapes,
//! and *lowers* each node to layers. Shape arithmetic and branches are evaluated on the way and
//! leave no layer behind. Where one of them depends on data, the graph so far is cut off as a
//! [`Stage`] for an [`Evaluator`] to run. A long loop's body is a stage that runs once for each turn.

mod budget;
mod built;
mod capacity;
mod error;
mod file;
mod growth;
mod lower;
mod metadata;
mod mistake;
mod model;
#[doc(hidden)]
pub mod nnapi;
mod onnx;
mod port;
mod stage;
mod tflite;
mod tracer;

#[doc(hidden)]
pub use error::PROVIDER_ADVICE;
pub use error::{Error, Result, Unsupported};
#[doc(hidden)]
pub use file::{ModelFile, PageReuse};
pub use metadata::{ModelMetadata, Normalization, PortMetadata};
#[doc(hidden)]
pub use model::cache_ports::{CacheEntry, CachePorts};
#[doc(hidden)]
pub use model::compiled::Interface;
#[doc(hidden)]
pub use model::overwrite::is_same_file;
pub use model::{ImportOptions, Model};
#[doc(hidden)]
pub use onnx::fragment as onnx_fragment;
pub use port::{Dimension, Port};
#[doc(hidden)]
pub use stage::{Carried, Count, Loop, LoopControl, ScanInput, ScanOutput, Step, Update};
pub use stage::{Evaluator, Noise, Stage};
#[doc(hidden)]
pub use tflite::fragment;
