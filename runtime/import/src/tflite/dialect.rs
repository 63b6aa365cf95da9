//! Lends TFLite's lowerings and control flow to a set of operators that resembles TFLite's.

use tenon_graph::{Limits, TensorId};

use super::description::{Code, Declared, Description, Node, Subgraph};
use super::ops::{self, Lowering, Operands, Site};
pub(crate) use super::ops::{compute, relabel, requantize};
use super::options::Options;
use super::program;
use crate::Result;
use crate::budget::Budget;
use crate::error::{bail, invalid};
use crate::model::Imported;
use crate::tracer::Tracer;

/// Lowers one node, given its inputs and its declared outputs.
pub(crate) type Lower = Box<
    dyn Fn(&mut Tracer, &[Option<TensorId>], Vec<Declared>) -> Result<Vec<TensorId>> + Send + Sync,
>;

/// Imports subgraphs whose custom operators are the dialect's, which `find` looks up by name. The
/// first subgraph is the main one.
pub(crate) fn import(
    subgraphs: Vec<Subgraph>,
    find: impl Fn(&str) -> Option<Lower>,
) -> Result<Imported> {
    let prepare = |site: &Site| {
        let Code::Custom { name, .. } = site.code() else { return ops::prepare(site) };
        let Some(lower) = find(name) else { bail!("this operation is not implemented") };
        Ok(Lowering::Layers(Box::new(move |t, operands| {
            lower(t, operands.listed(), operands.outputs().cloned().collect())
        })))
    };
    let (signatures, metadata) = Default::default();
    let description = Description { subgraphs, signatures, metadata };
    program::import(description, None, &prepare, &Budget::new(Limits::new()))
}

/// A use of one of TFLite's operators, whose options may have come from the tracer.
pub(crate) struct Builtin<'a> {
    pub name: &'static str,
    pub options: Options,
    pub inputs: &'a [Option<TensorId>],
    pub outputs: &'a [Declared],
    pub intermediates: &'a [Declared],
}

impl Builtin<'_> {
    /// Gives the outputs, and then the next states of a recurrent operator.
    pub fn lower(self, t: &mut Tracer) -> Result<Vec<TensorId>> {
        let Self { name, options, inputs, outputs, intermediates } = self;
        let code = ops::builtin_code(name).ok_or_else(|| invalid!("TFLite has no {name}"))?;
        let mut part = Subgraph::default();
        let read = inputs.iter().map(|&id| Some(part.declare(Declared::new("", t.info(id?)))));
        let read = read.collect();
        let [written, intermediates] = [outputs, intermediates]
            .map(|tensors| tensors.iter().map(|tensor| part.declare(tensor.clone())).collect());
        let node = Node { options, intermediates, ..Node::new(0, name, code, read, written) };
        match ops::prepare(&Site::new(&node, &part.tensors, 0, &t.budget))? {
            Lowering::Layers(lower) | Lowering::Recurrent { lower, .. } => {
                lower(t, &Operands::new(inputs, &node, &part.tensors))
            }
            _ => bail!("{name} needs subgraphs"),
        }
    }
}
