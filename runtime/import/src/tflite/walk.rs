//! Traces a program for one set of shapes. Branches are chosen, and loops are rolled or unrolled.

use std::collections::HashMap;

use tenon_graph::layers::ScatterNd;
use tenon_graph::{DataType, TensorId};

use super::description::Node;
use super::ops::{self, Lowering, Operands};
use super::program::Program;
use super::rewrite::RowWrite;
use super::state::Key;
use super::values::Values;
use crate::budget::Effort;
use crate::error::{bail, ensure};
use crate::tracer::{Header, Tracer, Turn};
use crate::{Count, Error, Result};

pub(super) struct Walk<'p> {
    program: &'p Program,
    /// The latest value of each state.
    states: Vec<TensorId>,
    /// By subgraph and tensor, so that the iterations of a loop share their weights.
    constants: HashMap<(usize, usize), TensorId>,
    depth: usize,
    /// The index of the main subgraph's node that is being lowered, or that calls the one that is.
    main_node: usize,
}

/// One call of a subgraph.
struct Frame {
    subgraph: usize,
    values: Values,
}

/// A `WHILE` that is being traced.
struct While<'n> {
    node: &'n Node,
    condition: usize,
    body: usize,
    /// Whether anything reads each of its outputs.
    is_read: Vec<bool>,
}

impl<'p> Walk<'p> {
    pub fn new(program: &'p Program, states: &[TensorId]) -> Self {
        Self { program, states: states.to_vec(), constants: HashMap::new(), depth: 0, main_node: 0 }
    }

    pub fn into_states(self) -> Vec<TensorId> {
        self.states
    }

    /// Lowers a subgraph, and returns its outputs.
    pub fn call(
        &mut self,
        tracer: &mut Tracer,
        index: usize,
        arguments: &[TensorId],
    ) -> Result<Vec<TensorId>> {
        self.call_writing(tracer, index, arguments, &[])
    }

    /// Like [`call`](Self::call), but lowers each of `writes` as one scatter.
    fn call_writing(
        &mut self,
        tracer: &mut Tracer,
        index: usize,
        arguments: &[TensorId],
        writes: &[&RowWrite],
    ) -> Result<Vec<TensorId>> {
        let routine = &self.program.routines[index];
        let subgraph = &routine.subgraph;
        let (needed, found) = (subgraph.inputs.len(), arguments.len());
        ensure!(needed == found, "subgraph {index} takes {needed} tensors, not {found}");
        tracer.budget.check_nesting(self.depth + 1)?;
        tracer.budget.count_operator(subgraph.inputs.len() + subgraph.outputs.len())?;
        for node in &subgraph.nodes {
            tracer.budget.count_operator(node.operand_count())?;
            tracer.budget.spend(Effort::Compute, node.options.listed())?;
            tracer.budget.spend(Effort::Read, node.name.len())?;
        }

        let mut frame = Frame { subgraph: index, values: Values::new(subgraph.reads()) };
        for (&tensor, &argument) in subgraph.inputs.iter().zip(arguments) {
            frame.values.define(tracer, tensor, argument);
        }
        self.depth += 1;
        let places = writes.iter().flat_map(|&write| write.nodes.map(|place| (place, write)));
        let writes = HashMap::<_, _>::from_iter(places);
        let steps = subgraph.nodes.iter().zip(routine.lowerings.iter().flatten());
        for (place, (node, lowering)) in steps.enumerate() {
            if self.depth == 1 {
                self.main_node = node.index;
            }
            let outcome = match writes.get(&place) {
                None => self.step(tracer, &mut frame, node, lowering),
                Some(write) if place == write.join() => {
                    self.write_row(tracer, &mut frame, node, write)
                }
                Some(_) => Ok(()),
            };
            outcome.map_err(|cause| blame(node, self.main_node, cause))?;
        }
        self.depth -= 1;
        let outputs =
            subgraph.outputs.iter().map(|&tensor| self.operand(tracer, &frame, tensor)).collect();
        subgraph.outputs.iter().for_each(|&tensor| frame.values.done_with(tracer, tensor));
        outputs
    }

    fn step(
        &mut self,
        tracer: &mut Tracer,
        frame: &mut Frame,
        node: &Node,
        lowering: &Lowering,
    ) -> Result<()> {
        let tensors = &self.program.routines[frame.subgraph].subgraph.tensors;
        let operand = |tensor: &Option<usize>| {
            tensor.map(|tensor| self.operand(tracer, frame, tensor)).transpose()
        };
        let inputs = node.inputs.iter().map(operand).collect::<Result<Vec<_>>>()?;
        let operands = Operands::new(&inputs, node, tensors);
        tracer.check_cancelled()?;
        tracer.begin_node(self.main_node, node.name.clone());
        let results = self.lower(tracer, frame, node, lowering, &operands)?;
        let (needed, found) = (node.outputs.len(), results.len());
        ensure!(needed == found, "it gives {found} tensors, but the model expects {needed}");

        for (&tensor, result) in node.outputs.iter().zip(results) {
            let result = ops::conform(tracer, result, &tensors[tensor])?;
            if tracer.graph().operand(result).name == node.name {
                tracer.name_tensor(result, tensors[tensor].name.clone());
            }
            self.write(tracer, frame, tensor, result);
        }
        node.inputs.iter().flatten().for_each(|&tensor| frame.values.done_with(tracer, tensor));
        Ok(())
    }

    fn write_row(
        &mut self,
        tracer: &mut Tracer,
        frame: &mut Frame,
        node: &Node,
        write: &RowWrite,
    ) -> Result<()> {
        let list = self.operand(tracer, frame, write.list)?;
        let index = self.operand(tracer, frame, write.index)?;
        let row = self.operand(tracer, frame, write.row)?;
        ensure!(tracer.rank(list) == write.rank, "its list is not of rank {}", write.rank);
        let index = tracer.begin_node(self.main_node, node.name.clone()).reshape(index, [1, 1])?;
        let written = tracer.add(ScatterNd::new(), &[list, index, row])?;
        self.write(tracer, frame, node.outputs[0], written);
        Ok(())
    }

    fn lower(
        &mut self,
        tracer: &mut Tracer,
        frame: &mut Frame,
        node: &Node,
        lowering: &Lowering,
        operands: &Operands,
    ) -> Result<Vec<TensorId>> {
        match *lowering {
            Lowering::Layers(ref lower) => lower(tracer, operands),
            Lowering::Recurrent { states, ref lower } => {
                let mut results = lower(tracer, operands)?;
                let updates = results.split_off(results.len() - states.len());
                for (tensor, update) in states.iter().filter_map(|&at| node.input(at)).zip(updates)
                {
                    if let Some(number) = self.variable_number(frame, tensor) {
                        self.assign(tracer, number, update);
                    }
                }
                Ok(results)
            }
            Lowering::Call(subgraph) => self.call(tracer, subgraph, &operands.all()?),
            Lowering::CallOnce(subgraph) => self.call_once(tracer, subgraph).map(|()| Vec::new()),
            Lowering::If { then, otherwise } => {
                let branch =
                    if tracer.read_i64(operands.input(0)?)? != 0 { then } else { otherwise };
                self.call(tracer, branch, &operands.all()?[1..])
            }
            Lowering::While { condition, body } => {
                let is_read = |&tensor: &usize| {
                    frame.values.is_read(tensor) || self.variable_number(frame, tensor).is_some()
                };
                let is_read = node.outputs.iter().map(is_read).collect();
                self.repeat(tracer, &While { node, condition, body, is_read }, operands.all()?)
            }
            // A handle is its state's number, so it can be passed to subgraphs like any tensor.
            Lowering::Handle(ref name) => {
                let number = self.program.states.number(&Key::Named(name.clone()));
                Ok(vec![tracer.scalar(DataType::Int32, number.map_or(-1.0, |n| n as f64))?])
            }
            Lowering::Read => Ok(vec![self.states[self.open(tracer, operands.input(0)?)?]]),
            Lowering::Assign => {
                let number = self.open(tracer, operands.input(0)?)?;
                self.assign(tracer, number, operands.input(1)?);
                Ok(Vec::new())
            }
        }
    }

    fn repeat(
        &mut self,
        tracer: &mut Tracer,
        repeat: &While,
        mut carried: Vec<TensorId>,
    ) -> Result<Vec<TensorId>> {
        let (mut iterations, mut start) = (0u64, None);
        loop {
            carried.iter().for_each(|&id| tracer.hold(id));
            let verdict = self.verdict(tracer, repeat, &carried)?;
            // The first turn often settles the shapes, as when a sum begins as a scalar zero.
            let rolled = match iterations {
                0 | 1 => self.roll(tracer, repeat, verdict, &carried)?,
                _ => None,
            };
            let goes_on = rolled.is_none() && tracer.read_i64(verdict)? != 0;
            carried.iter().for_each(|&id| tracer.release(id));
            if !goes_on {
                return Ok(rolled.unwrap_or(carried));
            }
            tracer.check_loop(iterations, &mut start)?;
            iterations += 1;
            tracer.budget.check_iterations(iterations)?;
            carried = self.call(tracer, repeat.body, &carried)?;
        }
    }

    fn verdict(
        &mut self,
        tracer: &mut Tracer,
        repeat: &While,
        carried: &[TensorId],
    ) -> Result<TensorId> {
        match self.call(tracer, repeat.condition, carried)?[..] {
            [verdict] => Ok(verdict),
            _ => bail!("its condition must give one tensor"),
        }
    }

    /// Rolls the turns that are left, if possible. The loop carries the model's states too, since
    /// its body may assign to them.
    fn roll(
        &mut self,
        tracer: &mut Tracer,
        repeat: &While,
        condition: TensorId,
        arguments: &[TensorId],
    ) -> Result<Option<Vec<TensorId>>> {
        let (program, states, depth) = (self.program, self.states.clone(), self.depth);
        let mut writes = Vec::new();
        for write in &program.routines[repeat.body].row_writes {
            // A scatter would count a negative index from the end, which the slices do not.
            if let Some(&start) = arguments.get(write.counter)
                && tracer.constant_integer(start)?.is_some_and(|start| start >= 0)
            {
                writes.push(write);
            }
        }
        let is_read = repeat.is_read.iter().copied().chain(std::iter::repeat(true));
        let carried = arguments.iter().copied().zip(is_read);
        let carried = carried.chain(states.iter().map(|&state| (state, true))).collect();
        let header = Header { count: Count::Fixed(u64::MAX), condition, carried };
        let rolled = tracer.roll(self.main_node, &repeat.node.name, &header, &mut |t, given| {
            let (arguments, states) = given.split_at(arguments.len());
            self.states = states.to_vec();
            let results = self.call_writing(t, repeat.body, arguments, &writes)?;
            let condition = self.verdict(t, repeat, &results)?;
            let carried = [&results[..], &self.states].concat();
            Ok(Turn { condition, carried, rows: Vec::new() })
        });
        (self.states, self.depth) = (states, depth);
        let Some(mut results) = rolled?.map(|rolled| rolled.carried) else { return Ok(None) };
        for (number, state) in results.split_off(arguments.len()).into_iter().enumerate() {
            self.assign(tracer, number, state);
        }
        Ok(Some(results))
    }

    fn call_once(&mut self, tracer: &mut Tracer, subgraph: usize) -> Result<()> {
        // A subgraph that only stores constants has no flag: they are the variables' first values.
        let Some(called) = self.program.states.number(&Key::Called(subgraph)) else {
            return Ok(());
        };
        if tracer.read_i64(self.states[called])? == 0 {
            self.states[called] = tracer.scalar(DataType::Bool, 1.0)?;
            self.call(tracer, subgraph, &[])?;
        }
        Ok(())
    }

    /// The state that a variable's handle stands for.
    fn open(&self, tracer: &mut Tracer, handle: TensorId) -> Result<usize> {
        match usize::try_from(tracer.read_i64(handle)?) {
            Ok(number) if number < self.states.len() => Ok(number),
            _ => bail!("the variable is never given a first value"),
        }
    }

    fn assign(&mut self, tracer: &mut Tracer, number: usize, value: TensorId) {
        tracer.hold(value);
        tracer.release(std::mem::replace(&mut self.states[number], value));
    }

    fn variable_number(&self, frame: &Frame, tensor: usize) -> Option<usize> {
        self.program.states.number(&Key::Tensor { subgraph: frame.subgraph, tensor })
    }

    fn write(&mut self, tracer: &mut Tracer, frame: &mut Frame, tensor: usize, value: TensorId) {
        match self.variable_number(frame, tensor) {
            Some(number) => self.assign(tracer, number, value),
            None => frame.values.define(tracer, tensor, value),
        }
    }

    fn operand(&mut self, tracer: &mut Tracer, frame: &Frame, tensor: usize) -> Result<TensorId> {
        let key = (frame.subgraph, tensor);
        let state = || self.variable_number(frame, tensor).map(|number| self.states[number]);
        if let Some(id) =
            frame.values.get(tensor).or_else(state).or(self.constants.get(&key).copied())
        {
            return Ok(id);
        }
        // Only an empty tensor gets past the load with neither data nor a writer.
        let id = self.program.routines[frame.subgraph].subgraph.tensors[tensor].add_to(tracer)?;
        self.constants.insert(key, id);
        Ok(id)
    }
}

/// Adds the node's name to an error, except to an evaluation error, which names its own layer.
fn blame(node: &Node, index: usize, cause: Error) -> Error {
    match cause {
        Error::Evaluation(_) => cause,
        _ => cause.in_node(&node.name, &ops::name(&node.code), Some(index)),
    }
}
