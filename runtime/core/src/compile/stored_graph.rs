//! A graph in a form that can be serialised. Kinds, keys and codes are the ABI's numbers, so they never change meaning.

use serde::{Deserialize, Serialize};
use tenon_graph::schema::{Attribute, Value};
use tenon_graph::{
    Constant, Error, Graph, GraphBuilder, Layer, Op, Operand, Result, TensorId, TensorInfo,
};
use tenon_plugin::wire::{self, EncodedTensor};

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
#[serde(rename_all = "snake_case")]
enum StoredValue {
    Ints(Vec<i64>),
    /// JSON has no infinity.
    FloatBits(Vec<u32>),
    Bytes(Vec<u8>),
}

/// Finds the tensors of a restored graph by their stored indices.
pub(crate) struct Restored(Vec<Option<TensorId>>);

impl Restored {
    pub fn find(&self, indices: &[usize]) -> Result<Vec<TensorId>> {
        let find =
            |&index: &usize| self.0.get(index).copied().flatten().ok_or_else(|| missing(index));
        indices.iter().map(find).collect()
    }
}

fn missing(index: usize) -> Error {
    Error::Graph(format!("item {index} is used, but is not there"))
}

pub(super) fn indices(ids: &[TensorId]) -> Vec<usize> {
    ids.iter().map(|id| id.index()).collect()
}

impl StoredGraph {
    pub fn new(graph: &Graph, mut store: impl FnMut(&Constant) -> usize) -> Self {
        let tensor = |Operand { name, info, constant, .. }: &Operand| StoredTensor {
            name: name.to_string(),
            constant: constant.as_ref().map(&mut store),
            ..StoredTensor::unnamed(info)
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

    /// Rebuilds the graph, validating it as any other.
    pub fn restore(&self, constants: &[Constant]) -> Result<(Graph, Restored)> {
        let tensor = |index: usize| self.tensors.get(index).ok_or_else(|| missing(index));
        let (mut builder, mut ids) =
            (GraphBuilder::new(), Restored(vec![None; self.tensors.len()]));
        for &index in &self.inputs {
            let input = tensor(index)?;
            ids.0[index] = Some(builder.input(&*input.name, input.info()?)?);
        }
        for (index, tensor) in self.tensors.iter().enumerate() {
            if let Some(constant) = tensor.constant {
                let data = constants.get(constant).ok_or_else(|| missing(constant))?.clone();
                ids.0[index] =
                    Some(builder.shared_constant(&*tensor.name, tensor.info()?, data)?);
            }
        }
        for layer in &self.layers {
            let op = Op::decode(layer.kind, &restore_attributes(&layer.attributes))?;
            let infos =
                layer.outputs.iter().map(|&index| tensor(index)?.info()).collect::<Result<_>>()?;
            let outputs = builder.name_layers(&*layer.name).add_declared(
                op,
                &ids.find(&layer.inputs)?,
                infos,
            )?;
            for (&index, id) in layer.outputs.iter().zip(outputs) {
                builder.name_tensor(id, &*self.tensors[index].name);
                ids.0[index] = Some(id);
            }
        }
        Ok((builder.finish(&ids.find(&self.outputs)?)?, ids))
    }
}

impl StoredTensor {
    pub fn unnamed(info: &TensorInfo) -> Self {
        Self {
            name: String::new(),
            data_type: info.data_type() as u32,
            shape: info.shape().to_vec(),
            attributes: store_attributes(EncodedTensor::attributes(info)),
            constant: None,
        }
    }

    pub fn info(&self) -> Result<TensorInfo> {
        wire::tensor_info(self.data_type, &self.shape, &restore_attributes(&self.attributes))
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

fn restore_attributes(attributes: &[(u32, StoredValue)]) -> Vec<Attribute> {
    let restore = |value: &StoredValue| match value {
        StoredValue::Ints(ints) => Value::Ints(ints[..].into()),
        StoredValue::FloatBits(bits) => {
            Value::Floats(bits.iter().copied().map(f32::from_bits).collect())
        }
        StoredValue::Bytes(bytes) => Value::Bytes(bytes.clone()),
    };
    attributes.iter().map(|(key, value)| Attribute { key: *key, value: restore(value) }).collect()
}
