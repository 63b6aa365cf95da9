//! Sequences and optionals. They exist only while tracing, and cannot enter or leave a model.

use tenon_graph::layers::Gather;
use tenon_graph::{DataType, TensorId};

use super::{MANY, Operator, op};
use crate::Result;
use crate::budget::Effort;
use crate::error::{bail, ensure};
use crate::lower::{resolve_axis, to_size};
use crate::onnx::call::{Call, tensor};
use crate::onnx::node::Node;
use crate::onnx::program::{Lowering, Value, layers};

pub(super) const OPERATORS: &[Operator] = &[
    op("ConcatFromSequence", 11, 1..=1, concat),
    op("Optional", 15, 0..=1, optional),
    op("OptionalGetElement", 15, 1..=1, get_element),
    op("OptionalHasElement", 15, 0..=1, has_element),
    op("SequenceAt", 11, 2..=2, at),
    op("SequenceConstruct", 11, 1..=MANY, |_| layers(|c| c.all_inputs().map(sequence))),
    op("SequenceEmpty", 11, 0..=0, empty),
    op("SequenceErase", 11, 1..=2, erase),
    op("SequenceInsert", 11, 2..=3, insert),
    op("SequenceLength", 11, 1..=1, length),
    op("SequenceMap", 17, 1..=MANY, map).outputs(MANY),
    op("SplitToSequence", 11, 1..=2, split),
];

fn sequence(items: Vec<TensorId>) -> Value {
    Value::Sequence(items.into())
}

/// The tensors of the first input.
fn items(c: &Call) -> Result<Vec<TensorId>> {
    match c.any(0)? {
        Value::Sequence(items) => {
            c.budget.spend(Effort::Read, items.len()).map(|()| items.to_vec())
        }
        _ => bail!("it needs a sequence"),
    }
}

/// A tensor whose rows are `items`, if one is at hand.
fn stack_of(c: &mut Call, items: &[TensorId]) -> Option<TensorId> {
    let (rows, stack) = c.stacks().get(items.first()?)?;
    (rows == items).then_some(*stack)
}

/// The place that `position` names among `count` tensors, or also after them if `may_append`.
fn place(position: i64, count: usize, may_append: bool) -> Result<usize> {
    match resolve_axis(position, count) {
        Ok(place) => Ok(place),
        Err(_) if may_append && position == count as i64 => Ok(count),
        Err(_) => bail!("a sequence of {count} tensors has no position {position}"),
    }
}

fn empty(node: &mut Node) -> Result<Lowering> {
    node.data_type("dtype")?;
    layers(|_| Ok(sequence(Vec::new())))
}

fn length(_: &mut Node) -> Result<Lowering> {
    layers(|c| items(c).and_then(|items| c.scalar(DataType::Int64, items.len() as f64)))
}

fn at(_: &mut Node) -> Result<Lowering> {
    layers(|c| {
        let (items, position) = (items(c)?, c.input(1)?);
        // Gathering lets one plan serve every position, such as a loop's counter.
        if let Some(stack) = stack_of(c, &items).filter(|_| !c.is_constant(position)) {
            let position = c.reshape(position, [])?;
            return Ok(c.add(Gather::new(), &[stack, position])?);
        }
        Ok(items[place(c.int(1)?, items.len(), false)?])
    })
}

fn insert(_: &mut Node) -> Result<Lowering> {
    layers(|c| {
        if let (Value::Growing(slot, appended), false) = (c.any(0)?, c.has(2)) {
            return Ok(Value::Growing(slot, [&appended[..], &[c.input(1)?]].concat().into()));
        }
        let mut items = items(c)?;
        let position = c.optional_int(2)?.unwrap_or(items.len() as i64);
        items.insert(place(position, items.len(), true)?, c.input(1)?);
        Ok(sequence(items))
    })
}

fn erase(_: &mut Node) -> Result<Lowering> {
    layers(|c| {
        let mut items = items(c)?;
        items.remove(place(c.optional_int(1)?.unwrap_or(-1), items.len(), false)?);
        Ok(sequence(items))
    })
}

fn concat(node: &mut Node) -> Result<Lowering> {
    let (axis, is_new) = (node.required_int("axis")?, node.flag("new_axis", false)?);
    layers(move |c| {
        let items = items(c)?;
        let Some(&first) = items.first() else { bail!("its sequence is empty") };
        c.budget.count_operator(items.len())?;
        let axis = resolve_axis(axis, c.rank(first) + usize::from(is_new))?;
        match stack_of(c, &items) {
            Some(stack) if is_new => c.move_axis(stack, 0, axis),
            Some(stack) => {
                let (moved, mut shape) = (c.move_axis(stack, 0, axis)?, c.shape(first));
                shape[axis] *= items.len();
                Ok(c.reshape(moved, shape)?)
            }
            None if is_new => c.stack(&items, axis),
            None => c.concat(&items, axis),
        }
    })
}

fn split(node: &mut Node) -> Result<Lowering> {
    let (axis, keeps_axis) = (node.int("axis", 0)?, node.flag("keepdims", true)?);
    layers(move |c| {
        let (x, given) = (c.input(0)?, c.optional(1)?);
        let axis = c.axis(x, axis)?;
        let sizes = match given {
            Some(sizes) if c.rank(sizes) > 0 => c.read_sizes(sizes)?,
            _ => {
                let (size, part) = (c.size(x, axis)?, to_size(c.optional_int(1)?.unwrap_or(1))?);
                ensure!(part > 0, "its parts cannot all be empty");
                c.unroll(size.div_ceil(part))?.map(|index| part.min(size - index * part)).collect()
            }
        };
        c.budget.count_operator(sizes.len())?;
        let mut parts = if sizes.is_empty() { Vec::new() } else { c.split(x, axis, &sizes)? };
        // PyTorch's `unbind` gives a scalar 1, with which ONNX Runtime heeds `keepdims` too.
        let is_unbound =
            given.is_none_or(|given| c.rank(given) == 0) && sizes.iter().all(|&size| size == 1);
        if is_unbound && !keeps_axis {
            parts = parts.iter().map(|&part| c.squeeze(part, &[axis])).collect::<Result<_>>()?;
        }
        if let Some(&first) = parts.first().filter(|_| is_unbound) {
            let (rows, shape) = (c.move_axis(x, axis, 0)?, c.shape(first));
            // The stack has one more axis than `x` if the parts keep theirs, which may be too many.
            if let Ok(stack) = c.reshape(rows, [&[parts.len()], &shape[..]].concat()) {
                c.stacks().insert(first, (parts.clone(), stack));
            }
        }
        Ok(sequence(parts))
    })
}

fn map(node: &mut Node) -> Result<Lowering> {
    let (body, given) = (node.graph("body")?, node.output_count());
    ensure!(body.outputs.len() == given, "its body must give {given} outputs");
    layers(move |c| {
        let count = items(c)?.len();
        let mut outputs = vec![Vec::new(); body.outputs.len()];
        for position in 0..count {
            let argument = |index| match c.any(index)? {
                Value::Sequence(items) if items.len() == count => {
                    Ok(Value::Tensor(items[position]))
                }
                Value::Sequence(_) => bail!("its sequences differ in length"),
                Value::Growing(..) => bail!("its sequence differs from turn to turn"),
                whole => Ok(whole),
            };
            let arguments = (0..c.input_count()).map(argument).collect::<Result<_>>()?;
            for (items, result) in outputs.iter_mut().zip(c.run(&body, arguments)?) {
                items.push(tensor(&result)?);
            }
        }
        Ok(Vec::from_iter(outputs.into_iter().map(sequence)))
    })
}

fn optional(node: &mut Node) -> Result<Lowering> {
    node.ignore(&["type"]);
    layers(|c| Ok(content(c).unwrap_or(Value::EmptyOptional)))
}

fn content(c: &Call) -> Option<Value> {
    c.any(0).ok().filter(|value| !matches!(value, Value::EmptyOptional))
}

fn get_element(_: &mut Node) -> Result<Lowering> {
    layers(|c| content(c).map_or_else(|| bail!("its optional is empty"), Ok))
}

fn has_element(_: &mut Node) -> Result<Lowering> {
    layers(|c| {
        let is_set = content(c).is_some();
        c.scalar(DataType::Bool, is_set.into())
    })
}
