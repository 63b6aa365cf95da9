//! What a compiled file keeps of its model in order to stand alone: ports, states and metadata.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use tenon_graph::{Limits, Tensor, TensorInfo};
use tenon_import::{Interface, Model, ModelMetadata, Normalization, Port};

use super::data::{Layout, Reader, Span};
use super::{Compilation, INCONSISTENT, Result};
use crate::compile::StoredTensor;

#[derive(Serialize, Deserialize)]
pub(super) struct StoredInterface {
    inputs: Vec<StoredPort>,
    outputs: Vec<StoredPort>,
    states: Vec<StoredState>,
    metadata: StoredMetadata,
    signature: Option<String>,
    logits_to_keep: Option<usize>,
}

/// The name of a port's labels is not kept, since the labels themselves stay in the model's file.
#[derive(Serialize, Deserialize)]
struct StoredPort {
    name: String,
    tensor: StoredTensor,
    /// The means and the standard deviations.
    normalization: Option<(Vec<f32>, Vec<f32>)>,
}

#[derive(Serialize, Deserialize)]
struct StoredState {
    tensor: StoredTensor,
    first_value: Span,
}

#[derive(Serialize, Deserialize)]
struct StoredMetadata {
    producer: (String, String),
    domain: String,
    version: Option<i64>,
    description: String,
    /// The name and the description.
    graph: (String, String),
    properties: BTreeMap<String, String>,
}

impl StoredInterface {
    pub fn new(model: &Model, compilation: &Compilation, data: &mut Layout) -> Result<Self> {
        let inputs = model.inputs().iter().zip(&compilation.shapes);
        let inputs = inputs.map(|(port, shape)| StoredPort::new(port, &port.info(shape)));
        let graph = &compilation.placement.graph;
        let outputs = model.outputs().iter().zip(graph.outputs()).map(|(port, &id)| {
            // Old converters declare floats where integers flow.
            let (found, declared) = (graph.info(id), port.info(graph.info(id).shape()));
            let is_right = declared.data_type() == found.data_type() && declared.validate().is_ok();
            StoredPort::new(port, if is_right { &declared } else { found })
        });
        let states = model.states().iter().map(|state| {
            let tensor = StoredTensor::unnamed(state.info())?;
            Ok(StoredState { tensor, first_value: data.append(&state.clone().into()) })
        });
        Ok(Self {
            inputs: inputs.collect::<Result<_>>()?,
            outputs: outputs.collect::<Result<_>>()?,
            states: states.collect::<Result<_>>()?,
            metadata: StoredMetadata::new(model.metadata().clone()),
            signature: model.signature().map(String::from),
            logits_to_keep: model.logits_to_keep(),
        })
    }

    pub fn restore(&self, mut data: Reader<'_>, limits: &Limits) -> Result<Interface> {
        let ports = |ports: &[StoredPort]| -> Result<_> {
            ports.iter().map(|port| port.restore(limits)).collect()
        };
        let state = |StoredState { tensor, first_value }: &StoredState| {
            let (info, value) = (checked(tensor, "a state", limits)?, data.take(*first_value)?);
            Ok(Tensor::from_bytes(info, value.bytes()?)?)
        };
        Ok(Interface {
            inputs: ports(&self.inputs)?,
            outputs: ports(&self.outputs)?,
            states: self.states.iter().map(state).collect::<Result<_>>()?,
            metadata: self.metadata.restore(),
            signature: self.signature.clone(),
            logits_to_keep: self.logits_to_keep,
        })
    }
}

impl StoredPort {
    fn new(port: &Port, info: &TensorInfo) -> Result<Self> {
        let normalization = port.metadata.normalization.clone().map(|it| (it.mean, it.std));
        Ok(Self { name: port.name.clone(), tensor: StoredTensor::unnamed(info)?, normalization })
    }

    fn restore(&self, limits: &Limits) -> Result<Port> {
        let mut port = Port::fixed(&self.name, &checked(&self.tensor, &self.name, limits)?);
        if let Some((mean, std)) = self.normalization.clone() {
            port.metadata.normalization = Some(Normalization::new(mean, std).ok_or(INCONSISTENT)?);
        }
        Ok(port)
    }
}

fn checked(tensor: &StoredTensor, name: &str, limits: &Limits) -> Result<TensorInfo> {
    let info = tensor.info(&[])?;
    limits.check_tensor(&info, name)?;
    info.validate()?;
    Ok(info)
}

impl StoredMetadata {
    fn new(all: ModelMetadata) -> Self {
        Self {
            producer: (all.producer_name, all.producer_version),
            domain: all.domain,
            version: all.version,
            description: all.description,
            graph: (all.graph_name, all.graph_description),
            properties: all.properties,
        }
    }

    fn restore(&self) -> ModelMetadata {
        let mut all = ModelMetadata::default();
        (all.producer_name, all.producer_version) = self.producer.clone();
        (all.graph_name, all.graph_description) = self.graph.clone();
        (all.domain, all.description) = (self.domain.clone(), self.description.clone());
        (all.version, all.properties) = (self.version, self.properties.clone());
        all
    }
}
