//! Reads ONNX files.
//!
//! At load, [`survey`] checks that the file is safe to decode. [`compile`] resolves every tensor
//! name to a number, its *slot*, inlines local functions, and has each operator in [`ops`] turn its
//! node's attributes into a *lowering*: a closure that adds the node's layers. [`trace`] then calls
//! the lowerings in order, once for each set of shapes.

mod arithmetic;
mod arrange;
mod call;
mod compile;
mod external;
mod foreign;
pub mod fragment;
mod growth;
mod literal;
mod metadata;
mod node;
mod ops;
mod order;
mod ports;
mod program;
mod proto;
mod small;
mod survey;
mod trace;
mod types;
mod typing;

use std::path::Path;

use bytes::Bytes;
use prost::Message;

use self::compile::Caches;
use self::external::ExternalFiles;
use self::literal::Literals;
use crate::budget::Budget;
use crate::error::{bail, ensure, invalid};
use crate::file::FileBytes;
use crate::model::Imported;
use crate::{ImportOptions, ModelMetadata, Result};

/// Whether the bytes begin as an ONNX model does, with a small version number or a producer's name.
pub(crate) fn recognizes(bytes: &[u8]) -> bool {
    matches!(bytes, [0x08, 1..=0x3f, ..] | [0x12, 0..=0x7f, ..])
}

pub(crate) fn import(
    file: &FileBytes,
    path: Option<&Path>,
    options: &ImportOptions,
    budget: &Budget,
) -> Result<Imported> {
    ensure!(options.signature.is_none(), "an ONNX model has no signatures to choose from");
    let model = decode(file, budget)?;
    let Some(graph) = &model.graph else {
        bail!("the ONNX model is truncated: it has no graph; download it again");
    };
    ensure!(
        !model.opsets.is_empty(),
        "the ONNX model is truncated: it names no opset; download it again"
    );
    let literals = Literals { file, budget, external: ExternalFiles::new(path, options.access()) };
    let caches = Caches { is_kept: options.kv_cache.is_some(), shared: 0 };
    compile::compile(graph, &model.opsets, &model.functions, literals, caches)
}

fn decode(file: &FileBytes, budget: &Budget) -> Result<proto::Model> {
    survey::check(file.bytes(), budget)?;
    proto::Model::decode(Bytes::from_owner(Owner(file.clone())))
        .map_err(|error| invalid!("the ONNX model is damaged ({error})"))
}

/// Reads the metadata of a file that [`import`] has accepted.
pub(crate) fn metadata(file: &FileBytes) -> Result<ModelMetadata> {
    metadata::read(Bytes::from_owner(Owner(file.clone())))
}

struct Owner(FileBytes);

impl AsRef<[u8]> for Owner {
    fn as_ref(&self) -> &[u8] {
        self.0.bytes()
    }
}
