//! Branches and loops. A branch is decided while tracing. A loop is rolled where that is possible,
//! and is otherwise traced turn by turn.

use tenon_graph::layers::{BinaryFunction, Gather};
use tenon_graph::{DataType, Shape, TensorId};

use super::{MANY, Operator, op};
use crate::error::{bail, ensure, invalid};
use crate::lower::{Stride, resolve_axis};
use crate::onnx::call::{Call, tensor};
use crate::onnx::node::Node;
use crate::onnx::program::{Body, Lowering, Value, layers};
use crate::tracer::{Header, Rolled, Turn};
use crate::{Count, Dimension, Result};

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
    layers(move |c| Loop::begin(c, &body, carried)?.lower(c))
}

/// A `Loop` that is being traced.
struct Loop<'b> {
    body: &'b Body,
    /// How many turns have been traced one by one.
    pass: i64,
    /// A constant `true`. The body is given this rather than the last condition, so that a body
    /// that only forwards its condition needs no stage.
    is_running: TensorId,
    condition: TensorId,
    state: Vec<Value>,
    /// The rows of each scan output so far.
    gathered: Vec<Vec<TensorId>>,
}

impl<'b> Loop<'b> {
    fn begin(c: &mut Call, body: &'b Body, carried: usize) -> Result<Self> {
        let is_running = c.full(DataType::Bool, &scalar_shape(body, 1), 1.0)?;
        Ok(Self {
            body,
            pass: 0,
            is_running,
            condition: c.optional(1)?.unwrap_or(is_running),
            state: (2..2 + carried).map(|index| c.any(index)).collect::<Result<_>>()?,
            gathered: vec![Vec::new(); body.outputs.len() - 1 - carried],
        })
    }

    fn lower(mut self, c: &mut Call) -> Result<Vec<Value>> {
        if let Some(count) = c.optional(0)?
            && !c.is_constant(count)
            && let Some(rolled) = self.roll(c, Count::Data(count))?
        {
            return self.finish(c, rolled);
        }
        let (count, mut start) = (c.optional_int(0)?.unwrap_or(i64::MAX), None);
        while self.pass < count {
            // The first turn often settles the shapes, as when a sum begins as a scalar zero.
            if self.pass <= 1 {
                let left = if count == i64::MAX { u64::MAX } else { (count - self.pass) as u64 };
                if let Some(rolled) = self.roll(c, Count::Fixed(left))? {
                    return self.finish(c, rolled);
                }
            }
            if c.read_i64(self.condition)? == 0 {
                break;
            }
            // If the body leaves the condition alone, the loop's length is known at once.
            let is_counted = c.has(0) && self.pass > 0 && self.condition == self.is_running;
            c.budget.check_iterations(if is_counted { count } else { self.pass + 1 })?;
            c.check_loop(self.pass as u64, &mut start)?;
            self.unroll_turn(c)?;
        }
        self.finish(c, Vec::new())
    }

    fn counter(&self, c: &mut Call) -> Result<TensorId> {
        c.integers(DataType::Int64, &scalar_shape(self.body, 0), &[self.pass])
    }

    fn unroll_turn(&mut self, c: &mut Call) -> Result<()> {
        let leading = [self.counter(c)?, self.is_running].map(Value::Tensor);
        let (inputs, carried) = ([&leading[..], &self.state].concat(), 1 + self.state.len());
        let mut results = c.run_turn(self.body, inputs, carried)?;
        gather(&mut self.gathered, &results.split_off(carried))?;
        self.state = results.split_off(1);
        // As in ONNX Runtime, the body's condition counts even if the loop was given none.
        self.condition = tensor(&results[0])?;
        self.pass += 1;
        Ok(())
    }

    /// Rolls the turns that are left, if possible. Brings the state up to date, and gives the scan
    /// outputs of those turns.
    fn roll(&mut self, c: &mut Call, count: Count<TensorId>) -> Result<Option<Stacks>> {
        let (body, state, scans) = (self.body, &self.state, self.gathered.len());
        let mut carried = vec![(self.counter(c)?, false)];
        for (index, value) in state.iter().enumerate() {
            match *value {
                Value::Tensor(id) => carried.push((id, c.is_read(index))),
                Value::Sequence(_) => {}
                Value::EmptyOptional | Value::Growing(..) => return Ok(None),
            }
        }
        let is_read = Vec::from_iter((0..state.len() + scans).map(|index| c.is_read(index)));
        let header = Header { count, condition: self.condition, carried };
        let (is_running, mut appended) = (self.is_running, vec![0; state.len()]);
        let rolled = c.roll(&header, |tracer, walk, given| {
            let mut inputs = vec![Value::Tensor(given[0]), Value::Tensor(is_running)];
            let mut tensors = given[1..].iter().copied().map(Value::Tensor);
            for (value, &slot) in state.iter().zip(&body.inputs[2..]) {
                let given = tensor(value).ok().and_then(|_| tensors.next());
                inputs.push(given.unwrap_or_else(|| Value::Growing(slot, [].into())));
            }
            let results = walk.body(tracer, body, inputs)?;
            let (next_state, rows) = results[1..].split_at(state.len());
            let mut turn = Turn {
                condition: tensor(&results[0])?,
                carried: vec![tracer.binary_scalar(BinaryFunction::Add, given[0], 1.0)?],
                rows: Vec::new(),
            };
            for (row, &is_read) in rows.iter().zip(&is_read[state.len()..]) {
                turn.rows.extend(is_read.then_some(tensor(row)?));
            }
            for (index, pair) in state.iter().zip(next_state).enumerate() {
                match pair {
                    (Value::Tensor(_), &Value::Tensor(next)) => turn.carried.push(next),
                    (_, Value::Growing(slot, items)) if *slot == body.inputs[2 + index] => {
                        appended[index] = if is_read[index] { items.len() } else { 0 };
                        turn.rows.extend(&items[..appended[index]]);
                    }
                    _ => bail!("it does more with a sequence than append to it"),
                }
            }
            Ok(turn)
        })?;
        let Some(Rolled { carried, stacks }) = rolled else { return Ok(None) };
        let (mut carried, mut stacks) = (carried.into_iter().skip(1), stacks.into_iter());
        let next_if = |&is_read: &bool| is_read.then(|| stacks.next()).flatten();
        let scanned = is_read[state.len()..].iter().map(next_if).collect();
        for (value, appended) in self.state.iter_mut().zip(appended) {
            if let Value::Tensor(id) = value {
                *id = carried.next().unwrap_or(*id);
            } else {
                let items = unstack(c, &Vec::from_iter(stacks.by_ref().take(appended)))?;
                *value = Value::Sequence([value.tensors(), &items].concat().into());
            }
        }
        Ok(Some(scanned))
    }

    /// The node's outputs. `rolled` has the rows that follow those of the unrolled turns.
    fn finish(self, c: &mut Call, rolled: Stacks) -> Result<Vec<Value>> {
        let mut outputs = self.state;
        for (index, rows) in self.gathered.iter().enumerate() {
            let unrolled = |c: &mut Call| stack(c, rows, 0, self.body, 1 + outputs.len());
            let whole = match rolled.get(index) {
                // Nothing reads this output, so any tensor will do.
                Some(None) => self.is_running,
                Some(&Some(rest)) if rows.is_empty() => rest,
                Some(&Some(rest)) => unrolled(c).and_then(|first| c.concat(&[first, rest], 0))?,
                None => unrolled(c)?,
            };
            outputs.push(Value::Tensor(whole));
        }
        Ok(outputs)
    }
}

/// For each scan output that is read, its rows from the rolled turns.
type Stacks = Vec<Option<TensorId>>;

/// The iteration number and the condition are scalars, unless the body declares a rank.
fn scalar_shape(body: &Body, input: usize) -> Vec<usize> {
    vec![1; body.input_ranks[input].unwrap_or(0)]
}

/// The rows of `stacks` in the order of the turns, as the items of a sequence.
fn unstack(c: &mut Call, stacks: &[TensorId]) -> Result<Vec<TensorId>> {
    let Some(&first) = stacks.first() else { return Ok(Vec::new()) };
    let turns = c.size(first, 0)?;
    c.budget.count_operators(turns.saturating_mul(stacks.len()))?;
    let mut items = Vec::new();
    for turn in 0..turns {
        for &stack in stacks {
            items.push(c.at(stack, 0, turn)?);
        }
    }
    if let (&[stack], Some(&item)) = (stacks, items.first()) {
        c.stacks().insert(item, (items.clone(), stack));
    }
    Ok(items)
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
        if let Some(outputs) = self.roll(c, &inputs[..self.carried], &sequences)? {
            return Ok(outputs);
        }
        let mut gathered = vec![Vec::new(); self.outputs.len()];
        for step in c.unroll(length)? {
            for &(x, axis, _) in &sequences {
                state.push(c.at(x, axis, step).map(Value::Tensor)?);
            }
            state = c.run_turn(&self.body, state, self.carried)?;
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

    /// `sequences` has each scanned input with its axis and length.
    fn roll(
        &self,
        c: &mut Call,
        state: &[TensorId],
        sequences: &[(TensorId, usize, usize)],
    ) -> Result<Option<Vec<TensorId>>> {
        let (length, condition) = (sequences[0].2, c.scalar(DataType::Bool, 1.0)?);
        let mut carried = vec![(c.scalar(DataType::Int64, 0.0)?, false)];
        carried.extend(state.iter().enumerate().map(|(index, &id)| (id, c.is_read(index))));
        let header = Header { count: Count::Fixed(length as u64), condition, carried };
        let rolled = c.roll(&header, |tracer, walk, given| {
            let mut inputs = given[1..].to_vec();
            for &(x, axis, _) in sequences {
                inputs.push(tracer.add(Gather::new().axis(axis), &[x, given[0]])?);
            }
            let inputs = inputs.into_iter().map(Value::Tensor).collect();
            let mut carried = vec![tracer.binary_scalar(BinaryFunction::Add, given[0], 1.0)?];
            for result in walk.body(tracer, &self.body, inputs)? {
                carried.push(tensor(&result)?);
            }
            Ok(Turn { condition, rows: carried.split_off(given.len()), carried })
        })?;
        let Some(Rolled { carried, stacks }) = rolled else { return Ok(None) };
        let mut outputs = carried[1..].to_vec();
        for (mut stack, direction) in stacks.into_iter().zip(&self.outputs) {
            if direction.is_reversed {
                stack = c.slice_axis(stack, 0, Stride::reversed(length))?;
            }
            let axis = c.axis(stack, direction.axis)?;
            outputs.push(c.move_axis(stack, 0, axis)?);
        }
        Ok(Some(outputs))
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
