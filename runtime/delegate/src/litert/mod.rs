//! LiteRT's side: its structs, and what they hold in the importer's terms.
//!
//! The `ai-edge-litert` wheel exports no functions, so everything goes through a [`Context`].

pub mod abi;
mod context;
mod parameters;
mod quant_spec;
mod tensors;

pub use context::{Context, Partition, c_text, text};
