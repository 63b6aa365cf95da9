//! Branches and loops. They are decided while tracing, and leave only their bodies' layers.

use tenon_graph::{DataType, Shape, TensorId};

use super::{MANY, Operator, op};
use crate::error::{ensure, invalid};
use crate::lower::{Stride, resolve_axis};
use crate::onnx::call::{Call, tensor};
use crate::onnx::node::Node;
use crate::onnx::program::{Body, Lowering, Value, layers};
use crate::{Dimension, Result};

pub(super) const OPERATORS: &[Operator] = &[
    op("If", 1, 1..=1, branch).outputs(MANY),
    op("Loop", 1, 0..=MANY, repeat).outputs(MANY),
    op("Scan", 8, 0..=MANY, scan).outputs(MANY).note("in opset 8, without `sequence_lens`"),
];

fn branch(node: &mut Node) -> Result<Lowering> {
    let bodies = [node.graph("then_branch")?, node.graph("else_branch")?];
    let count = node.output_count();
    let fits = bodies.iter().all(|body| body.inputs.is_empty() && body.outputs.len() == count);
    ensure!(fits, "each branch must take no inputs and give {count} outputs");
    layers(move |c| {
        let taken = &bodies[usize::from(c.int(0)? == 0)];
        c.run(taken, Vec::new())
    })
}

fn repeat(node: &mut Node) -> Result<Lowering> {
    let (body, carried) = (node.graph("body")?, node.input_count().saturating_sub(2));
    let fits = body.inputs.len() == carried + 2 && body.outputs.len() > carried;
    ensure!(fits, "its body does not carry {carried} values");
    layers(move |c| {
        let count = c.optional_int(0)?.unwrap_or(i64::MAX);
        let mut state = (2..2 + carried).map(|index| c.any(index)).collect::<Result<Vec<_>>>()?;
        let mut gathered = vec![Vec::new(); body.outputs.len() - 1 - carried];
        // The iteration number and the condition are scalars, unless the body declares a rank.
        let [counter, flag] = [0, 1].map(|index| vec![1; body.input_ranks[index].unwrap_or(0)]);
        // Pass a constant `true`, so that a body that only forwards its condition needs no stage.
        let is_running = c.full(DataType::Bool, &flag, 1.0)?;
        let mut condition = c.optional(1)?.unwrap_or(is_running);
        for pass in 0..count {
            if c.read_i64(condition)? == 0 {
                break;
            }
            // If the body leaves the condition alone, the loop's length is known at once.
            let is_counted = c.has(0) && pass > 0 && condition == is_running;
            c.budget.check_iterations(if is_counted { count } else { pass + 1 })?;
            let leading = [c.integers(DataType::Int64, &counter, &[pass])?, is_running];
            let mut results = c.run(&body, [&leading.map(Value::Tensor)[..], &state].concat())?;
            gather(&mut gathered, &results.split_off(1 + carried))?;
            state = results.split_off(1);
            // As in ONNX Runtime, the body's condition counts even if the loop was given none.
            condition = tensor(&results[0])?;
        }
        for (index, parts) in gathered.iter().enumerate() {
            state.push(Value::Tensor(stack(c, parts, 0, &body, 1 + carried + index)?));
        }
        Ok(state)
    })
}

fn gather(lists: &mut [Vec<TensorId>], results: &[Value]) -> Result<()> {
    for (list, result) in lists.iter_mut().zip(results) {
        list.push(tensor(result)?);
    }
    Ok(())
}

/// Stacks the body's `output` from every iteration along a new axis.
fn stack(
    c: &mut Call,
    parts: &[TensorId],
    axis: i64,
    body: &Body,
    output: usize,
) -> Result<TensorId> {
    if let Some(&first) = parts.first() {
        return c.stack(parts, resolve_axis(axis, c.rank(first) + 1)?);
    }
    let port = body.declared[output].as_ref();
    let port =
        port.ok_or_else(|| invalid!("it never runs, and its body's outputs have no type"))?;
    let size =
        |dimension: &Dimension| if let Dimension::Fixed(size) = dimension { *size } else { 0 };
    let mut shape: Shape = port.dimensions.iter().flatten().map(size).collect();
    shape.insert(resolve_axis(axis, shape.len() + 1)?, 0);
    c.full(port.data_type, &shape, 0.0)
}

struct Scan {
    body: Body,
    carried: usize,
    inputs: Vec<Direction>,
    outputs: Vec<Direction>,
}

struct Direction {
    axis: i64,
    is_reversed: bool,
}

fn scan(node: &mut Node) -> Result<Lowering> {
    let (body, scanned) = (node.graph("body")?, node.count("num_scan_inputs", None)?);
    let is_batched = node.opset < 9;
    let given = node.input_count().saturating_sub(is_batched.into());
    let carried = given.saturating_sub(scanned);
    let fits = scanned <= given && body.inputs.len() == given && body.outputs.len() >= carried;
    ensure!(fits, "its body does not go with its inputs");
    if is_batched {
        node.refuse_input(0, "sequence_lens")?;
    }
    let input_directions = if is_batched { "directions" } else { "scan_input_directions" };
    let inputs = directions(node, "scan_input_axes", input_directions, scanned)?;
    let gathered = body.outputs.len() - carried;
    let outputs = directions(node, "scan_output_axes", "scan_output_directions", gathered)?;
    let scan = Scan { body, carried, inputs, outputs };
    layers(move |c| {
        let inputs = (is_batched.into()..c.input_count()).map(|index| c.input(index));
        let inputs = inputs.collect::<Result<Vec<_>>>()?;
        if is_batched { scan.lower_each(c, &inputs) } else { scan.lower(c, &inputs) }
    })
}

fn directions(node: &mut Node, axes: &str, reversed: &str, count: usize) -> Result<Vec<Direction>> {
    let mut list = |name| -> Result<_> {
        let list = node.ints(name)?.unwrap_or_else(|| vec![0; count]);
        ensure!(list.len() == count, "`{name}` must have {count} values");
        Ok(list)
    };
    let pairs = list(axes)?.into_iter().zip(list(reversed)?);
    Ok(pairs.map(|(axis, reversed)| Direction { axis, is_reversed: reversed != 0 }).collect())
}

impl Scan {
    fn lower(&self, c: &mut Call, inputs: &[TensorId]) -> Result<Vec<TensorId>> {
        let mut state = Vec::from_iter(inputs[..self.carried].iter().copied().map(Value::Tensor));
        let mut sequences = Vec::new();
        for (&x, direction) in inputs[self.carried..].iter().zip(&self.inputs) {
            let axis = c.axis(x, direction.axis)?;
            let length = c.size(x, axis)?;
            let order = if direction.is_reversed {
                Stride::reversed(length)
            } else {
                Stride::contiguous(0, length)
            };
            sequences.push((c.slice_axis(x, axis, order)?, axis, length));
        }
        let length = sequences[0].2;
        ensure!(sequences.iter().all(|s| s.2 == length), "its scanned inputs differ in length");
        let mut gathered = vec![Vec::new(); self.outputs.len()];
        for step in c.unroll(length)? {
            for &(x, axis, _) in &sequences {
                state.push(c.at(x, axis, step).map(Value::Tensor)?);
            }
            state = c.run(&self.body, state)?;
            gather(&mut gathered, &state.split_off(self.carried))?;
        }
        let mut outputs = state.iter().map(tensor).collect::<Result<Vec<_>>>()?;
        for (mut parts, direction) in gathered.into_iter().zip(&self.outputs) {
            if direction.is_reversed {
                parts.reverse();
            }
            outputs.push(stack(c, &parts, direction.axis, &self.body, outputs.len())?);
        }
        Ok(outputs)
    }

    /// In opset 8 every tensor has a batch axis in front.
    fn lower_each(&self, c: &mut Call, inputs: &[TensorId]) -> Result<Vec<TensorId>> {
        let mut outputs = vec![Vec::new(); self.body.outputs.len()];
        for row in c.unroll(c.size(inputs[0], 0)?)? {
            let inputs = inputs.iter().map(|&x| c.at(x, 0, row)).collect::<Result<Vec<_>>>()?;
            outputs.iter_mut().zip(self.lower(c, &inputs)?).for_each(|(rows, y)| rows.push(y));
        }
        outputs.iter().map(|rows| c.stack(rows, 0)).collect()
    }
}
