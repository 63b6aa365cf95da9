//! Makes other graphs out of a case's.

use tenon::graph::{Constant, Graph, GraphBuilder, Operand, Result, TensorId};

/// Gives `builder` inputs like those of `graph`.
pub(super) fn add_inputs(builder: &mut GraphBuilder, graph: &Graph) -> Result<Vec<TensorId>> {
    let add =
        |&id: &TensorId| builder.input(graph.operand(id).name.clone(), graph.info(id).clone());
    graph.inputs().iter().map(add).collect()
}

/// A copy of `graph` in which each constant is what `replace` makes of it.
pub(super) fn with_constants<'a>(
    graph: &'a Graph,
    mut replace: impl FnMut(&'a Operand, &'a Constant) -> Result<Constant>,
) -> Result<Graph> {
    let (mut builder, mut copies) = (GraphBuilder::new(), vec![None; graph.operands().len()]);
    for (id, copy) in graph.inputs().iter().zip(add_inputs(&mut builder, graph)?) {
        copies[id.index()] = Some(copy);
    }
    for (copy, operand) in copies.iter_mut().zip(graph.operands()) {
        let Some(constant) = &operand.constant else { continue };
        let data = replace(operand, constant)?;
        *copy = Some(builder.shared_constant(operand.name.clone(), operand.info.clone(), data)?);
    }
    let find = |copies: &[Option<TensorId>], ids: &[TensorId]| {
        Vec::from_iter(ids.iter().filter_map(|id| copies[id.index()]))
    };
    for layer in graph.layers() {
        let outputs = builder.copy_layer(graph, layer, &find(&copies, &layer.inputs))?;
        layer.outputs.iter().zip(outputs).for_each(|(id, copy)| copies[id.index()] = Some(copy));
    }
    builder.finish(&find(&copies, graph.outputs()))
}
