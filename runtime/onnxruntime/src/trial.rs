//! Asks the backends about a partition whose shapes may not be known yet.
//!
//! Backends answer only for fixed shapes, so open sizes are guessed. A trial halts at a node that
//! needs data, or that the guess does not suit. It then goes on from that node in short pieces,
//! with the shapes that ONNX Runtime has inferred. A node that halts even at the start of a piece is
//! *untried*.

use std::collections::HashSet;

use tenon::{Model, RefusedNode, Support};
use tenon_import::onnx_fragment::{Dimension, Node, Shape, Weights};

use crate::graph::{Graph, Left, Part, describe, has_subgraphs};
use crate::options::Setup;

/// The nodes in a piece. That is enough for the patterns that are fused, and keeps the cost of a
/// halt from growing with the model.
const PIECE: usize = 32;

/// The operators that become [adapters](tenon::LoadOptions::adapters_on_cpu) and nothing else.
const ADAPTERS: &[&str] = &["Flatten", "Reshape", "Squeeze", "Transpose", "Unsqueeze"];

pub struct Trial<'a> {
    pub setup: &'a Setup,
    pub weights: &'a Weights,
}

enum Answer {
    Refused(Left),
    Halted(usize, String),
}

impl Trial<'_> {
    /// Those of `nodes` that ONNX Runtime has to run.
    pub fn refusals(&self, graph: &Graph<'_>, nodes: &[usize], derived: &HashSet<usize>) -> Left {
        let (mut left, mut rest, mut length) = (Left::new(), nodes, nodes.len());
        while let [first, ..] = *rest {
            let piece = &rest[..length.min(rest.len())];
            let done = match self.ask(graph, piece, derived) {
                Answer::Refused(refused) => {
                    left.extend(refused);
                    piece.len()
                }
                Answer::Halted(place, reason) => match piece.binary_search(&place) {
                    Ok(position @ 1..) => {
                        length = position;
                        continue;
                    }
                    // A derived node may have been copied in from elsewhere.
                    Err(_) if piece.len() > 1 => {
                        length = piece.len() / 2;
                        continue;
                    }
                    _ => {
                        left.extend(
                            self.untried(graph, first, reason).map(|reason| (first, reason)),
                        );
                        1
                    }
                },
            };
            (rest, length) = (&rest[done..], PIECE);
        }
        left
    }

    pub fn refusals_of_all(&self, graph: &Graph<'_>) -> Left {
        self.refusals(graph, &Vec::from_iter(0..graph.nodes.len()), &graph.derived(&Left::new()))
    }

    fn ask(&self, graph: &Graph<'_>, piece: &[usize], derived: &HashSet<usize>) -> Answer {
        let mut part = graph.part(piece, derived);
        // A piece may begin or end in the middle of a sequence's life, though no partition does.
        part.outputs.retain(|name| graph.can_be_port(name));
        if let Some(name) = part.inputs.iter().find(|name| !graph.can_be_port(name)) {
            let reader = graph.readers(name).iter().find(|it| piece.binary_search(it).is_ok());
            return Answer::Halted(*reader.unwrap_or(&piece[0]), format!("`{name}` is no tensor"));
        }
        let fragment = graph.fragment(&part, |name, shape| {
            shape.get_or_insert_with(|| guess_shape(graph, name));
        });
        let model = self.weights.model(&fragment, 0).map_err(tenon::Error::from);
        match model.and_then(|model| self.support(model, &fragment.graph.nodes)) {
            Ok(support) if support.is_complete => Answer::Refused(by_place(&part, support.refused)),
            Ok(support) => Answer::Halted(
                part.nodes[support.refused[0].index],
                support.refused[0].reason.clone(),
            ),
            Err(error) => match by_place(&part, error.refused_nodes()) {
                refused if refused.is_empty() => Answer::Halted(usize::MAX, error.to_string()),
                refused => Answer::Refused(refused),
            },
        }
    }

    /// An accelerator is spared the adapters that Tenon adds, but not the model's own nodes of those kinds.
    fn support(&self, model: Model, nodes: &[Node]) -> tenon::Result<Support> {
        let Setup { runtime, load, has_cpu, .. } = self.setup;
        let mut support = runtime.support(model.clone(), load)?;
        let is_adapter = |node: &Node| ADAPTERS.contains(&&*node.operator);
        if support.is_complete && !has_cpu && nodes.iter().any(is_adapter) {
            let unaided = load.clone().adapters_on_cpu(false).conversions_on_cpu(true);
            let unaided = runtime.support(model, &unaided)?;
            support
                .refused
                .extend(unaided.refused.into_iter().filter(|it| is_adapter(&nodes[it.index])));
        }
        Ok(support)
    }

    /// Why an untried node is left, if it is.
    ///
    /// The CPU backends take nearly every node that the importer reads, and `CpuRef` steps in where a
    /// run meets one that they refuse. With only an accelerator, that would happen too often.
    fn untried(&self, graph: &Graph<'_>, place: usize, reason: String) -> Option<String> {
        if has_subgraphs(&graph.nodes[place]) {
            return graph.subgraphs(place).find_map(|body| {
                let (place, reason) = self.refusals_of_all(&body).pop_first()?;
                Some(format!("it holds {}: {reason}", describe(&body.nodes[place])))
            });
        }
        (!self.setup.has_cpu)
            .then(|| format!("the backends cannot be asked about it before a run: {reason}"))
    }
}

/// Open sizes, for a value of unknown rank. Most operators want the rank of their other inputs.
fn guess_shape(graph: &Graph<'_>, name: &str) -> Shape {
    let rank_of = |name: &&str| {
        let declared = graph.shape(name).map(|shape| shape.dimensions.len());
        declared.or(graph.constant(name).map(|tensor| tensor.shape.len()))
    };
    let others = graph.readers(name).iter().flat_map(|&reader| &graph.reads[reader]);
    Shape { dimensions: vec![Dimension::default(); others.filter_map(rank_of).fold(2, Ord::max)] }
}

/// The nodes of a part's model, by their places in the graph.
pub fn by_place(part: &Part<'_>, refused: Vec<RefusedNode>) -> Left {
    refused.into_iter().map(|node| (part.nodes[node.index], node.reason)).collect()
}
