//! Graphs and tensors from the ABI's form. Whatever is read is validated again.

use std::ffi::c_char;
use std::sync::Arc;

use tenon_abi::{self as abi, TenonAttribute, TenonGraph, TenonTensor};
use tenon_graph::schema::{Attribute, Value};
use tenon_graph::{
    DataType, Error, Granularity, Graph, GraphBuilder, Op, Quantization, Result, Shape, TensorId,
    TensorInfo,
};

use super::constant::decode_constant;
use super::{slice, text};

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
            let op = Op::decode(layer.kind, &attributes(layer.attributes, layer.attribute_count)?)?;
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
    // SAFETY: the caller's promise.
    let (shape, attributes) =
        unsafe { (slice(raw.shape, raw.rank), attributes(raw.attributes, raw.attribute_count)?) };
    let shape: Shape = shape.iter().map(|&size| size.try_into().unwrap_or(usize::MAX)).collect();
    tensor_info(raw.data_type, &shape, &attributes)
}

/// A description from its numeric form.
pub fn tensor_info(
    data_type: u32,
    shape: &[usize],
    attributes: &[Attribute],
) -> Result<TensorInfo> {
    let data_type = DataType::from_code(data_type)
        .ok_or_else(|| Error::Encoding(format!("data type {data_type} is unknown")))?;
    let (mut scales, mut zero_points, mut axis, mut block) = (None, None, None, None);
    for Attribute { key, value } in attributes {
        match (*key, value) {
            (abi::TENON_TENSOR_SCALES, Value::Floats(values)) => scales = Some(values.to_vec()),
            (abi::TENON_TENSOR_ZERO_POINTS, Value::Ints(values)) => {
                let narrowed: Result<_, _> = values.iter().map(|&value| value.try_into()).collect();
                let wide = |_| Error::Encoding("a zero point has more than 32 bits".into());
                zero_points = Some(narrowed.map_err(wide)?);
            }
            (abi::TENON_TENSOR_QUANTIZED_AXIS, Value::Ints(one)) if one.len() == 1 => {
                axis = Some(one[0] as usize)
            }
            (abi::TENON_TENSOR_BLOCK_SIZE, Value::Ints(one)) if one.len() == 1 => {
                block = Some(one[0] as usize)
            }
            _ => return Err(Error::Encoding(format!("tensor attribute {key} is unknown"))),
        }
    }
    let granularity = match (axis, block) {
        (Some(axis), Some(size)) => Granularity::Block { axis, size },
        (Some(axis), None) => Granularity::Axis(axis),
        (None, None) => Granularity::Tensor,
        (None, Some(_)) => return Err(Error::Encoding("a block size needs an axis".into())),
    };
    if scales.is_none() && !attributes.is_empty() {
        return Err(Error::Encoding("a quantized tensor needs scales".into()));
    }
    let quantization = scales.map(|scales| {
        let zero_points = zero_points.unwrap_or_else(|| vec![0; scales.len()]);
        Quantization::new(granularity, scales, zero_points)
    });
    let info = TensorInfo::new(data_type, shape).with_quantization(quantization);
    info.validate().map(|()| info)
}

unsafe fn attributes(list: *const TenonAttribute, count: u32) -> Result<Vec<Attribute>> {
    let decode = |&TenonAttribute { key, value_type, count, values }: &TenonAttribute| {
        // SAFETY: an attribute points at `count` values of the type that it names.
        let value = unsafe {
            match value_type {
                abi::TENON_ATTRIBUTE_INTS => Value::Ints(slice::<i64>(values.cast(), count).into()),
                abi::TENON_ATTRIBUTE_FLOATS => {
                    Value::Floats(slice::<f32>(values.cast(), count).into())
                }
                abi::TENON_ATTRIBUTE_BYTES => {
                    Value::Bytes(slice::<u8>(values.cast(), count).into())
                }
                _ => {
                    return Err(Error::Encoding(format!("attribute type {value_type} is unknown")));
                }
            }
        };
        Ok(Attribute { key, value })
    };
    // SAFETY: the callers pass a list from a valid tensor or layer.
    unsafe { slice(list, count) }.iter().map(decode).collect()
}
