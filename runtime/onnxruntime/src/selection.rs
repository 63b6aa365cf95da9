//! Finds the partitions that the backends take.
//!
//! Whether a backend takes a node depends on the node's neighbours, through folding and fusion. So
//! the backends are asked about each partition, the nodes that they refuse are left to ONNX Runtime,
//! and that is repeated until they refuse none. Only then are the partitions loaded. That cannot wait
//! for ONNX Runtime's `Compile`, where a refusal would fail the session.

use std::collections::{HashMap, HashSet};

use tenon::graph::Shape;
use tenon_import::onnx_fragment::Fragment;

use crate::graph::{Graph, Left, Part, writes};
use crate::kernel::Program;
use crate::partition::partitions;
use crate::trial::{Trial, by_place};

pub struct Partition {
    pub nodes: Vec<usize>,
    pub program: Program,
    pub fragment: Fragment,
    /// Its inputs' shapes, if they are all known.
    pub shapes: Option<Vec<Shape>>,
}

/// The partitions of the nodes that are not `left`, to which the refused nodes are added.
pub fn select(trial: &Trial<'_>, graph: &Graph<'_>, left: &mut Left) -> Vec<Partition> {
    // Most partitions stay the same from one round to the next.
    let (mut accepted, mut loaded) = (HashSet::new(), HashMap::new());
    loop {
        let derived = graph.derived(left);
        let groups = partitions(graph, left, &derived);
        let parts = Vec::from_iter(groups.iter().map(|nodes| graph.part(nodes, &derived)));
        let key = |at: usize| (groups[at].clone(), parts[at].nodes.clone());

        let mut refused = Left::from_iter(parts.iter().flat_map(|part| at_border(graph, part)));
        let unread = groups.iter().zip(&parts).filter(|(_, part)| part.outputs.is_empty());
        let unread = unread.flat_map(|(nodes, _)| nodes);
        refused.extend(unread.map(|&place| (place, "nothing reads its results".into())));
        if refused.is_empty() {
            for at in (0..parts.len()).filter(|&at| accepted.insert(key(at))) {
                refused.extend(trial.refusals(graph, &groups[at], &derived));
            }
        }
        for at in 0..parts.len() {
            if refused.is_empty() && !loaded.contains_key(&key(at)) {
                match load(trial, graph, &groups[at], &parts[at]) {
                    Ok(partition) => drop(loaded.insert(key(at), partition)),
                    Err(blamed) => refused = blamed,
                }
            }
        }
        if refused.is_empty() {
            return (0..parts.len()).filter_map(|at| loaded.remove(&key(at))).collect();
        }
        left.extend(refused);
    }
}

/// The nodes that would pass to or from ONNX Runtime what no port can hold.
fn at_border(graph: &Graph<'_>, part: &Part<'_>) -> Left {
    let ports = part.inputs.iter().chain(&part.outputs).copied();
    let unfit = HashSet::<&str>::from_iter(ports.filter(|name| !graph.can_be_port(name)));
    let refusal = |&place: &usize| {
        let mut names = graph.reads[place].iter().copied().chain(writes(&graph.nodes[place]));
        let name = names.find(|name| unfit.contains(name))?;
        Some((place, format!("`{name}` is no tensor of a type that Tenon has")))
    };
    part.nodes.iter().filter_map(refusal).collect()
}

fn load(
    trial: &Trial<'_>,
    graph: &Graph<'_>,
    nodes: &[usize],
    part: &Part<'_>,
) -> Result<Partition, Left> {
    // ONNX Runtime holds only a model's inputs to their declared shapes, and not even those if they
    // are scalars. Any other shape may be stale. A custom operator needs the names of the axes.
    let is_custom = |&place: &usize| !matches!(&*graph.nodes[place].domain, "" | "com.microsoft");
    let keeps_ranks = part.nodes.iter().any(is_custom);
    let fragment = graph.fragment(part, |name, shape| match shape {
        Some(shape) if graph.is_input(name) && !shape.dimensions.is_empty() => {}
        Some(shape) if keeps_ranks => shape.dimensions.iter_mut().for_each(|axis| axis.size = None),
        _ => *shape = None,
    });
    let sizes = |name: &&str| {
        graph.shape(name)?.dimensions.iter().map(|it| it.size?.try_into().ok()).collect()
    };
    let shapes: Option<Vec<Shape>> = part.inputs.iter().map(sizes).collect();
    let Trial { setup, weights } = *trial;
    let options =
        shapes.iter().fold(setup.load.clone(), |options, shapes| options.input_shapes(shapes));
    let model = weights.model(&fragment, 0).map_err(tenon::Error::from);
    match model.and_then(|model| Program::load(setup, model, &options, (weights, &fragment))) {
        Ok(program) => Ok(Partition { nodes: nodes.into(), program, fragment, shapes }),
        Err(error) => match by_place(part, error.refused_nodes()) {
            blamed if blamed.is_empty() => {
                tracing::warn!("ONNX Runtime keeps {} nodes: {error}", nodes.len());
                Err(nodes.iter().map(|&place| (place, error.to_string())).collect())
            }
            blamed => Err(blamed),
        },
    }
}
