//! Says where in the model a run failed: in which layer, and on the values of which inputs.

use tenon_graph::layers::BinaryFunction;
use tenon_graph::{Graph, Layer, Op, TensorId};
use tenon_plugin::{Error, ErrorKind};

/// More names than this tell the user nothing.
const MAX_NAMES: usize = 4;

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

/// Like [`name_layer`] for a subgraph that reads these `inputs` of `whole`. It also names the
/// inputs that the layer's values came from, which in a later stage may be an earlier one's results.
pub(crate) fn explain(
    cause: Error,
    (subgraph, inputs): (&Graph, &[TensorId]),
    whole: &Graph,
    model_inputs: &[String],
) -> Error {
    let Some((layer, _)) = culprit(&cause, subgraph) else { return name_layer(cause, subgraph) };
    let (what, operands) = suspects(layer);
    let entering = sources(subgraph, operands).map(|place| inputs[place]);
    let describe = |place: usize| {
        let name = &whole.operand(whole.inputs()[place]).name;
        let is_models = model_inputs.iter().any(|input| **input == **name);
        format!("the {} `{name}`", if is_models { "input" } else { "result of" })
    };
    let mut names = Vec::from_iter(sources(whole, &Vec::from_iter(entering)).map(describe));
    if names.len() > MAX_NAMES {
        let more = format!("{} more", names.len() - MAX_NAMES);
        names.splice(MAX_NAMES.., [more]);
    }
    let named = name_layer(cause, subgraph);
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
