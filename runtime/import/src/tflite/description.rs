//! A TFLite model as plain data. Every tensor index in it is in range.

use std::collections::HashMap;
use std::sync::Arc;

use tenon_graph::{Constant, DataType, Quantization, Shape, Tensor, TensorId, TensorInfo};

use super::options::Options;
use crate::error::bail;
use crate::lower::to_f64s;
use crate::tracer::Tracer;
use crate::{PortMetadata, Result};

pub(super) struct Description {
    pub subgraphs: Vec<Subgraph>,
    pub signatures: Vec<Signature>,
    /// By subgraph and tensor.
    pub metadata: HashMap<(usize, usize), PortMetadata>,
}

/// A named way into the model, with its own names for a subgraph's inputs and outputs.
pub(super) struct Signature {
    pub key: String,
    pub subgraph: usize,
    pub inputs: Vec<(String, usize)>,
    pub outputs: Vec<(String, usize)>,
}

/// Nodes, and the tensors that their indices refer to.
#[derive(Default)]
pub struct Subgraph {
    /// Every tensor.
    pub tensors: Vec<Declared>,
    /// Those that the caller gives.
    pub inputs: Vec<usize>,
    /// Those that the caller gets.
    pub outputs: Vec<usize>,
    /// In an order in which they can run.
    pub nodes: Vec<Node>,
}

/// One use of an operator.
#[derive(Clone)]
pub struct Node {
    /// Its position in the subgraph, as the file or the interpreter has it.
    pub index: usize,
    /// What errors call it, and the name of its layers.
    pub name: Arc<str>,
    /// The operator.
    pub code: Code,
    /// The version of the operator that it needs.
    pub version: i32,
    /// A builtin operator's options.
    pub options: Options,
    /// A field that is set, and that Tenon does not know. It may change what the node means.
    pub unknown_field: Option<String>,
    /// `None` where an optional input is left out.
    pub inputs: Vec<Option<usize>>,
    /// The tensors that it writes.
    pub outputs: Vec<usize>,
    /// Tensors that only carry the quantization of an operator's inner results.
    pub intermediates: Vec<usize>,
}

/// An operator.
#[derive(Clone, PartialEq)]
pub enum Code {
    /// By the format's number.
    Builtin(i32),
    /// By name.
    Custom {
        /// The name.
        name: String,
        /// Bytes that only the operator understands.
        options: Vec<u8>,
    },
}

/// What a tensor holds.
#[derive(Clone, PartialEq)]
pub enum Content {
    /// Elements that Tenon has.
    Numbers(DataType),
    /// Pairs of `Float32`.
    Complex,
    /// The handle of a variable.
    Resource,
    /// Something that Tenon lacks, by a name that completes "it needs tensors of".
    Unsupported(String),
}

/// A tensor as the model declares it. Only the shapes of inputs and constants can be relied on.
#[derive(Clone)]
pub struct Declared {
    /// The name, which need not be unique.
    pub name: Arc<str>,
    /// The type of its elements.
    pub content: Content,
    /// The size along each axis.
    pub shape: Shape,
    /// The axes whose size in `shape` is only a default.
    pub open_axes: Vec<usize>,
    /// Whether an empty `shape` means a scalar, rather than that nobody wrote one.
    pub has_rank: bool,
    /// What its integers stand for.
    pub quantization: Option<Quantization>,
    /// The data of a constant.
    pub data: Option<Constant>,
    /// Whether operators update it in place, and it lasts from run to run.
    pub is_variable: bool,
}

impl Declared {
    /// A tensor of a known shape, without data.
    pub fn new(name: &str, info: &TensorInfo) -> Self {
        Self {
            name: name.into(),
            content: Content::Numbers(info.data_type()),
            shape: info.shape().into(),
            open_axes: Vec::new(),
            has_rank: true,
            quantization: info.quantization().cloned(),
            data: None,
            is_variable: false,
        }
    }

    /// A constant that the model itself lacks.
    pub(super) fn constant(name: &str, tensor: Tensor) -> Self {
        let declared = Self::new(name, tensor.info());
        Self { data: Some(tensor.into()), ..declared }
    }

    pub(crate) fn data_type(&self) -> Result<DataType> {
        match &self.content {
            Content::Numbers(data_type) => Ok(*data_type),
            Content::Complex => bail!("it cannot take complex numbers"),
            Content::Resource => bail!("it cannot take the handle of a variable"),
            Content::Unsupported(what) => bail!("it needs tensors of {what}"),
        }
    }

    pub(super) fn is_quantized(&self) -> bool {
        self.quantization.is_some() && self.data_type().is_ok_and(DataType::is_integer)
    }

    /// Floats can carry a leftover quantization, which this leaves out.
    pub fn info(&self) -> Result<TensorInfo> {
        let quantization = self.quantization.clone().filter(|_| self.is_quantized());
        Ok(TensorInfo::new(self.data_type()?, &self.shape).with_quantization(quantization))
    }

    /// Adds it as a constant. One without data is all zeros.
    pub(super) fn add_to(&self, tracer: &mut Tracer) -> Result<TensorId> {
        let data = match &self.data {
            Some(data) => data.clone(),
            None => Tensor::zeros(self.info()?)?.into(),
        };
        Ok(tracer.shared_constant(self.name.clone(), self.info()?, data)?)
    }

    pub(super) fn element_count(&self) -> usize {
        self.shape.iter().fold(1, |count, &size| count.saturating_mul(size))
    }

    /// A copy of the data, if this is a constant.
    pub(super) fn value(&self) -> Result<Option<Tensor>> {
        let Some(data) = &self.data else { return Ok(None) };
        Ok(Some(Tensor::from_bytes(self.info()?, data.bytes()?)?))
    }

    /// The elements, if this is a constant that has `N` of them.
    pub(super) fn numbers<const N: usize>(&self) -> Option<[f64; N]> {
        let value = (self.element_count() == N).then(|| self.value().ok())???;
        to_f64s(&value).ok()?.try_into().ok()
    }
}

impl Subgraph {
    /// A tensor's index once for each time that a node reads it or the subgraph gives it back.
    pub(super) fn reads(&self) -> impl Iterator<Item = usize> {
        let by_nodes = self.nodes.iter().flat_map(|node| node.inputs.iter().flatten());
        by_nodes.chain(&self.outputs).copied()
    }

    /// Adds a tensor, and returns its index.
    pub(super) fn declare(&mut self, tensor: Declared) -> usize {
        self.tensors.push(tensor);
        self.tensors.len() - 1
    }
}

impl Node {
    /// A node of an operator's first version, without options.
    pub fn new(
        index: usize,
        name: &str,
        code: Code,
        inputs: Vec<Option<usize>>,
        outputs: Vec<usize>,
    ) -> Self {
        let (options, unknown_field, intermediates) = Default::default();
        let name = name.into();
        Self {
            index,
            name,
            code,
            version: 1,
            options,
            unknown_field,
            inputs,
            outputs,
            intermediates,
        }
    }

    /// The number of its inputs and outputs.
    pub(super) fn operand_count(&self) -> usize {
        self.inputs.len() + self.outputs.len()
    }

    pub(super) fn input(&self, position: usize) -> Option<usize> {
        *self.inputs.get(position)?
    }
}
