//! Tenon as a plugin execution provider of ONNX Runtime.
//!
//! ONNX Runtime offers a graph, and later asks for the partitions that were claimed. `ort` holds all
//! that touches its C API, and reads the graph into the importer's terms. `selection` finds the
//! partitions that the backends take, and a `kernel` runs each.

mod entries;
mod ep_context;
mod graph;
mod kernel;
mod options;
mod ort;
mod partition;
mod provider;
mod selection;
mod shared_cache;
mod trial;
mod wheel;

/// The provider's name, whatever name its library is registered under.
const NAME: &std::ffi::CStr = c"TenonExecutionProvider";
