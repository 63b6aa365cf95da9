//! Turns a subgraph into steps.
//!
//! Each layer that is still free starts a group, which grows along tensors that have no other
//! reader. A group runs where its last layer stood, when all that it reads exists.

mod fusion;
mod node;
mod subnormals;
#[cfg(test)]
mod tests;
mod widening;

use tenon_plugin::Result;
use tenon_plugin::graph::{Graph, TensorId};

use self::fusion::{Fusion, Nodes};
use self::node::Node;
pub use self::node::describe;
use crate::kernels::{FloatMode, Function};
use crate::machine::Machine;
use crate::product::Filter;
use crate::steps::Step;
use crate::steps::chain::{Blocking, Chain, Layers};
use crate::steps::convolution::Convolution;
use crate::steps::elementwise::Alone;
use crate::steps::matmul::MatMul;
use crate::steps::rows::Chunked;
use crate::steps::transposed::Transposed;
use crate::steps::winograd::{self, Winograd};
use crate::store::Store;

pub enum Action {
    /// The output is the bytes of the input.
    View,
    Run(Box<dyn Step>),
}

/// One or more layers that run as one.
pub struct Group {
    /// The index of the first.
    pub layer: usize,
    /// Their kinds, for profiles.
    pub name: String,
    pub inputs: Vec<TensorId>,
    pub outputs: Vec<TensorId>,
    pub action: Action,
}

/// The groups, in an order in which they can run. Gives up as soon as `proceed` fails.
pub fn plan(
    machine: &Machine,
    store: &Store,
    graph: &Graph,
    proceed: &dyn Fn() -> Result<()>,
) -> Result<Vec<Group>> {
    let _mode = FloatMode::standard();
    let mut nodes = Nodes::new(machine, graph)?;
    let mut groups = Vec::new();
    for (index, layer) in graph.layers().iter().enumerate() {
        proceed()?;
        let Some((node, mut fusion)) = nodes.start(index) else { continue };
        let action = match node {
            Node::View => Action::View,
            Node::Whole(step) => Action::Run(step),
            Node::Packing { pack, .. } => Action::Run(pack(machine, store)?),
            Node::Parts(parts) => {
                for (part, &output) in parts.into_iter().zip(&layer.outputs) {
                    let (name, inputs) = (layer.op.name().into(), layer.inputs.clone());
                    let action = Action::Run(Box::new(part));
                    groups.push((
                        index,
                        Group { layer: index, name, inputs, outputs: vec![output], action },
                    ));
                }
                continue;
            }
            Node::Rows(rows) => Action::Run(Box::new(Chunked::new(machine, rows, fusion.tail()))),
            Node::Elementwise(layer) => {
                let info = fusion.output_info();
                let (count, element_size) = (info.element_count(), info.data_type().alignment());
                let rows = Box::new(Alone { layer, count, element_size });
                Action::Run(Box::new(Chunked::new(machine, rows, fusion.tail())))
            }
            Node::Convolution(filter) => {
                Action::Run(convolution(machine, store, filter, &mut fusion)?)
            }
            Node::Transposed(filter) => {
                Action::Run(Box::new(Transposed::new(machine, store, filter, fusion.tail())?))
            }
            Node::MatMul(shapes) => {
                Action::Run(Box::new(MatMul::new(machine, shapes, fusion.tail())))
            }
            Node::Depthwise(filter) => {
                Action::Run(chain(machine, store, None, filter, &mut fusion)?)
            }
        };
        groups.push(fusion.finish(action));
    }
    groups.sort_by_key(|(last, _)| *last);
    Ok(groups.into_iter().map(|(_, group)| group).collect())
}

fn convolution(
    machine: &Machine,
    store: &Store,
    mut filter: Filter,
    fusion: &mut Fusion,
) -> Result<Box<dyn Step>> {
    if let Some(side) = winograd::side_for(machine, &filter) {
        let tail = fusion.product_tail(&mut filter);
        return Ok(match winograd::Transformed::of(machine, store, &filter, side)? {
            Some(weights) => Box::new(Winograd::new(machine, filter, weights, tail)?),
            None => Box::new(Convolution::new(machine, store, filter, tail)?),
        });
    }
    if let Some((functions, depthwise)) = fusion.depthwise_after(&filter) {
        return chain(machine, store, Some((filter, functions)), depthwise, fusion);
    }
    let tail = fusion.product_tail(&mut filter);
    Ok(Box::new(Convolution::new(machine, store, filter, tail)?))
}

fn chain(
    machine: &Machine,
    store: &Store,
    expand: Option<(Filter, Vec<Function>)>,
    depthwise: Filter,
    fusion: &mut Fusion,
) -> Result<Box<dyn Step>> {
    let (tail, project) = (fusion.tail(), fusion.projection());
    let first = expand.as_ref().map(|(filter, _)| filter);
    let blocking = Blocking::choose(machine, first, &depthwise, project.as_ref());
    let project = project.filter(|_| blocking.projects).map(|mut filter| {
        fusion.absorb_next();
        let tail = fusion.product_tail(&mut filter);
        (filter, tail)
    });
    let layers = Layers { expand, depthwise: (depthwise, tail), project };
    Ok(Box::new(Chain::new(machine, store, layers, blocking)?))
}
