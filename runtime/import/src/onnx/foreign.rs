//! Operators of domains that only a plugin can know.

use std::collections::HashMap;

use prost::Message;
use tenon_graph::layers::Custom;
use tenon_graph::{DataType, Shape, TensorInfo};

use super::call::Call;
use super::program::{Lowering, layers};
use super::{ops, proto, types};
use crate::budget::{Budget, Effort};
use crate::error::{ensure, invalid};
use crate::{Dimension, Port, Result};

/// The types that the file declares for its tensors.
pub(super) struct Declarations<'m> {
    /// By name, in the model or in the function that is being inlined.
    pub tensors: HashMap<&'m str, &'m proto::ValueInfo>,
    symbols: HashMap<String, Size>,
}

#[derive(Clone, Copy)]
enum Size {
    Fixed(usize),
    /// The size of an axis of one of the model's inputs.
    OfInput {
        input: usize,
        axis: usize,
    },
}

impl<'m> Declarations<'m> {
    pub fn new(inputs: &[Port]) -> Self {
        let mut symbols = HashMap::new();
        for (input, port) in inputs.iter().enumerate() {
            for (axis, dimension) in port.dimensions.iter().flatten().enumerate() {
                if let Dimension::Variable { name, .. } = dimension
                    && !name.is_empty()
                {
                    symbols.entry(name.clone()).or_insert(Size::OfInput { input, axis });
                }
            }
        }
        Self { tensors: HashMap::new(), symbols }
    }

    pub fn add(&mut self, graph: &'m proto::Graph) {
        let infos = graph.intermediates.iter().chain(&graph.outputs).filter(|i| i.kind.is_some());
        self.tensors.extend(infos.map(|info| (info.name.as_str(), info)));
    }

    pub fn data_type(&self, name: &str) -> Option<DataType> {
        let tensor = self.tensors.get(name)?.kind.as_ref()?.tensor.as_ref()?;
        types::data_type(tensor.data_type.into()).ok()
    }

    /// A `Custom` layer whose options are a `NodeProto` that holds the attributes alone.
    pub fn custom(
        &self,
        node: &proto::Node,
        attributes: &[(&str, &proto::Attribute)],
        budget: &Budget,
    ) -> Result<Lowering> {
        let declared = node.outputs.iter().map(|name| {
            let info = self.tensors.get(name.as_str());
            budget.spend(Effort::Compute, info.map_or(0, |info| info.encoded_len()))?;
            info.and_then(|info| self.declared(info)).ok_or_else(|| {
                invalid!(
                    "the operator is unknown, and no plugin can be offered it unless the file \
                     declares the types and shapes of its outputs"
                )
            })
        });
        let declared = declared.collect::<Result<Vec<_>>>()?;
        let mut options = proto::Node::default();
        for &(name, attribute) in attributes {
            ensure!(attribute.graph.is_none(), "an unknown operator cannot have a subgraph");
            options.attributes.push(proto::Attribute { name: name.into(), ..attribute.clone() });
        }
        let layer = Custom::new()
            .operator(ops::full_name(&node.domain, &node.operator))
            .options(options.encode_to_vec());
        layers(move |c| {
            let inputs = c.all_inputs()?;
            let outputs = declared.iter().map(|(data_type, sizes)| {
                let shape = sizes.iter().map(|size| size.resolve(c)).collect::<Result<Shape>>()?;
                Ok(TensorInfo::new(*data_type, shape))
            });
            let outputs = outputs.collect::<Result<_>>()?;
            c.add_custom(layer.clone(), &inputs, outputs)
        })
    }

    fn declared(&self, info: &proto::ValueInfo) -> Option<(DataType, Vec<Size>)> {
        let port = types::port(info).ok()?;
        let size = |dimension| match dimension {
            Dimension::Fixed(size) => Some(Size::Fixed(size)),
            Dimension::Variable { name, .. } => self.symbols.get(&name).copied(),
        };
        Some((port.data_type, port.dimensions?.into_iter().map(size).collect::<Option<_>>()?))
    }
}

impl Size {
    fn resolve(self, c: &Call<'_, '_>) -> Result<usize> {
        match self {
            Self::Fixed(size) => Ok(size),
            Self::OfInput { input, axis } => c.size(c.model_input(input), axis),
        }
    }
}
