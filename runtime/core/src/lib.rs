//! A neural-network inference runtime whose backends are plugins.
//!
//! A [`Runtime`] finds the backends. Loading a [`Model`] gives each layer to the best backend that
//! takes it, and yields a [`Network`] that any number of threads can run.
//!
//! ```
//! # std::env::set_current_dir("../../tests/examples").unwrap();
//! use tenon::{Model, Runtime, TensorView};
//!
//! let network = Runtime::new()?.load(Model::from_file("digits.tflite")?)?;
//! let pixels = [0.5f32; 8 * 8];
//! let outputs = network.run(&[TensorView::from_slice([1, 8, 8, 1], &pixels)?])?;
//! let scores: &[f32] = outputs[0].as_slice()?;
//! # assert_eq!(scores.len(), 10);
//! # Ok::<(), tenon::Error>(())
//! ```
//!
//! # Errors
//!
//! Whatever goes wrong is an [`Error`], a panic in a backend or in a callback included.
//!
//! ```
//! # std::env::set_current_dir("../../tests/examples").unwrap();
//! # let network = tenon::Runtime::new()?.load(tenon::Model::from_file("digits.tflite")?)?;
//! let error = network.run(&[tenon::TensorView::from_slice([2], &[1u8, 2])?]).unwrap_err();
//! assert!(matches!(error, tenon::Error::Binding(_)));
//! assert_eq!(
//!     error.to_string(),
//!     "the input `picture` must be float32[?, 8, 8, 1], but is uint8[2]"
//! );
//! # Ok::<(), tenon::Error>(())
//! ```
//!
//! # A host that keeps control
//!
//! This one searches no folder, lends its own threads and has the model in memory.
//!
//! ```
//! # std::env::set_current_dir("../../tests/examples")?;
//! use std::sync::Arc;
//! use tenon::{ImportOptions, Model, Runtime};
//!
//! let pool = Arc::new(rayon::ThreadPoolBuilder::new().num_threads(3).build()?);
//! let runtime = Runtime::builder().default_paths(false).thread_pool(pool).build()?;
//! assert_eq!(runtime.thread_count(), 3);
//!
//! let bytes: Vec<u8> = std::fs::read("digits.tflite")?;
//! let network = runtime.load(Model::from_bytes(bytes, &ImportOptions::default())?)?;
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```
//!
//! # A backend in the program
//!
//! [`RuntimeBuilder::register`] adds a backend with no library to load. This one takes nothing;
//! [`plugin`] begins with one that does.
//!
//! ```
//! # std::env::set_current_dir("../../tests/examples").unwrap();
//! use tenon::graph::{Graph, Layer};
//! use tenon::plugin::{Backend, BackendInfo, Error, LayerSupport, NetworkId, Request, Result};
//! use tenon::plugin::{Setup, Workload, WorkloadFactory};
//!
//! struct Npu;
//!
//! impl Backend for Npu {
//!     const INFO: BackendInfo = BackendInfo::new("Npu", "0.1", 1);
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
//! impl LayerSupport for Npu {
//!     fn supports(&self, _: &Graph, _: &Layer) -> Result<()> {
//!         Err(Error::unsupported("it has no kernels yet"))
//!     }
//! }
//!
//! impl WorkloadFactory for Npu {
//!     fn create_workload(&self, _: &Request<'_>) -> Result<Box<dyn Workload>> {
//!         Err(Error::unsupported("it has no kernels yet"))
//!     }
//! }
//!
//! let runtime = tenon::Runtime::builder().register::<Npu>().build()?;
//! let options = tenon::LoadOptions::new().backends(["Npu", "CpuRef"]);
//! let network = runtime.load_with(tenon::Model::from_file("digits.tflite")?, &options)?;
//! assert_eq!(network.fallbacks()[0].refusals[0].to_string(), "Npu: it has no kernels yet");
//! # Ok::<(), tenon::Error>(())
//! ```
//!
//! # Features
//!
//! | Feature | Effect |
//! |---|---|
//! | `cpu-acc` (default) | Links the fast CPU backend in, so that there are no files to place. |
//! | `ndarray` | Adds `ArrayExt` and `TensorExt`, which convert from and to `ndarray` 0.17. |

#[cfg(feature = "ndarray")]
mod array;
mod backend;
mod blame;
mod budget;
mod cancel;
mod compile;
mod contain;
mod discovery;
mod error;
mod execute;
mod fingerprint;
mod fold;
mod heartbeat;
mod interrupt;
mod isolation;
mod load_options;
mod memory;
mod network;
mod place;
mod placement_file;
mod plan;
mod profile;
mod registry;
mod runtime;
mod schedule;
mod settings;
mod simplify;
mod suggest;
mod sync;
mod tune;

#[cfg(feature = "ndarray")]
pub use array::{ArrayExt, TensorExt};
pub use backend::{BackendDescription, Executor, OptionDescription, OptionKind, Origin};
pub use cancel::Cancellation;
pub use compile::CompiledFile;
pub use discovery::{Discovery, Skipped};
pub use error::{Error, RefusedNode, Result, UnplacedLayer};
pub use execute::{BufferLayout, SharedBuffer, SharedMemory};
pub use interrupt::interruptible;
pub use isolation::helper_main;
#[cfg(all(unix, fuzzing))]
pub use isolation::{fuzz_protocol, fuzz_seeds};
pub use load_options::LoadOptions;
pub use memory::{Allocator, GreedyPacking, MemoryStrategy, NoReuse};
pub use network::{Input, Network, Output, PendingRun, PlannedStage, RunOptions, Session, Support};
pub use place::Selector;
pub use plan::{Edge, EdgeStrategy, Fallback, LayerPlacement, MemoryUse, Plan, Refusal, Subgraph};
pub use profile::{EventKind, ProfileEvent, Profiler};
pub use registry::Recovery;
pub use runtime::{Priority, Runtime, RuntimeBuilder};
pub use settings::Settings;
pub use simplify::Pass;
pub use tenon_graph::{
    self as graph, DataType, Limit, Limits, Tensor, TensorInfo, TensorView, TensorViewMut,
};
pub use tenon_import::{Dimension, ImportOptions, Model, Port};
pub use tenon_import::{Error as ModelError, Unsupported as UnsupportedNode};
pub use tenon_import::{ModelMetadata, Normalization, PortMetadata};
pub use tenon_plugin::{self as plugin, MemoryBlock};
pub use tune::Trial;

// Hidden items, here and among the methods, are for Tenon's own front ends. They may change freely.
#[doc(hidden)]
pub use compile::{CompiledBackend, CompiledContents, is_compiled_file};
#[doc(hidden)]
pub use interrupt::check as check_interrupted;
#[doc(hidden)]
pub use settings::Scope;
#[doc(hidden)]
pub use tenon_import::is_same_file;

/// The id of the reference backend.
const REFERENCE: &str = "CpuRef";
/// The id of the fast CPU backend, which a build may lack.
const ACCELERATED: &str = "CpuAcc";

// Hosts rely on this, and a private field could take it away unnoticed.
const _: () = {
    const fn shared<T: Send + Sync + 'static>() {}
    shared::<(Runtime, RuntimeBuilder, Model, LoadOptions, Network, Session, Plan, Error)>();
    shared::<(CompiledFile, RunOptions, Cancellation, PendingRun, SharedMemory, SharedBuffer)>();
    shared::<Profiler>();
    shared::<(Tensor, TensorView<'static>, TensorViewMut<'static>)>();
};
