//! Makes a model of a *fragment*: nodes that an interpreter has already parsed.
//!
//! This serves Tenon's own LiteRT delegate, and may change in any release.

use tenon_graph::{Constant, Granularity, Limits, TensorId, TensorInfo};

use super::description::Description;
pub use super::description::{Code, Content, Declared, Node, Subgraph};
use super::ops::{self, Site};
pub use super::options::{Options, Value};
use super::program;
pub use super::sparse::{Level, Sparsity};
use crate::budget::Budget;
use crate::error::ensure;
use crate::file::FileBytes;
use crate::model::{Imported, Program};
use crate::tracer::Tracer;
use crate::{Model, Port, Result};

/// The operator's name, as the format spells it.
pub fn operator_name(code: &Code) -> String {
    ops::name(code)
}

/// The data of the tensor `name`, in place unless `bytes` are misaligned. They may be padded.
pub fn constant(
    name: &str,
    info: &TensorInfo,
    bytes: impl AsRef<[u8]> + Send + Sync + 'static,
) -> Result<Constant> {
    let end = bytes.as_ref().len().min(info.byte_size());
    FileBytes::new(bytes).constant(name, info, 0..end)
}

/// Gives `tensor` the scales and zero points that two other tensors hold.
pub fn quantize_blocks(
    tensor: &mut Declared,
    blocks: Granularity,
    scales: &Declared,
    zero_points: Option<&Declared>,
) -> Result<()> {
    tensor.quantize_blocks(blocks, scales, zero_points, &Budget::new(Limits::new()))
}

/// Says why a node cannot be in a fragment, whatever its shapes.
pub fn check(node: &Node, tensors: &[Declared]) -> Result<()> {
    ensure!(!ops::is_control(&node.code), "the interpreter keeps subgraphs and resources");
    ops::prepare(&Site::new(node, tensors, 0, &Budget::new(Limits::new()))).map(drop)
}

/// A model of nodes that have passed [`check`].
///
/// The shapes of its inputs decide those of its outputs: a node that needs data for that is an
/// error. The variable tensors follow both the inputs and the outputs, in their order.
pub fn model(subgraph: Subgraph) -> Result<Model> {
    let variables = subgraph.tensors.iter().filter(|tensor| tensor.is_variable);
    let variables = variables.map(|tensor| program::port(&tensor.name, tensor));
    let variables = variables.collect::<Result<Vec<_>>>()?;
    let (signatures, metadata) = Default::default();
    let description = Description { subgraphs: vec![subgraph], signatures, metadata };
    let Imported { inputs, outputs, program, external, .. } =
        program::import(description, None, &ops::prepare, &Budget::new(Limits::new()))?;
    let outputs = outputs.into_iter().chain(variables.iter().cloned());
    Ok(Model::without_file(Imported {
        inputs: [&inputs[..], &variables].concat(),
        outputs: outputs.map(|port| Port { dimensions: None, ..port }).collect(),
        states: Vec::new(),
        program: Box::new(OneStage(program)),
        external,
        cache: None,
    }))
}

struct OneStage(Box<dyn Program>);

impl Program for OneStage {
    fn trace(&self, tracer: &mut Tracer<'_>, inputs: &[TensorId]) -> Result<Vec<TensorId>> {
        tracer.forbid_stages();
        self.0.trace(tracer, inputs)
    }
}
