//! Graphs and tensors in the ABI's form. No constant's data is copied.
//!
//! Each encoder is given the ABI level of its receiver, and refuses whatever is newer. A C plugin
//! trusts what it is given, and would misread it.

use std::ops::Range;

use tenon_abi::{self as abi, TenonAttribute, TenonConstant, TenonGraph, TenonLayer, TenonTensor};
use tenon_graph::schema::{Attribute, Level, Value};
use tenon_graph::{DataType, Granularity, Graph, Layer, Operand, TensorId, TensorInfo};

use super::c_string;
use super::constant::encode_constant;
use crate::{Error, Result};

/// Fails unless a receiver of this ABI level understands all of `graph`.
pub fn check_level(graph: &Graph, receiver: Level) -> Result<()> {
    if receiver >= abi::TENON_NEWEST_LEVEL {
        return Ok(());
    }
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

/// The text and the lists that raw structs point at, each kind in one allocation. The structs are
/// made only once the pools are complete, since a pool moves as it grows.
#[derive(Default)]
struct Pools {
    names: Vec<u8>,
    sizes: Vec<u64>,
    indices: Vec<u32>,
    attributes: Vec<Attribute>,
    raw_attributes: Vec<TenonAttribute>,
}

/// Where the parts of a tensor or a layer begin in the pools.
struct Entry {
    name: usize,
    /// A tensor's shape, or a layer's inputs followed by its outputs.
    list: usize,
    attributes: Range<usize>,
}

impl Pools {
    fn add_tensor(&mut self, name: &str, info: &TensorInfo) -> Entry {
        let entry = self.add(name, self.sizes.len(), EncodedTensor::attributes(info));
        self.sizes.extend(info.shape().iter().map(|&size| size as u64));
        entry
    }

    fn add_layer(&mut self, layer: &Layer) -> Entry {
        let entry = self.add(&layer.name, self.indices.len(), layer.op.attributes());
        self.indices.extend(layer.inputs.iter().chain(&layer.outputs).map(index));
        entry
    }

    fn add(&mut self, name: &str, list: usize, attributes: Vec<Attribute>) -> Entry {
        let (start, first) = (self.names.len(), self.attributes.len());
        if name.as_bytes().contains(&0) {
            self.names.extend(c_string(name).as_bytes());
        } else {
            self.names.extend(name.as_bytes());
        }
        self.names.push(0);
        self.attributes.extend(attributes);
        Entry { name: start, list, attributes: first..self.attributes.len() }
    }

    fn complete(&mut self) {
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
        self.raw_attributes = self.attributes.iter().map(encode).collect();
    }

    fn tensor(&self, entry: &Entry, data_type: DataType, rank: usize) -> TenonTensor {
        TenonTensor {
            name: self.names[entry.name..].as_ptr().cast(),
            shape: self.sizes[entry.list..].as_ptr(),
            attributes: self.raw_attributes[entry.attributes.clone()].as_ptr(),
            constant: std::ptr::null(),
            data_type: data_type as u32,
            rank: rank as u32,
            attribute_count: entry.attributes.len() as u32,
        }
    }

    fn layer(&self, entry: &Entry, layer: &Layer) -> TenonLayer {
        TenonLayer {
            name: self.names[entry.name..].as_ptr().cast(),
            inputs: self.indices[entry.list..].as_ptr(),
            outputs: self.indices[entry.list + layer.inputs.len()..].as_ptr(),
            attributes: self.raw_attributes[entry.attributes.clone()].as_ptr(),
            kind: layer.op.schema().kind,
            input_count: layer.inputs.len() as u32,
            output_count: layer.outputs.len() as u32,
            attribute_count: entry.attributes.len() as u32,
        }
    }
}

/// Owns what a `TenonTensor` points at.
pub struct EncodedTensor {
    pools: Pools,
    entry: Entry,
    data_type: DataType,
}

impl EncodedTensor {
    /// Encodes a description for a receiver of this ABI level.
    pub fn new(name: &str, info: &TensorInfo, receiver: Level) -> Result<Self> {
        require("tensor", info.level(), receiver)?;
        let mut pools = Pools::default();
        let entry = pools.add_tensor(name, info);
        pools.complete();
        Ok(Self { pools, entry, data_type: info.data_type() })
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
        self.pools.tensor(&self.entry, self.data_type, self.pools.sizes.len())
    }
}

/// Owns what a `TenonGraph` points at, except the constants, which it borrows. A tensor's index
/// is that of its [`TensorId`].
pub struct EncodedGraph<'a> {
    tensors: Vec<TenonTensor>,
    layers: Vec<TenonLayer>,
    inputs: Vec<u32>,
    outputs: Vec<u32>,
    _parts: (Pools, Vec<TenonConstant>, &'a Graph),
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
        let (operands, mut pools) = (graph.operands(), Pools::default());
        let tensors: Vec<_> = operands.iter().map(|o| pools.add_tensor(&o.name, &o.info)).collect();
        let layers: Vec<_> = graph.layers().iter().map(|layer| pools.add_layer(layer)).collect();
        pools.complete();
        let constants: Vec<_> =
            operands.iter().filter_map(|o| o.constant.as_ref().map(encode_constant)).collect();
        let mut unused = constants.iter();
        let tensor = |(entry, Operand { info, constant, .. }): (&Entry, &Operand)| TenonTensor {
            constant: (constant.as_ref().and_then(|_| unused.next()))
                .map_or(std::ptr::null(), std::ptr::from_ref),
            ..pools.tensor(entry, info.data_type(), info.rank())
        };
        Self {
            tensors: tensors.iter().zip(operands).map(tensor).collect(),
            layers: layers.iter().zip(graph.layers()).map(|(at, it)| pools.layer(at, it)).collect(),
            inputs: graph.inputs().iter().map(index).collect(),
            outputs: graph.outputs().iter().map(index).collect(),
            _parts: (pools, constants, graph),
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

fn index(id: &TensorId) -> u32 {
    id.index() as u32
}

#[cfg(test)]
mod tests {
    use tenon_graph::GraphBuilder;
    use tenon_graph::layers::UnaryFunction;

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
