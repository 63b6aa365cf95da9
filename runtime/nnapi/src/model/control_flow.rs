//! The operands of `IF` and `WHILE`, which must agree with the models that these run.

use super::{Graph, Kind, OperandType, Operation, combine};
use crate::error::{Result, bail, ensure};

pub(super) fn check_kinds(name: &str, inputs: &[Kind], outputs: &[Kind]) -> Result {
    let (leading, described): (&[_], _) = match name {
        "IF" => (&[Kind::TensorBool8, Kind::Model, Kind::Model], "a condition and two models"),
        _ => (&[Kind::Model, Kind::Model], "two models"),
    };
    let Some(arguments) = inputs.strip_prefix(leading) else {
        bail!("its inputs must begin with {described}");
    };
    let passes_model = arguments.contains(&Kind::Model) || outputs.contains(&Kind::Model);
    ensure!(!passes_model, "a model cannot be passed to another, or come from one");
    ensure!(!outputs.is_empty(), "it has no outputs");
    Ok(())
}

pub(super) fn check_models(graph: &Graph, operation: &Operation) -> Result {
    let [first, second] = Vec::from_iter(graph.callees(operation))[..] else {
        bail!("call ANeuralNetworksModel_setOperandValueFromModel for both its models");
    };
    let (inputs, outputs) = (types(graph, &operation.inputs), types(graph, &operation.outputs));
    if operation.kind.name == "IF" {
        check_condition(&inputs[..1])?;
        return [first, second].into_iter().try_for_each(|branch| {
            agree("a branch's inputs", &types(branch, &branch.inputs), &inputs[3..])?;
            agree("a branch's outputs", &types(branch, &branch.outputs), &outputs)
        });
    }
    // The body gives the next values of the first arguments, and the loop the last of the first few.
    let (arguments, results) = (&inputs[2..], types(second, &second.outputs));
    check_condition(&types(first, &first.outputs))?;
    agree("the condition's inputs", &types(first, &first.inputs), arguments)?;
    let parameters = types(second, &second.inputs);
    agree("the body's inputs", &parameters, arguments)?;
    agree("the body's outputs", &results, &parameters[..results.len().min(parameters.len())])?;
    agree("its outputs", &outputs, &results[..outputs.len().min(results.len())])
}

fn types<'a>(graph: &'a Graph, operands: &[usize]) -> Vec<&'a OperandType> {
    operands.iter().map(|&operand| graph.declared(operand)).collect()
}

fn check_condition(operands: &[&OperandType]) -> Result {
    let is_flag = |it: &OperandType| it.kind == Kind::TensorBool8 && it.dimensions == [1];
    let fits = matches!(operands, [only] if is_flag(only));
    ensure!(fits, "its condition must be one TENSOR_BOOL8 of the shape [1]");
    Ok(())
}

fn agree(subject: &str, found: &[&OperandType], needed: &[&OperandType]) -> Result {
    let (count, needed_count) = (found.len(), needed.len());
    ensure!(count == needed_count, "{subject} must be {needed_count} operands, not {count}");
    for (place, (found, needed)) in found.iter().zip(needed).enumerate() {
        let fits =
            found.has_elements_of(needed) && combine(&found.dimensions, &needed.dimensions).is_ok();
        ensure!(fits, "number {place} of {subject} has another type, scale or shape than it must");
    }
    Ok(())
}
