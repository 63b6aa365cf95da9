//! What makes a model valid, whatever its shapes turn out to be.

use std::cmp::Reverse;
use std::collections::{BinaryHeap, HashSet};

use super::signature::{self, Role};
use super::{Graph, Kind, Operation, Value, control_flow};
use crate::error::{Result, bail, ensure};

/// Tracing and freeing a model recurse through the models within it.
const MAX_DEPTH: usize = 64;

/// Checks the types of an operation's operands, and gives the roles of its inputs.
pub(super) fn operands(graph: &Graph, operation: &Operation) -> Result<Vec<Role>> {
    let Operation { kind, inputs, outputs, .. } = operation;
    let [input_kinds, output_kinds] = [inputs, outputs]
        .map(|operands| Vec::from_iter(operands.iter().map(|&at| graph.declared(at).kind)));
    if operation.is_control_flow() {
        control_flow::check_kinds(kind.name, &input_kinds, &output_kinds)?;
        return Ok(vec![Role::default(); inputs.len()]);
    }
    let fit = |form: &&str| signature::fit(form, kind.types, &input_kinds, &output_kinds);
    let names = |kinds: &[Kind]| Vec::from_iter(kinds.iter().map(|kind| kind.name())).join(", ");
    let Some(roles) = kind.forms.iter().find_map(fit) else {
        bail!("it cannot take ({}) and give ({})", names(&input_kinds), names(&output_kinds));
    };
    for &input in inputs {
        let (rank, most) = (graph.declared(input).dimensions.len(), kind.max_rank);
        ensure!(rank <= most, "it takes at most {most} axes, but operand {input} has {rank}");
    }
    if kind.forms[0].contains("bias") && input_kinds[1].is_quantized() {
        // Layers do not read a bias's scale, so another one would give wrong results unnoticed.
        let [input, filter, bias] = [0, 1, 2].map(|at| graph.declared(inputs[at]).scale);
        let product = input * filter;
        ensure!(
            (bias - product).abs() <= product * 1e-3,
            "its bias must have the scale {product} of its input times its filter, not {bias}"
        );
    }
    Ok(roles)
}

pub(super) fn ports(graph: &Graph, inputs: &[usize], outputs: &[usize]) -> Result {
    let mut seen = HashSet::new();
    for &port in inputs.iter().chain(outputs) {
        let operand = &graph.operands[port];
        ensure!(seen.insert(port), "operand {port} is listed twice among the inputs and outputs");
        ensure!(
            matches!(operand.value, Value::Variable) && operand.declared.kind != Kind::Model,
            "operand {port} has a value of its own, and cannot be an input or an output"
        );
    }
    Ok(())
}

pub(super) fn finish(mut graph: Graph) -> Result<Graph> {
    ports(&graph, &graph.inputs, &graph.outputs)?;
    ensure!(!graph.outputs.is_empty(), "call ANeuralNetworksModel_identifyInputsAndOutputs first");
    for (index, operand) in graph.operands.iter().enumerate() {
        let has_scales = operand.declared.quantization.is_some();
        let lacks_scales = operand.declared.kind == Kind::TensorQuant8SymmPerChannel && !has_scales;
        ensure!(!lacks_scales, "operand {index} has been given no scales for its channels");
        if let Value::Model(inner) = &operand.value {
            graph.depth = graph.depth.max(inner.depth + 1);
        }
    }
    ensure!(graph.depth < MAX_DEPTH, "models may lie at most {MAX_DEPTH} deep within each other");
    let mut needed = HashSet::new();
    for (index, operation) in graph.operations.iter().enumerate() {
        check_values(&graph, operation).map_err(|error| error.about(operation.name(index)))?;
        let inputs = operation.inputs.iter().zip(&operation.roles);
        needed.extend(inputs.filter(|(_, role)| !role.may_be_omitted).map(|(&input, _)| input));
    }
    graph.may_be_omitted = graph.inputs.iter().map(|input| !needed.contains(input)).collect();
    graph.order = order(&graph)?;
    Ok(graph)
}

fn check_values(graph: &Graph, operation: &Operation) -> Result {
    for (position, (&input, role)) in operation.inputs.iter().zip(&operation.roles).enumerate() {
        let is_omitted = matches!(graph.operands[input].value, Value::Omitted);
        ensure!(!is_omitted || role.may_be_omitted, "its input {position} cannot be omitted");
    }
    if operation.is_control_flow() { control_flow::check_models(graph, operation) } else { Ok(()) }
}

/// An order in which the operations can run. It is that in which they were added, if that will do.
fn order(graph: &Graph) -> Result<Vec<usize>> {
    let has_value = |operand: &super::Operand| !matches!(operand.value, Value::Variable);
    let mut is_given = Vec::from_iter(graph.operands.iter().map(has_value));
    graph.inputs.iter().for_each(|&input| is_given[input] = true);
    let mut has_source = is_given.clone();
    for &output in graph.operations.iter().flat_map(|operation| &operation.outputs) {
        ensure!(!has_source[output], "operand {output} is written, but has a value already");
        has_source[output] = true;
    }
    let read = graph.operations.iter().flat_map(|operation| &operation.inputs);
    if let Some(operand) = read.chain(&graph.outputs).find(|&&operand| !has_source[operand]) {
        bail!("operand {operand} is no input, has no value, and is never written");
    }

    let (mut readers, mut awaited) = (vec![Vec::new(); is_given.len()], Vec::new());
    for (index, operation) in graph.operations.iter().enumerate() {
        let computed = operation.inputs.iter().filter(|&&input| !is_given[input]);
        awaited.push(computed.map(|&input| readers[input].push(index)).count());
    }
    let ready = (0..awaited.len()).filter(|&index| awaited[index] == 0);
    let (mut ready, mut order) = (BinaryHeap::from_iter(ready.map(Reverse)), Vec::new());
    while let Some(Reverse(index)) = ready.pop() {
        order.push(index);
        for &reader in graph.operations[index].outputs.iter().flat_map(|&output| &readers[output]) {
            awaited[reader] -= 1;
            ready.extend((awaited[reader] == 0).then_some(Reverse(reader)));
        }
    }
    ensure!(order.len() == awaited.len(), "the operations form a cycle");
    Ok(order)
}
