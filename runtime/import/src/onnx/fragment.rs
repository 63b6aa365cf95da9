//! Makes a model of a *fragment*: nodes that ONNX Runtime has already parsed and optimized.
//!
//! This serves Tenon's own execution provider, and may change in any release.

use std::collections::HashMap;
use std::path::{Path, PathBuf};

use bytes::Bytes;
use prost::Message;
use tenon_graph::{DataType, TensorInfo};

use super::compile::{self, Caches};
use super::external::ExternalFiles;
use super::literal::Literals;
pub use super::order::reads;
pub use super::proto::{
    Attribute, AttributeKind, Dimension, Graph, Node, Opset, Shape, Tensor, TensorType, Type,
    ValueInfo,
};
pub use super::types::port;
use super::{decode, proto, types};
use crate::budget::Budget;
use crate::error::invalid;
use crate::file::{FileBytes, LARGE, ModelFile};
use crate::model::cache_ports::CachePorts;
use crate::{ImportOptions, Model, Result};

/// The version of the format that [`Weights::encode`] states.
const IR_VERSION: i64 = 10;

/// A graph whose constants come from one [`Weights`]. Its clones share their data.
#[derive(Clone)]
pub struct Fragment {
    /// The nodes, with their ports and constants.
    pub graph: Graph,
    /// The version of each domain.
    pub opsets: Vec<Opset>,
}

/// Keeps the constants that a host lends, which die when the host's graph does.
///
/// Backends pack weights and drop them, so a copy in memory would hold them twice. A large constant
/// that the model's files hold, byte for byte, is therefore read from there when it is needed.
pub struct Weights {
    options: ImportOptions,
    /// The model's file, until the first large constant has it opened.
    unopened: Option<PathBuf>,
    /// Empty unless that has succeeded.
    file: FileBytes,
    external: ExternalFiles,
    /// The file's tensors, by name.
    stored: HashMap<String, Tensor>,
}

impl Weights {
    /// For a model that the host has read from `path`, or from memory.
    pub fn new(path: Option<PathBuf>, options: &ImportOptions) -> Self {
        let mut options = options.clone();
        options.limits = options.fitted_limits();
        Self {
            external: ExternalFiles::new(path.as_deref(), options.access()),
            unopened: path.filter(|_| !options.copy),
            file: FileBytes::new([]),
            stored: HashMap::new(),
            options,
        }
    }

    /// The graph of an ONNX model that has been opened, with its weights.
    pub fn of(model: &Model, options: &ImportOptions) -> Result<(Self, Fragment)> {
        let mut weights =
            Self { unopened: None, ..Self::new(model.path().map(Into::into), options) };
        let fragment =
            weights.read(model.file().ok_or_else(|| invalid!("it is no ONNX model"))?)?;
        Ok((weights, fragment))
    }

    /// The tensor that `header` describes, with `bytes` as its data.
    pub fn keep(&mut self, header: Tensor, bytes: &[u8]) -> Result<Tensor> {
        if bytes.len() >= LARGE {
            if let Some(path) = self.unopened.take()
                && let Err(error) = self.open(&path)
            {
                tracing::debug!("the weights are copied to memory: {error}");
            }
            if let Some(stored) = self.find(&header, bytes) {
                return Ok(stored);
            }
        }
        with_copy(header, bytes)
    }

    /// The fragment as a model.
    ///
    /// Its last `shared_caches` inputs are pasts of `GroupQueryAttention` with room for all tokens,
    /// and its last outputs their presents. Only the new rows of those are written, in place.
    pub fn model(
        &self,
        Fragment { graph, opsets }: &Fragment,
        shared_caches: usize,
    ) -> Result<Model> {
        let budget = Budget::new(self.options.limits);
        let literals =
            Literals { file: &self.file, budget: &budget, external: self.external.clone() };
        let caches = Caches { is_kept: false, shared: shared_caches };
        let mut imported = compile::compile(graph, opsets, &[], literals, caches)?;
        if shared_caches == 0 {
            imported.cache = CachePorts::fed(&imported);
        }
        // The model is asked why a read of its weights has failed, so it must know this file too.
        imported.external.insert(String::new(), self.file.whole().clone());
        Ok(Model::without_file(imported).with_limits(self.options.limits))
    }

    /// The fragment as an ONNX file that holds its weights.
    pub fn encode(&self, fragment: &Fragment) -> Result<Vec<u8>> {
        let Fragment { mut graph, opsets } = fragment.clone();
        let budget = Budget::new(self.options.limits);
        let mut literals =
            Literals { file: &self.file, budget: &budget, external: self.external.clone() };
        for_each_tensor(&mut graph, &mut |tensor| {
            if tensor.is_external || !tensor.raw.is_empty() {
                let data = literals.dense(tensor)?.data.load()?;
                (tensor.raw, tensor.is_external) = (Bytes::copy_from_slice(data.bytes()?), false);
                tensor.external.clear();
            }
            Ok(())
        })?;
        let model = proto::Model {
            ir_version: IR_VERSION,
            graph: Some(graph),
            opsets,
            functions: Vec::new(),
        };
        Ok(model.encode_to_vec())
    }

    fn read(&mut self, file: &ModelFile) -> Result<Fragment> {
        let file = FileBytes::of(file, &self.options.limits)?;
        let proto::Model { graph, opsets, .. } = decode(&file, &Budget::new(self.options.limits))?;
        self.file = file;
        Ok(Fragment { graph: graph.unwrap_or_default(), opsets })
    }

    fn open(&mut self, path: &Path) -> Result<()> {
        let mut graph =
            self.read(&ModelFile::open(path, self.options.access(), |_| Ok(()))?)?.graph;
        for_each_tensor(&mut graph, &mut |tensor| {
            // One that is written as a list of numbers has been decoded into memory.
            if tensor.is_external || !tensor.raw.is_empty() {
                self.stored.insert(tensor.name.clone(), std::mem::take(tensor));
            }
            Ok(())
        })
    }

    /// The file's tensor of this name, unless the host has changed or replaced it.
    fn find(&mut self, header: &Tensor, bytes: &[u8]) -> Option<Tensor> {
        let stored = self.stored.get(&header.name)?;
        if (stored.data_type, &stored.shape) != (header.data_type, &header.shape) {
            return None;
        }
        let budget = Budget::new(self.options.limits);
        let mut literals =
            Literals { file: &self.file, budget: &budget, external: self.external.clone() };
        let literal = literals.dense(stored);
        self.external = literals.external;
        (literal.ok()?.data.load().ok()?.bytes().ok()? == bytes).then(|| stored.clone())
    }
}

/// The tensor that `header` describes, with a copy of `bytes` as its data.
pub fn with_copy(header: Tensor, bytes: &[u8]) -> Result<Tensor> {
    // This memory is aligned for any type, so the importer uses it in place.
    let copy =
        tenon_graph::Tensor::from_bytes(TensorInfo::new(DataType::Uint8, [bytes.len()]), bytes)?;
    Ok(Tensor { raw: Bytes::from_owner(copy), ..header })
}

/// The data type with this ONNX number.
pub fn data_type(code: i32) -> Result<DataType> {
    types::data_type(code.into())
}

/// Visits the dense tensors of a graph and its subgraphs. That of a `Constant` node is named after
/// the node's output, as it is once ONNX Runtime has made an initializer of it.
fn for_each_tensor(
    graph: &mut Graph,
    visit: &mut dyn FnMut(&mut Tensor) -> Result<()>,
) -> Result<()> {
    graph.initializers.iter_mut().try_for_each(&mut *visit)?;
    for Node { operator, outputs, attributes, .. } in &mut graph.nodes {
        for Attribute { tensor, graph, .. } in attributes {
            if let Some(tensor) = tensor {
                if let ("Constant", [output]) = (&**operator, &**outputs) {
                    tensor.name.clone_from(output);
                }
                visit(tensor)?;
            }
            graph.iter_mut().try_for_each(|graph| for_each_tensor(graph, visit))?;
        }
    }
    Ok(())
}
