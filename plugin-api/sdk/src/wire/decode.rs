//! Graphs and tensors from the ABI's form. Whatever is read is validated again.

use std::ffi::c_char;
use std::sync::Arc;

use tenon_abi::{self as abi, TenonAttribute, TenonGraph, TenonTensor};
use tenon_graph::schema::{Attribute, Value};
use tenon_graph::{
    ConstantTensor, Error, Graph, GraphBuilder, Op, Result, Shape, TensorId, TensorInfo,
};

use super::constant::decode_constant;
use super::{TensorAttributes, slice, text};

/// A graph that has crossed the ABI.
pub struct DecodedGraph {
    /// The graph, with its layers in their order.
    pub graph: Graph,
    /// The sender's index of each tensor.
    pub indices: Vec<u32>,
}

/// Rebuilds a graph.
///
/// # Safety
///
/// Every pointer in `raw`, and in what it points at, must be as the ABI describes.
pub unsafe fn decode_graph(raw: &TenonGraph) -> Result<DecodedGraph> {
    // SAFETY: the caller's promise covers each list, name and constant that is read here.
    unsafe {
        let tensors = slice(raw.tensors, raw.tensor_count);
        let tensor = |index: u32| tensors.get(index as usize).ok_or_else(|| undefined(index));
        let mut names =
            Names { ids: vec![None; tensors.len()], indices: Vec::with_capacity(tensors.len()) };
        let mut builder = GraphBuilder::new();
        builder.reserve(tensors.len(), raw.layer_count as usize);
        for &index in slice(raw.inputs, raw.input_count) {
            let input = tensor(index)?;
            names.define(index, builder.input(name(input.name), decode_info(input)?)?)?;
        }
        for (index, tensor) in (0..).zip(tensors) {
            if let Some(constant) = tensor.constant.as_ref() {
                let info = decode_info(tensor)?;
                let data = decode_constant(&info, constant)?;
                names.define(index, builder.shared_constant(name(tensor.name), info, data)?)?;
            }
        }
        let (no_sources, mut inputs, mut outputs) = (Arc::default(), Vec::new(), Vec::new());
        for layer in slice(raw.layers, raw.layer_count) {
            let attributes = slice(layer.attributes, layer.attribute_count).iter();
            let attributes = attributes.map(|raw| decode_list(raw)).collect::<Result<Vec<_>>>()?;
            let op = Op::decode(layer.kind, &attributes)?;
            names.find(slice(layer.inputs, layer.input_count), &mut inputs)?;
            let (layer_name, indices) =
                (name(layer.name), slice(layer.outputs, layer.output_count));
            for &index in indices {
                let output = tensor(index)?;
                // Most tensors are named after the layer that writes them.
                let is_namesake = text(output.name).to_bytes() == layer_name.as_bytes();
                let own_name = if is_namesake { layer_name.clone() } else { name(output.name) };
                outputs.push((own_name, decode_info(output)?));
            }
            let sources = Arc::clone(&no_sources);
            let ids = builder.add_named(layer_name, sources, op, &inputs, outputs.drain(..))?;
            indices.iter().zip(ids).try_for_each(|(&index, &id)| names.define(index, id))?;
        }
        let mut outputs = Vec::new();
        names.find(slice(raw.outputs, raw.output_count), &mut outputs)?;
        Ok(DecodedGraph { graph: builder.finish(&outputs)?, indices: names.indices })
    }
}

unsafe fn name(raw: *const c_char) -> Arc<str> {
    // SAFETY: the callers pass the name of a valid tensor or layer.
    let text = unsafe { text(raw) };
    // `to_str` checks ASCII much faster than the lossy conversion does.
    text.to_str().map_or_else(|_| text.to_string_lossy().into(), Arc::from)
}

/// Between the sender's indices and the builder's ids.
struct Names {
    ids: Vec<Option<TensorId>>,
    indices: Vec<u32>,
}

impl Names {
    fn define(&mut self, index: u32, id: TensorId) -> Result<()> {
        self.indices.push(index);
        match self.ids[index as usize].replace(id) {
            None => Ok(()),
            Some(_) => Err(Error::Graph(format!("tensor {index} gets a value twice"))),
        }
    }

    /// Replaces the contents of `ids`.
    fn find(&self, indices: &[u32], ids: &mut Vec<TensorId>) -> Result<()> {
        ids.clear();
        for &index in indices {
            let id = self.ids.get(index as usize).copied().flatten();
            ids.push(id.ok_or_else(|| undefined(index))?);
        }
        Ok(())
    }
}

fn undefined(index: u32) -> Error {
    Error::Graph(format!("tensor {index} is used, but has no value"))
}

/// Reads a tensor's description.
///
/// # Safety
///
/// The lists in `raw` must be as the ABI describes.
pub unsafe fn decode_info(raw: &TenonTensor) -> Result<TensorInfo> {
    let mut attributes = TensorAttributes::default();
    // SAFETY: the caller's promise covers the lists, and what each attribute points at.
    let shape = unsafe {
        for attribute in slice(raw.attributes, raw.attribute_count) {
            if attribute.value_type == abi::TENON_ATTRIBUTE_TENSOR {
                attributes.tensors.push((attribute.key, decode_tensor(attribute)?));
            } else {
                attributes.lists.push(decode_list(attribute)?);
            }
        }
        slice(raw.shape, raw.rank)
    };
    let shape: Shape = shape.iter().map(|&size| size.try_into().unwrap_or(usize::MAX)).collect();
    attributes.into_info(raw.data_type, &shape)
}

unsafe fn decode_tensor(attribute: &TenonAttribute) -> Result<ConstantTensor> {
    // SAFETY: the caller passes an attribute of this type, which points at `count` valid tensors.
    unsafe {
        if let [raw] = slice::<TenonTensor>(attribute.values.cast(), attribute.count)
            && let (0, Some(constant)) = (raw.attribute_count, raw.constant.as_ref())
        {
            let info = decode_info(raw)?;
            let data = decode_constant(&info, constant)?;
            return ConstantTensor::new(info, data);
        }
    }
    let key = attribute.key;
    Err(Error::Encoding(format!("tensor attribute {key} must be one plain, constant tensor")))
}

unsafe fn decode_list(attribute: &TenonAttribute) -> Result<Attribute> {
    let &TenonAttribute { key, value_type, count, values } = attribute;
    // SAFETY: the callers pass a valid attribute, which points at `count` values of its type.
    let value = unsafe {
        match value_type {
            abi::TENON_ATTRIBUTE_INTS => Value::Ints(slice::<i64>(values.cast(), count).into()),
            abi::TENON_ATTRIBUTE_FLOATS => Value::Floats(slice::<f32>(values.cast(), count).into()),
            abi::TENON_ATTRIBUTE_BYTES => Value::Bytes(slice::<u8>(values.cast(), count).into()),
            _ => return Err(Error::Encoding(format!("attribute type {value_type} is unknown"))),
        }
    };
    Ok(Attribute { key, value })
}
