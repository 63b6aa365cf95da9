//! Says where in the model a run failed: in which layer, and on the values of which inputs.

use tenon_graph::layers::BinaryFunction;
use tenon_graph::{Graph, Layer, Op, TensorId};
use tenon_plugin::{Error, ErrorKind};

use crate::place::Part;

/// More names than this tell the user nothing.
const MOST_NAMES: usize = 4;

/// `cause`, which a workload of `subgraph` gave, with the name of its layer in place of the index.
pub(crate) fn name_layer(cause: Error, subgraph: &Graph) -> Error {
    if cause.kind() != ErrorKind::Failed {
        return cause;
    }
    Error::failed(match (culprit(&cause, subgraph), subgraph.layers()) {
        (Some((layer, message)), _) => {
            format!("{} `{}`: {message}", layer.op.name(), layer.name)
        }
        (None, [first, .., last]) => {
            format!("{cause} (in the layers from `{}` to `{}`)", first.name, last.name)
        }
        (None, _) => return cause,
    })
}

/// Like [`name_layer`] for a part of `whole`, and with the inputs that the layer's values came
/// from. In a later stage, an input of `whole` may be an earlier stage's result, not the model's.
pub(crate) fn explain(cause: Error, part: &Part, whole: &Graph, model_inputs: &[String]) -> Error {
    let Some((layer, _)) = culprit(&cause, &part.graph) else {
        return name_layer(cause, &part.graph);
    };
    let (what, operands) = suspects(layer);
    let entering = sources(&part.graph, operands).map(|place| part.inputs[place]);
    let describe = |place: usize| {
        let name = &whole.operand(whole.inputs()[place]).name;
        let is_models = model_inputs.iter().any(|input| **input == **name);
        format!("the {} `{name}`", if is_models { "input" } else { "result of" })
    };
    let mut names = Vec::from_iter(sources(whole, &Vec::from_iter(entering)).map(describe));
    if names.len() > MOST_NAMES {
        let more = format!("{} more", names.len() - MOST_NAMES);
        names.splice(MOST_NAMES.., [more]);
    }
    let named = name_layer(cause, &part.graph);
    if names.is_empty() {
        return named;
    }
    Error::failed(format!("{named}; its {what} come from {}", names.join(" and ")))
}

/// The layer that failed, if the backend says which or there is only one, and the bare message.
fn culprit<'a>(cause: &Error, subgraph: &'a Graph) -> Option<(&'a Layer, String)> {
    let is_plain_failure = cause.kind() == ErrorKind::Failed;
    let said = cause.layer().and_then(|(index, rest)| Some((subgraph.layers().get(index)?, rest)));
    match (said, subgraph.layers()) {
        (Some((layer, message)), _) => is_plain_failure.then(|| (layer, message.into())),
        (None, [only]) => is_plain_failure.then(|| (only, cause.to_string())),
        (None, _) => None,
    }
}

/// The operands whose values can make a layer fail, and what to call them.
fn suspects(layer: &Layer) -> (&'static str, &[TensorId]) {
    match &layer.op {
        Op::Gather(_)
        | Op::GatherElements(_)
        | Op::GatherNd(_)
        | Op::ScatterElements(_)
        | Op::ScatterNd(_) => ("indices", &layer.inputs[1..2]),
        Op::Binary(op) if divides(op.function) => ("divisors", &layer.inputs[1..2]),
        _ => ("values", &layer.inputs),
    }
}

fn divides(function: BinaryFunction) -> bool {
    use BinaryFunction::{Div, FloorDiv, FloorMod, Rem};
    matches!(function, Div | FloorDiv | FloorMod | Rem)
}

/// The places of the graph's inputs that `tensors` are computed from.
fn sources<'a>(graph: &'a Graph, tensors: &[TensorId]) -> impl Iterator<Item = usize> + use<'a> {
    let mut is_needed = vec![false; graph.operands().len()];
    tensors.iter().for_each(|id| is_needed[id.index()] = true);
    for layer in graph.layers().iter().rev() {
        if layer.outputs.iter().any(|id| is_needed[id.index()]) {
            layer.inputs.iter().for_each(|id| is_needed[id.index()] = true);
        }
    }
    (0..graph.inputs().len()).filter(move |&place| is_needed[graph.inputs()[place].index()])
}
