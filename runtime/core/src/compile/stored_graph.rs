//! A graph in a form that can be serialised. Kinds, keys and codes are the ABI's numbers, so they
//! never change meaning. Compiled files hold the names of the fields, so those may never change.

use std::sync::Arc;

use serde::{Deserialize, Serialize};
use tenon_graph::schema::{Attribute, Value};
use tenon_graph::{
    Constant, ConstantTensor, DataType, Error, Graph, GraphBuilder, Layer, Limits, Op, Operand,
    Result, Tensor, TensorId, TensorInfo,
};
use tenon_plugin::__private::wire::TensorAttributes;

#[derive(Serialize, Deserialize)]
pub(crate) struct StoredGraph {
    tensors: Vec<StoredTensor>,
    layers: Vec<StoredLayer>,
    inputs: Vec<usize>,
    outputs: Vec<usize>,
}

#[derive(Serialize, Deserialize)]
pub(crate) struct StoredTensor {
    name: String,
    data_type: u32,
    shape: Vec<usize>,
    attributes: Vec<(u32, StoredValue)>,
    /// An index into the file's constants.
    constant: Option<usize>,
}

#[derive(Serialize, Deserialize)]
struct StoredLayer {
    name: String,
    kind: u32,
    attributes: Vec<(u32, StoredValue)>,
    inputs: Vec<usize>,
    outputs: Vec<usize>,
}

#[derive(Serialize, Deserialize)]
enum StoredValue {
    #[serde(rename = "ints")]
    Ints(Vec<i64>),
    /// Floats are stored as bits, because JSON has no infinity.
    #[serde(rename = "float_bits")]
    FloatBits(Vec<u32>),
    #[serde(rename = "bytes")]
    Bytes(Vec<u8>),
    /// Stored scales or zero points. A reader that is older than these refuses the file.
    #[serde(rename = "tensor")]
    Tensor { data_type: u32, shape: Vec<usize>, constant: usize },
}

/// Finds the tensors of a restored graph by their stored indices.
pub(crate) struct Restored(Vec<Option<TensorId>>);

impl Restored {
    pub fn find(&self, indices: &[usize]) -> Result<Vec<TensorId>> {
        let find =
            |&index: &usize| self.0.get(index).copied().flatten().ok_or_else(|| missing(index));
        indices.iter().map(find).collect()
    }

    fn define(&mut self, index: usize, id: TensorId) -> Result<()> {
        let twice = || Error::Graph(format!("tensor {index} gets a value twice"));
        self.0[index].replace(id).map_or(Ok(()), |_| Err(twice()))
    }
}

fn missing(index: usize) -> Error {
    Error::Graph(format!("item {index} is used, but is not there"))
}

/// A copy of `bytes` that is aligned for any element type.
pub(crate) fn aligned_copy(bytes: &[u8]) -> Result<Tensor> {
    Tensor::from_bytes(TensorInfo::new(DataType::Uint8, [bytes.len()]), bytes)
}

/// A deferred constant of `size` bytes, which any tensor of that size can have. `make` must give
/// bytes that are aligned for any element type.
pub(super) fn deferred_bytes(
    id: Option<u64>,
    size: usize,
    make: impl Fn() -> Result<Arc<dyn AsRef<[u8]> + Send + Sync>> + Send + Sync + 'static,
) -> Constant {
    let wide = [DataType::Uint64, DataType::Uint32, DataType::Uint16];
    let widest = wide.into_iter().find(|it| size.is_multiple_of(it.alignment()));
    let widest = widest.unwrap_or(DataType::Uint8);
    Constant::deferred(id, TensorInfo::new(widest, [size / widest.alignment()]), make)
}

pub(super) fn indices(ids: &[TensorId]) -> Vec<usize> {
    ids.iter().map(|id| id.index()).collect()
}

impl StoredGraph {
    pub fn new(graph: &Graph, mut store: impl FnMut(&Constant) -> usize) -> Self {
        let tensor = |Operand { name, info, constant, .. }: &Operand| {
            let TensorAttributes { lists, tensors } = TensorAttributes::new(info);
            let mut attributes = store_attributes(lists);
            for (key, tensor) in tensors {
                let (data_type, shape) = (tensor.info().data_type() as u32, tensor.info().shape());
                let (shape, constant) = (shape.to_vec(), store(tensor.data()));
                attributes.push((key, StoredValue::Tensor { data_type, shape, constant }));
            }
            StoredTensor::new(name, info, attributes, constant.as_ref().map(&mut store))
        };
        let layer = |Layer { name, op, inputs, outputs, .. }: &Layer| StoredLayer {
            name: name.to_string(),
            kind: op.schema().kind,
            attributes: store_attributes(op.attributes()),
            inputs: indices(inputs),
            outputs: indices(outputs),
        };
        Self {
            tensors: graph.operands().iter().map(tensor).collect(),
            layers: graph.layers().iter().map(layer).collect(),
            inputs: indices(graph.inputs()),
            outputs: indices(graph.outputs()),
        }
    }

    /// Rebuilds the graph, with the same validation as any other graph gets.
    pub fn restore(&self, constants: &[Constant], limits: Limits) -> Result<(Graph, Restored)> {
        self.restore_reordered(constants, limits, None)
    }

    /// Like [`restore`](Self::restore). With an `order`, the graph has the outputs of those numbers.
    pub fn restore_reordered(
        &self,
        constants: &[Constant],
        limits: Limits,
        order: Option<&[usize]>,
    ) -> Result<(Graph, Restored)> {
        // Decode each tensor once, so that many references to a large description stay cheap.
        let infos = self.tensors.iter().map(|tensor| tensor.info(constants));
        let infos = infos.collect::<Result<Vec<_>>>()?;
        let info = |&index: &usize| infos.get(index).cloned().ok_or_else(|| missing(index));
        let name = |index: usize| &*self.tensors[index].name;
        let (mut builder, mut ids) =
            (GraphBuilder::with_limits(limits), Restored(vec![None; infos.len()]));
        infos.iter().enumerate().try_for_each(|(at, info)| limits.check_tensor(info, name(at)))?;
        for &index in &self.inputs {
            let info = info(&index)?;
            ids.define(index, builder.input(name(index), info)?)?;
        }
        for (index, tensor) in self.tensors.iter().enumerate() {
            if let Some(constant) = tensor.constant {
                let data = constants.get(constant).ok_or_else(|| missing(constant))?.clone();
                ids.define(index, builder.shared_constant(name(index), info(&index)?, data)?)?;
            }
        }
        for layer in &self.layers {
            let op = Op::decode(layer.kind, &restore_attributes(&layer.attributes, &[])?.lists)?;
            let declared = layer.outputs.iter().map(info).collect::<Result<_>>()?;
            let inputs = ids.find(&layer.inputs)?;
            let outputs = builder.name_layers(&*layer.name).add_declared(op, &inputs, declared)?;
            for (&index, id) in layer.outputs.iter().zip(outputs) {
                builder.name_tensor(id, name(index));
                ids.define(index, id)?;
            }
        }
        let mut outputs = ids.find(&self.outputs)?;
        if let Some(order) = order {
            let pick =
                |&number: &usize| outputs.get(number).copied().ok_or_else(|| missing(number));
            outputs = order.iter().map(pick).collect::<Result<_>>()?;
        }
        Ok((builder.finish(&outputs)?, ids))
    }
}

impl StoredTensor {
    fn new(
        name: &str,
        info: &TensorInfo,
        attributes: Vec<(u32, StoredValue)>,
        constant: Option<usize>,
    ) -> Self {
        let (data_type, shape) = (info.data_type() as u32, info.shape().to_vec());
        Self { name: name.into(), data_type, shape, attributes, constant }
    }

    /// A description that refers to no constant: its scales are lists, as at level 1.
    pub fn unnamed(info: &TensorInfo) -> Result<Self> {
        let attributes = store_attributes(TensorAttributes::for_level(info, 1)?.lists);
        Ok(Self::new("", info, attributes, None))
    }

    pub fn info(&self, constants: &[Constant]) -> Result<TensorInfo> {
        restore_attributes(&self.attributes, constants)?.into_info(self.data_type, &self.shape)
    }
}

fn store_attributes(attributes: Vec<Attribute>) -> Vec<(u32, StoredValue)> {
    let store = |Attribute { key, value }| match value {
        Value::Ints(ints) => (key, StoredValue::Ints(ints.into_vec())),
        Value::Floats(floats) => {
            (key, StoredValue::FloatBits(floats.into_iter().map(f32::to_bits).collect()))
        }
        Value::Bytes(bytes) => (key, StoredValue::Bytes(bytes)),
    };
    attributes.into_iter().map(store).collect()
}

fn restore_attributes(
    stored: &[(u32, StoredValue)],
    constants: &[Constant],
) -> Result<TensorAttributes> {
    let mut attributes = TensorAttributes::default();
    for &(key, ref value) in stored {
        let value = match value {
            StoredValue::Ints(ints) => Value::Ints(ints[..].into()),
            StoredValue::FloatBits(bits) => {
                Value::Floats(bits.iter().copied().map(f32::from_bits).collect())
            }
            StoredValue::Bytes(bytes) => Value::Bytes(bytes.clone()),
            &StoredValue::Tensor { data_type, ref shape, constant } => {
                let info = TensorAttributes::default().into_info(data_type, shape)?;
                let data = constants.get(constant).ok_or_else(|| missing(constant))?.clone();
                attributes.tensors.push((key, ConstantTensor::new(info, data)?));
                continue;
            }
        };
        attributes.lists.push(Attribute { key, value });
    }
    Ok(attributes)
}
