//! A model, while a client builds it and once it is finished.

mod control_flow;
mod operand;
mod operations;
mod signature;
mod translate;
mod validate;

use std::collections::HashSet;
use std::sync::{Arc, Mutex};

pub use operand::{Dimensions, Kind, Operand, OperandType, Value, combine};
use operations::{OPERATIONS, OperationType};
use signature::Role;

use crate::error::{Result, bail, ensure};
use crate::lock;

pub struct Model(Mutex<State>);

enum State {
    Building(Graph),
    Finished(Arc<Graph>),
    Invalid,
}

#[derive(Default)]
pub struct Graph {
    pub operands: Vec<Operand>,
    /// In the order in which they were added.
    pub operations: Vec<Operation>,
    pub inputs: Vec<usize>,
    pub outputs: Vec<usize>,
    /// The operations in an order in which they can run. This and the rest are set by `finish`.
    pub order: Vec<usize>,
    /// For each input, whether an execution may omit it.
    pub may_be_omitted: Vec<bool>,
    /// How deep models lie within it.
    depth: usize,
}

pub struct Operation {
    pub kind: &'static OperationType,
    pub inputs: Vec<usize>,
    pub outputs: Vec<usize>,
    /// One for each input.
    pub roles: Vec<Role>,
}

impl Model {
    pub fn new() -> Self {
        Self(Mutex::new(State::Building(Graph::default())))
    }

    pub fn edit(&self, change: impl FnOnce(&mut Graph) -> Result) -> Result {
        change(lock(&self.0).graph()?)
    }

    /// Changes one operand, and names it in an error.
    pub fn edit_operand(&self, index: i32, change: impl FnOnce(&mut Operand) -> Result) -> Result {
        self.edit(|graph| {
            let index = graph.checked(&[index as u32])?[0];
            change(&mut graph.operands[index]).map_err(|why| why.about(format!("operand {index}")))
        })
    }

    pub fn finish(&self) -> Result {
        let mut state = lock(&self.0);
        let graph = std::mem::take(state.graph()?);
        *state = State::Invalid;
        *state = State::Finished(validate::finish(graph)?.into());
        Ok(())
    }

    pub fn finished(&self) -> Result<Arc<Graph>> {
        match &*lock(&self.0) {
            State::Finished(graph) => Ok(graph.clone()),
            State::Building(_) => bail!(BadState, "call ANeuralNetworksModel_finish first"),
            State::Invalid => bail!(BadState, "the model is invalid"),
        }
    }
}

impl State {
    fn graph(&mut self) -> Result<&mut Graph> {
        match self {
            Self::Building(graph) => Ok(graph),
            _ => bail!(BadState, "ANeuralNetworksModel_finish has been called already"),
        }
    }
}

impl Graph {
    pub fn declared(&self, operand: usize) -> &OperandType {
        &self.operands[operand].declared
    }

    pub fn add_operand(&mut self, declared: OperandType) {
        self.operands.push(Operand { declared, value: Value::Variable });
    }

    pub fn add_operation(&mut self, code: i32, inputs: &[u32], outputs: &[u32]) -> Result {
        let Some(kind) = OPERATIONS.get(code as usize) else {
            bail!("there is no operation {code}")
        };
        let (inputs, outputs) = (self.checked(inputs)?, self.checked(outputs)?);
        let mut operation = Operation { kind, inputs, outputs, roles: Vec::new() };
        let name = operation.name(self.operations.len());
        operation.roles =
            validate::operands(self, &operation).map_err(|error| error.about(name))?;
        self.operations.push(operation);
        Ok(())
    }

    pub fn identify(&mut self, inputs: &[u32], outputs: &[u32]) -> Result {
        let (inputs, outputs) = (self.checked(inputs)?, self.checked(outputs)?);
        validate::ports(self, &inputs, &outputs)?;
        (self.inputs, self.outputs) = (inputs, outputs);
        Ok(())
    }

    fn checked(&self, indices: &[u32]) -> Result<Vec<usize>> {
        let count = self.operands.len();
        let check = |&index: &u32| {
            ensure!((index as usize) < count, "there is no operand {index} among {count}");
            Ok(index as usize)
        };
        indices.iter().map(check).collect()
    }

    /// The models that an `IF` or a `WHILE` runs.
    pub fn callees<'a>(&'a self, operation: &'a Operation) -> impl Iterator<Item = &'a Arc<Graph>> {
        operation.inputs.iter().filter_map(|&operand| match &self.operands[operand].value {
            Value::Model(graph) => Some(graph),
            _ => None,
        })
    }

    /// Whether an execution decides the operation's layers, by a value or by omitting an input.
    pub fn depends_on_execution(&self, operation: &Operation) -> bool {
        let mut inputs = operation.inputs.iter().zip(&operation.roles);
        inputs.any(|(&operand, role)| {
            (role.is_parameter || role.may_be_omitted)
                && matches!(self.operands[operand].value, Value::Variable)
        })
    }

    /// The operands that these operations read or write, as `side` says.
    fn operands_of(
        &self,
        operations: impl IntoIterator<Item = usize>,
        side: fn(&Operation) -> &[usize],
    ) -> HashSet<usize> {
        operations.into_iter().flat_map(|index| side(&self.operations[index])).copied().collect()
    }
}

impl Operation {
    /// What errors call it, and the name of its layers.
    pub fn name(&self, index: usize) -> String {
        format!("{}:{index}", self.kind.name)
    }

    pub fn is_control_flow(&self) -> bool {
        self.kind.forms.is_empty()
    }
}
