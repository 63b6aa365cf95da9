//! Graphs and tensors in the ABI's form. No constant's data is copied.
//!
//! Each encoder is given the ABI level of its receiver, and refuses whatever is newer. A C plugin
//! trusts what it is given, and would misread it.

use std::ops::Range;

use tenon_abi::{self as abi, TenonAttribute, TenonConstant, TenonGraph, TenonLayer, TenonTensor};
use tenon_graph::schema::{Attribute, Level, Value};
use tenon_graph::{
    ConstantTensor, DataType, Graph, Layer, Operand, Quantization, TensorId, TensorInfo,
};

use super::constant::encode_constant;
use super::quantization::STORED_SINCE;
use super::{TensorAttributes, c_string};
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

/// Reads and checks the stored scales for a receiver that is sent them, and cannot load them itself.
fn keep_in_memory(quantization: &Quantization, receiver: Level) -> Result<()> {
    if receiver >= STORED_SINCE {
        quantization.constants().try_for_each(|constant| constant.bytes().map(drop))?;
        quantization.load()?;
    }
    Ok(())
}

/// The text and the lists that raw structs point at, each kind in one allocation. The structs are
/// made only once the pools are complete, since a pool moves as it grows.
#[derive(Default)]
struct Pools {
    names: Vec<u8>,
    sizes: Vec<u64>,
    indices: Vec<u32>,
    attributes: Vec<Pooled>,
    /// The tensors that are attributes, each with the start of its shape.
    parameters: Vec<(usize, ConstantTensor)>,
    raw_attributes: Vec<TenonAttribute>,
    raw_parameters: Vec<TenonTensor>,
    raw_constants: Vec<TenonConstant>,
}

enum Pooled {
    List(Attribute),
    /// The key, and an index into the parameters.
    Tensor(u32, usize),
}

/// Where the parts of a tensor or a layer begin in the pools.
struct Entry {
    name: usize,
    /// A tensor's shape, or a layer's inputs followed by its outputs.
    list: usize,
    attributes: Range<usize>,
}

impl Pools {
    fn add_tensor(&mut self, name: &str, info: &TensorInfo, receiver: Level) -> Result<Entry> {
        let TensorAttributes { lists, tensors } = TensorAttributes::for_level(info, receiver)?;
        let first = self.attributes.len();
        for (key, tensor) in tensors {
            let shape = self.add_shape(tensor.info());
            self.attributes.push(Pooled::Tensor(key, self.parameters.len()));
            self.parameters.push((shape, tensor));
        }
        let shape = self.add_shape(info);
        let entry = self.add(name, shape, lists);
        Ok(Entry { attributes: first..entry.attributes.end, ..entry })
    }

    fn add_shape(&mut self, info: &TensorInfo) -> usize {
        self.sizes.extend(info.shape().iter().map(|&size| size as u64));
        self.sizes.len() - info.rank()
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
        self.attributes.extend(attributes.into_iter().map(Pooled::List));
        Entry { name: start, list, attributes: first..self.attributes.len() }
    }

    fn complete(&mut self) {
        let parameters = || self.parameters.iter();
        self.raw_constants = parameters().map(|(_, it)| encode_constant(it.data())).collect();
        let parameter = |((shape, tensor), constant): (&(usize, ConstantTensor), _)| TenonTensor {
            name: c"".as_ptr(),
            shape: self.sizes[*shape..].as_ptr(),
            attributes: std::ptr::null(),
            constant: std::ptr::from_ref(constant),
            data_type: tensor.info().data_type() as u32,
            rank: tensor.info().rank() as u32,
            attribute_count: 0,
        };
        self.raw_parameters = parameters().zip(&self.raw_constants).map(parameter).collect();
        let encode = |attribute: &Pooled| match attribute {
            Pooled::List(list) => encode_list(list),
            &Pooled::Tensor(key, index) => TenonAttribute {
                key,
                value_type: abi::TENON_ATTRIBUTE_TENSOR,
                count: 1,
                values: self.raw_parameters[index..].as_ptr().cast(),
            },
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

fn encode_list(Attribute { key, value }: &Attribute) -> TenonAttribute {
    let (value_type, count, values) = match value {
        Value::Ints(ints) => (abi::TENON_ATTRIBUTE_INTS, ints.len(), ints.as_ptr().cast()),
        Value::Floats(reals) => (abi::TENON_ATTRIBUTE_FLOATS, reals.len(), reals.as_ptr().cast()),
        Value::Bytes(bytes) => (abi::TENON_ATTRIBUTE_BYTES, bytes.len(), bytes.as_ptr().cast()),
    };
    TenonAttribute { key: *key, value_type, count: count as u64, values }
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
        info.quantization().map_or(Ok(()), |it| keep_in_memory(it, receiver))?;
        let mut pools = Pools::default();
        let entry = pools.add_tensor(name, info, receiver)?;
        pools.complete();
        Ok(Self { pools, entry, data_type: info.data_type() })
    }

    /// Valid for as long as `self`.
    pub fn raw(&self) -> TenonTensor {
        self.pools.tensor(&self.entry, self.data_type, self.pools.sizes.len() - self.entry.list)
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
        graph.quantizations().try_for_each(|it| keep_in_memory(it, receiver))?;
        Self::unchecked(graph, receiver)
    }

    /// Like [`new`](Self::new), for a receiver that loads deferred constants itself.
    pub fn deferring(graph: &'a Graph, receiver: Level) -> Result<Self> {
        check_level(graph, receiver).and_then(|()| Self::unchecked(graph, receiver))
    }

    fn unchecked(graph: &'a Graph, receiver: Level) -> Result<Self> {
        let (operands, mut pools) = (graph.operands(), Pools::default());
        let mut tensors = Vec::with_capacity(operands.len());
        for Operand { name, info, .. } in operands {
            tensors.push(pools.add_tensor(name, info, receiver)?);
        }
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
        Ok(Self {
            tensors: tensors.iter().zip(operands).map(tensor).collect(),
            layers: layers.iter().zip(graph.layers()).map(|(at, it)| pools.layer(at, it)).collect(),
            inputs: graph.inputs().iter().map(index).collect(),
            outputs: graph.outputs().iter().map(index).collect(),
            _parts: (pools, constants, graph),
        })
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
