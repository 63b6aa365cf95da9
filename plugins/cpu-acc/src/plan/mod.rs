//! Turns a subgraph into steps.
//!
//! Each layer that is not yet fused starts a group, which grows along tensors that have no other
//! reader. A group runs at the position of its last layer, where all its inputs exist.

mod fusion;
mod node;
mod short_floats;
mod subnormals;
#[cfg(test)]
mod tests;

use tenon_plugin::Result;
use tenon_plugin::graph::{Graph, TensorId};

use self::fusion::{Fusion, Nodes};
use self::node::Node;
pub use self::node::describe;
pub use self::short_floats::Widened;
use crate::gemm::Conv;
use crate::kernels::{FloatMode, Function};
use crate::machine::Machine;
use crate::steps::Step;
use crate::steps::chain::{Blocking, Chain, Layers};
use crate::steps::convolution::Convolution;
use crate::steps::dynamic_range::DynamicRange;
use crate::steps::elementwise::ElementwiseRows;
use crate::steps::matmul::MatMul;
use crate::steps::rows::Chunked;
use crate::steps::transposed::Transposed;
use crate::steps::winograd::{self, Winograd};
use crate::weight_cache::WeightCache;

pub enum Action {
    /// The output is the bytes of the input.
    View,
    Run(Box<dyn Step>),
}

/// One or more layers that run as one.
pub struct Group {
    /// The index of the first layer.
    pub layer: usize,
    /// The kinds of the layers, for profiles.
    pub name: String,
    pub inputs: Vec<TensorId>,
    pub outputs: Vec<TensorId>,
    pub action: Action,
}

/// The groups, in an order in which they can run. Gives up as soon as `proceed` fails.
pub fn plan(
    machine: &Machine,
    cache: &WeightCache,
    graph: &Graph,
    proceed: &dyn Fn() -> Result<()>,
) -> Result<Vec<Group>> {
    let _mode = FloatMode::standard();
    let mut nodes = Nodes::new(machine, graph)?;
    let mut groups = Vec::with_capacity(graph.layers().len());
    for (index, layer) in graph.layers().iter().enumerate() {
        proceed()?;
        let Some((node, mut fusion)) = nodes.start(index) else { continue };
        let action = match node {
            Node::View => Action::View,
            Node::Unfused(step) => Action::Run(step),
            Node::Packing { pack, .. } | Node::Lookup(pack) => Action::Run(pack(machine, cache)?),
            Node::Fusing { build, .. } => Action::Run(build(machine, cache, fusion.post_ops())?),
            Node::PerOutput(parts) => {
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
            Node::Rows(rows) => {
                Action::Run(Box::new(Chunked::new(machine, rows, fusion.post_ops())))
            }
            Node::Elementwise(layer) => {
                let info = fusion.output_info();
                let (count, element_size) = (info.element_count(), info.data_type().alignment());
                let rows = Box::new(ElementwiseRows { layer, count, element_size });
                Action::Run(Box::new(Chunked::new(machine, rows, fusion.post_ops())))
            }
            Node::Convolution(conv) => Action::Run(convolution(machine, cache, conv, &mut fusion)?),
            Node::DynamicRange(conv, count) => Action::Run(Box::new(DynamicRange::new(
                machine,
                cache,
                (conv, count),
                fusion.post_ops(),
            )?)),
            Node::Transposed(conv) => {
                Action::Run(Box::new(Transposed::new(machine, cache, conv, fusion.post_ops())?))
            }
            Node::MatMul(shapes) => {
                Action::Run(Box::new(MatMul::new(machine, shapes, fusion.post_ops())))
            }
            Node::Depthwise(conv) => Action::Run(chain(machine, cache, None, conv, &mut fusion)?),
        };
        groups.push(fusion.finish(action));
    }
    groups.sort_by_key(|(last, _)| *last);
    Ok(groups.into_iter().map(|(_, group)| group).collect())
}

fn convolution(
    machine: &Machine,
    cache: &WeightCache,
    mut conv: Conv,
    fusion: &mut Fusion,
) -> Result<Box<dyn Step>> {
    if let Some(side) = winograd::side_for(machine, &conv) {
        let post_ops = fusion.gemm_post_ops(&mut conv);
        return Ok(match winograd::Transformed::of(machine, cache, &conv, side)? {
            Some(weights) => Box::new(Winograd::new(machine, conv, weights, post_ops)?),
            None => Box::new(Convolution::new(machine, cache, conv, post_ops)?),
        });
    }
    if let Some((functions, depthwise)) = fusion.depthwise_after(&conv) {
        return chain(machine, cache, Some((conv, functions)), depthwise, fusion);
    }
    let post_ops = fusion.gemm_post_ops(&mut conv);
    Ok(Box::new(Convolution::new(machine, cache, conv, post_ops)?))
}

fn chain(
    machine: &Machine,
    cache: &WeightCache,
    expand: Option<(Conv, Vec<Function>)>,
    depthwise: Conv,
    fusion: &mut Fusion,
) -> Result<Box<dyn Step>> {
    let (post_ops, project) = (fusion.post_ops(), fusion.projection());
    let first = expand.as_ref().map(|(conv, _)| conv);
    let blocking = Blocking::choose(machine, first, &depthwise, project.as_ref());
    let project = project.filter(|_| blocking.projects).map(|mut conv| {
        fusion.absorb_next();
        let post_ops = fusion.gemm_post_ops(&mut conv);
        (conv, post_ops)
    });
    let layers = Layers { expand, depthwise: (depthwise, post_ops), project };
    Ok(Box::new(Chain::new(machine, cache, layers, blocking)?))
}
