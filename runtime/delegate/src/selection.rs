//! Finds the nodes that the backends take.
//!
//! Whether a backend takes a node depends on its neighbours, through folding and fusion. So the
//! runtime is asked about each partition, the nodes that it refuses are left to LiteRT, and that is
//! repeated until it refuses none. Only then are the partitions compiled.
//!
//! A compiled file has decided all that already, for the whole graph.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::ffi::c_int;
use std::sync::Arc;

use anyhow::{Result, bail, ensure};
use tenon::{Error, LoadOptions, Model, Network, RefusedNode, Support};
use tenon_import::fragment::{self, Content, Declared};

use crate::graph::{self, Derived, Graph, Part};
use crate::kernel::Kernel;
use crate::litert::Context;
use crate::options::Setup;
use crate::report;

/// The nodes that are left to LiteRT, by place, each with the reason.
pub type Left = BTreeMap<usize, String>;

pub struct Selection {
    pub nodes: Vec<c_int>,
    /// By the first node of each partition.
    pub kernels: HashMap<c_int, Kernel>,
}

pub fn select(
    context: &mut Context,
    tensors: Vec<Declared>,
    setup: &Arc<Setup>,
) -> Result<Selection> {
    let graph = Graph::read(context, tensors)?;
    let mut left = refused_outright(&graph, context);
    if setup.is_compiled {
        return select_compiled(context, &graph, &left, setup);
    }
    let options = setup.runtime.tuned_for_host(&setup.load, graph.names())?;
    let (mut asked, mut loaded) = (HashMap::new(), HashMap::new());
    let (nodes, parts) = loop {
        let derived = graph.derived(|place| !left.contains_key(&place));
        let nodes = taken(&graph, &left, &derived);
        let partitions = context.partitions(&nodes)?;
        let parts =
            partitions.iter().filter_map(|p| Some((*p.nodes.first()?, graph.part(p, &derived))));
        let parts: Vec<_> = parts.collect();
        let mut refused = update(&mut asked, &parts, |part| ask(&graph, part, setup, &options));
        if refused.is_empty() {
            refused = update(&mut loaded, &parts, |part| {
                asked[part].as_ref().map(|it| load(&graph, part, it, setup, &options)).transpose()
            });
        }
        if refused.is_empty() {
            break (nodes, parts);
        }
        left.extend(refused);
    };
    ensure!(
        left.is_empty() || !setup.forbids_fallback,
        "`disable-tflite-runtime-fallback` is set, but LiteRT would run these nodes:\n  {}",
        report::left(&graph, &left).join("\n  ")
    );
    report::selection(&graph, &left, nodes.len(), parts.len());
    let kernel = |(first, part): (c_int, Part)| {
        let network = loaded.remove(&part).flatten();
        (first, Kernel::new(first, part, network, setup.clone()))
    };
    Ok(Selection { nodes, kernels: parts.into_iter().map(kernel).collect() })
}

/// One kernel for all nodes, which the runtime loads only if they compute what the file does.
fn select_compiled(
    context: &mut Context,
    graph: &Graph,
    left: &Left,
    setup: &Arc<Setup>,
) -> Result<Selection> {
    ensure!(
        left.is_empty(),
        "a compiled file is for a whole model, but LiteRT must run these nodes:\n  {}",
        report::left(graph, left).join("\n  ")
    );
    let partitions = context.partitions(&graph.indices)?;
    let ([partition], Some(&first)) =
        (&partitions[..], partitions.iter().flat_map(|it| &it.nodes).next())
    else {
        bail!("a compiled file is for one partition, but LiteRT makes {}", partitions.len());
    };
    let part = graph.part(partition, &Derived::new());
    let model = graph.model(&part)?.with_limits(setup.limits).with_open_inputs();
    let shapes = part.sources().map(|tensor| &graph.tensors[tensor].shape);
    let network = setup.runtime.load_with(model, &setup.load.clone().input_shapes(shapes))?;
    report::selection(graph, left, graph.nodes.len(), 1);
    let kernel = Kernel::new(first, part, Some(network), setup.clone());
    Ok(Selection { nodes: graph.indices.clone(), kernels: [(first, kernel)].into() })
}

/// Makes `known` hold what `work` gives for these parts and no others, and gives every refusal.
/// Most parts are the same from one round to the next, and are not worked on again.
fn update<T>(
    known: &mut HashMap<Part, T>,
    parts: &[(c_int, Part)],
    work: impl Fn(&Part) -> Result<T, Left>,
) -> Left {
    *known = parts.iter().filter_map(|(_, part)| known.remove_entry(part)).collect();
    let mut refused = Left::new();
    for (_, part) in parts {
        if !known.contains_key(part) {
            match work(part) {
                Ok(value) => drop(known.insert(part.clone(), value)),
                Err(nodes) => refused.extend(nodes),
            }
        }
    }
    refused
}

fn refused_outright(graph: &Graph, context: &Context) -> Left {
    let reason = |node: &fragment::Node| match fragment::check(node, &graph.tensors) {
        Err(reason) => Some(reason.to_string()),
        Ok(()) if node.outputs.iter().any(|&tensor| context.is_prepared(tensor)) => {
            Some("LiteRT computes it beforehand".into())
        }
        Ok(()) => None,
    };
    graph.nodes.iter().enumerate().filter_map(|(place, n)| Some((place, reason(n)?))).collect()
}

/// LiteRT's indices of the nodes to replace. No kernel writes a derived tensor, so LiteRT keeps
/// the nodes of those that it reads itself.
fn taken(graph: &Graph, left: &Left, derived: &Derived) -> Vec<c_int> {
    let mut wanted: HashSet<_> = graph.outputs.iter().copied().collect();
    let mut taken = Vec::new();
    for (place, node) in graph.nodes.iter().enumerate().rev() {
        let stays = |tensor| derived.contains_key(tensor) && wanted.contains(tensor);
        if left.contains_key(&place) || node.outputs.iter().any(stays) {
            wanted.extend(graph::reads(node));
        } else {
            taken.push(graph.indices[place]);
        }
    }
    taken.reverse();
    taken
}

/// The part as a model that the backends take, unless the part has nothing to write.
fn ask(
    graph: &Graph,
    part: &Part,
    setup: &Setup,
    options: &LoadOptions,
) -> Result<Option<(Model, Support)>, Left> {
    if part.targets().next().is_none() {
        return Ok(None);
    }
    let model = graph.model(part).map_err(|error| blame(part, &error))?.with_limits(setup.limits);
    match setup.runtime.support(model.clone(), options) {
        Ok(support) if support.refused.is_empty() => Ok(Some((model, support))),
        Ok(support) => Err(by_place(support.refused)),
        Err(error) => Err(blame(part, &error)),
    }
}

fn load(
    graph: &Graph,
    part: &Part,
    (model, support): &(Model, Support),
    setup: &Setup,
    options: &LoadOptions,
) -> Result<Network, Left> {
    let options = options.clone().input_shapes(&support.input_shapes);
    let network = setup
        .runtime
        .load_with(model.clone().with_open_inputs(), &options)
        .map_err(|error| blame(part, &error))?;
    let outputs =
        network.output_infos(&support.input_shapes).map_err(|error| blame(part, &error))?;

    // Old converters declare floats where integers flow, which only a partition can hide.
    let mut mistyped = Left::new();
    for (tensor, info) in part.targets().zip(outputs) {
        if graph.tensors[tensor].content != Content::Numbers(info.data_type()) {
            let writers = part.nodes.iter().filter(|&&n| graph.nodes[n].outputs.contains(&tensor));
            mistyped.extend(writers.map(|&n| (n, format!("it gives {info}, against the model"))));
        }
    }
    if mistyped.is_empty() { Ok(network) } else { Err(mistyped) }
}

fn by_place(refused: Vec<RefusedNode>) -> Left {
    refused.into_iter().map(|node| (node.index, node.reason)).collect()
}

/// The nodes that an error names, or else all of the part's.
fn blame(part: &Part, error: &Error) -> Left {
    let blamed = by_place(error.refused_nodes());
    if blamed.is_empty() {
        tracing::warn!(target: "tenon", "LiteRT keeps {} nodes: {error}", part.nodes.len());
        return part.nodes.iter().map(|&place| (place, error.to_string())).collect();
    }
    blamed
}
