//! Graphs and tensors in the ABI's form. No constant's data is copied.
//!
//! Each encoder is given the ABI level of its receiver, and refuses whatever is newer. A C plugin
//! trusts what it is given, and would misread it.

use std::ffi::CString;

use tenon_abi::{self as abi, TenonAttribute, TenonConstant, TenonGraph, TenonLayer, TenonTensor};
use tenon_graph::schema::{Attribute, Level, Value};
use tenon_graph::{Granularity, Graph, Layer, TensorId, TensorInfo};

use super::c_string;
use super::constant::encode_constant;
use crate::{Error, Result};

/// Fails unless a receiver of this ABI level understands all of `graph`.
pub fn check_level(graph: &Graph, receiver: Level) -> Result<()> {
    require("layer", graph.level(), receiver)
}

fn require(subject: &str, needed: Level, receiver: Level) -> Result<()> {
    if needed <= receiver {
        return Ok(());
    }
    Err(Error::unsupported(format!(
        "the {subject} needs ABI level {needed}, and the receiver has level {receiver}"
    )))
}

// Everything that a raw struct points at is in a `Vec` or `CString`, whose data does not move.

struct EncodedAttributes {
    raw: Vec<TenonAttribute>,
    _values: Vec<Attribute>,
}

impl EncodedAttributes {
    fn new(values: Vec<Attribute>) -> Self {
        let encode = |Attribute { key, value }: &Attribute| {
            let (value_type, count, values) = match value {
                Value::Ints(ints) => (abi::TENON_ATTRIBUTE_INTS, ints.len(), ints.as_ptr().cast()),
                Value::Floats(floats) => {
                    (abi::TENON_ATTRIBUTE_FLOATS, floats.len(), floats.as_ptr().cast())
                }
                Value::Bytes(bytes) => {
                    (abi::TENON_ATTRIBUTE_BYTES, bytes.len(), bytes.as_ptr().cast())
                }
            };
            TenonAttribute { key: *key, value_type, count: count as u64, values }
        };
        Self { raw: values.iter().map(encode).collect(), _values: values }
    }
}

/// Owns what a `TenonTensor` points at.
pub struct EncodedTensor {
    name: CString,
    data_type: u32,
    shape: Vec<u64>,
    attributes: EncodedAttributes,
}

impl EncodedTensor {
    /// Encodes a description for a receiver of this ABI level.
    pub fn new(name: &str, info: &TensorInfo, receiver: Level) -> Result<Self> {
        require("tensor", info.level(), receiver).map(|()| Self::unchecked(name, info))
    }

    fn unchecked(name: &str, info: &TensorInfo) -> Self {
        Self {
            name: c_string(name),
            data_type: info.data_type() as u32,
            shape: info.shape().iter().map(|&size| size as u64).collect(),
            attributes: EncodedAttributes::new(Self::attributes(info)),
        }
    }

    /// A tensor's quantization as keyed attributes.
    pub fn attributes(info: &TensorInfo) -> Vec<Attribute> {
        let Some(quantization) = info.quantization() else { return Vec::new() };
        let one =
            |key, size: usize| Attribute { key, value: Value::Ints([size as i64][..].into()) };
        let scales = Value::Floats(quantization.scales().into());
        let mut attributes = vec![Attribute { key: abi::TENON_TENSOR_SCALES, value: scales }];
        if quantization.zero_points().iter().any(|&zero_point| zero_point != 0) {
            let value = Value::Ints(quantization.zero_points().iter().map(|&z| z.into()).collect());
            attributes.push(Attribute { key: abi::TENON_TENSOR_ZERO_POINTS, value });
        }
        match quantization.granularity() {
            Granularity::Axis(axis) => attributes.push(one(abi::TENON_TENSOR_QUANTIZED_AXIS, axis)),
            Granularity::Block { axis, size } => attributes.extend([
                one(abi::TENON_TENSOR_QUANTIZED_AXIS, axis),
                one(abi::TENON_TENSOR_BLOCK_SIZE, size),
            ]),
            Granularity::Tensor => {}
            other => unreachable!("{other:?} has no encoding"),
        }
        attributes
    }

    /// Valid for as long as `self`.
    pub fn raw(&self) -> TenonTensor {
        TenonTensor {
            name: self.name.as_ptr(),
            shape: self.shape.as_ptr(),
            attributes: self.attributes.raw.as_ptr(),
            constant: std::ptr::null(),
            data_type: self.data_type,
            rank: self.shape.len() as u32,
            attribute_count: self.attributes.raw.len() as u32,
        }
    }
}

struct EncodedLayer {
    name: CString,
    kind: u32,
    inputs: Vec<u32>,
    outputs: Vec<u32>,
    attributes: EncodedAttributes,
}

impl EncodedLayer {
    fn new(layer: &Layer) -> Self {
        Self {
            name: c_string(&layer.name),
            kind: layer.op.schema().kind,
            inputs: indices(&layer.inputs),
            outputs: indices(&layer.outputs),
            attributes: EncodedAttributes::new(layer.op.attributes()),
        }
    }

    fn raw(&self) -> TenonLayer {
        TenonLayer {
            name: self.name.as_ptr(),
            inputs: self.inputs.as_ptr(),
            outputs: self.outputs.as_ptr(),
            attributes: self.attributes.raw.as_ptr(),
            kind: self.kind,
            input_count: self.inputs.len() as u32,
            output_count: self.outputs.len() as u32,
            attribute_count: self.attributes.raw.len() as u32,
        }
    }
}

/// Owns what a `TenonGraph` points at, except the constants, which it borrows. A tensor's index
/// is that of its [`TensorId`].
pub struct EncodedGraph<'a> {
    tensors: Vec<TenonTensor>,
    layers: Vec<TenonLayer>,
    inputs: Vec<u32>,
    outputs: Vec<u32>,
    _parts: (Vec<EncodedTensor>, Vec<Option<TenonConstant>>, Vec<EncodedLayer>, &'a Graph),
}

impl<'a> EncodedGraph<'a> {
    /// Encodes a graph, with the data of all its constants, for a receiver of this ABI level.
    pub fn new(graph: &'a Graph, receiver: Level) -> Result<Self> {
        check_level(graph, receiver)?;
        let mut constants = graph.operands().iter().filter_map(|o| o.constant.as_ref());
        constants.try_for_each(|constant| constant.bytes().map(drop))?;
        Ok(Self::unchecked(graph))
    }

    /// Like [`new`](Self::new), for a receiver that loads deferred constants itself.
    pub fn deferring(graph: &'a Graph, receiver: Level) -> Result<Self> {
        check_level(graph, receiver).map(|()| Self::unchecked(graph))
    }

    fn unchecked(graph: &'a Graph) -> Self {
        let operands = graph.operands().iter();
        let tensors: Vec<_> =
            operands.clone().map(|o| EncodedTensor::unchecked(&o.name, &o.info)).collect();
        let constants: Vec<_> =
            operands.map(|o| o.constant.as_ref().map(encode_constant)).collect();
        let layers: Vec<_> = graph.layers().iter().map(EncodedLayer::new).collect();
        let join = |(tensor, constant): (&EncodedTensor, &Option<TenonConstant>)| TenonTensor {
            constant: constant.as_ref().map_or(std::ptr::null(), std::ptr::from_ref),
            ..tensor.raw()
        };
        Self {
            tensors: tensors.iter().zip(&constants).map(join).collect(),
            layers: layers.iter().map(EncodedLayer::raw).collect(),
            inputs: indices(graph.inputs()),
            outputs: indices(graph.outputs()),
            _parts: (tensors, constants, layers, graph),
        }
    }

    /// Valid for as long as `self`.
    pub fn raw(&self) -> TenonGraph {
        TenonGraph {
            tensors: self.tensors.as_ptr(),
            layers: self.layers.as_ptr(),
            inputs: self.inputs.as_ptr(),
            outputs: self.outputs.as_ptr(),
            tensor_count: self.tensors.len() as u32,
            layer_count: self.layers.len() as u32,
            input_count: self.inputs.len() as u32,
            output_count: self.outputs.len() as u32,
        }
    }
}

fn indices(ids: &[TensorId]) -> Vec<u32> {
    ids.iter().map(|id| id.index() as u32).collect()
}

#[cfg(test)]
mod tests {
    use tenon_graph::layers::UnaryFunction;
    use tenon_graph::{DataType, GraphBuilder};

    use super::*;

    #[test]
    fn nothing_is_encoded_for_a_receiver_of_a_lower_level() {
        let (mut builder, info) = (GraphBuilder::new(), TensorInfo::new(DataType::Float32, [2]));
        let x = builder.input("x", info.clone()).unwrap();
        let y = builder.add(UnaryFunction::Neg, &[x]).unwrap();
        let graph = builder.finish(&[y]).unwrap();
        let refusals = |level| {
            let errors = [
                EncodedGraph::new(&graph, level).err(),
                EncodedGraph::deferring(&graph, level).err(),
                EncodedTensor::new("x", &info, level).err(),
            ];
            errors.map(|error| error.map(|error| error.kind()))
        };
        assert_eq!(refusals(0), [Some(crate::ErrorKind::Unsupported); 3]);
        assert_eq!(refusals(1), [None; 3]);
    }
}
