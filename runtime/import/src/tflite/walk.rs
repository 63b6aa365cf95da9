//! Traces a program for one set of shapes. Branches are chosen and loops are unrolled.

use std::collections::HashMap;

use tenon_graph::{DataType, TensorId};

use super::description::Node;
use super::ops::{self, Lowering, Operands};
use super::program::Program;
use super::state::Key;
use super::values::Values;
use crate::budget::Effort;
use crate::error::{bail, ensure};
use crate::tracer::Tracer;
use crate::{Error, Result};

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
        for (node, lowering) in subgraph.nodes.iter().zip(routine.lowerings.iter().flatten()) {
            if self.depth == 1 {
                self.main_node = node.index;
            }
            let outcome = self.step(tracer, &mut frame, node, lowering);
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
                self.repeat(tracer, condition, body, operands.all()?)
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
        condition: usize,
        body: usize,
        mut carried: Vec<TensorId>,
    ) -> Result<Vec<TensorId>> {
        let mut iterations = 0u64;
        loop {
            carried.iter().for_each(|&id| tracer.hold(id));
            let [verdict] = self.call(tracer, condition, &carried)?[..] else {
                bail!("its condition must give one tensor");
            };
            let goes_on = tracer.read_i64(verdict)? != 0;
            carried.iter().for_each(|&id| tracer.release(id));
            if !goes_on {
                return Ok(carried);
            }
            iterations += 1;
            tracer.budget.check_iterations(iterations)?;
            carried = self.call(tracer, body, &carried)?;
        }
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
