//! Reads TFLite models.
//!
//! [`read`] turns the file into a [`description`], and is all that knows of FlatBuffers. [`ops`]
//! says which layers each operator becomes. [`program`] joins the two at load, and [`walk`] lowers
//! the result for each set of shapes. The LiteRT delegate enters at [`fragment`], and Android's
//! operations through [`dialect`].

mod description;
pub(crate) mod dialect;
pub mod fragment;
mod ops;
mod options;
mod program;
mod quantization;
mod read;
mod rewrite;
mod sparse;
mod state;
mod values;
mod walk;

use crate::budget::Budget;
use crate::file::FileBytes;
use crate::model::Imported;
use crate::{ImportOptions, ModelMetadata, Result};

/// Whether `bytes` carry TFLite's file identifier.
pub(crate) fn recognizes(bytes: &[u8]) -> bool {
    bytes.get(4..8) == Some(b"TFL3")
}

pub(crate) fn import(
    file: &FileBytes,
    options: &ImportOptions,
    budget: &Budget,
) -> Result<Imported> {
    program::import(read::model(file, budget)?, options.signature.as_deref(), &ops::prepare, budget)
}

/// Reads the metadata of a file that [`import`] has accepted.
pub(crate) fn metadata(file: &FileBytes, options: &ImportOptions) -> Result<ModelMetadata> {
    read::model_metadata(file.bytes(), options.signature.as_deref())
}
