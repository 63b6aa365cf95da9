//! What an operator's lowering is given: at load a [`Site`], and while tracing [`Operands`].

use tenon_graph::TensorId;

use crate::Result;
use crate::budget::Budget;
use crate::error::{bail, ensure};
use crate::tflite::description::{Code, Declared, Node};
use crate::tflite::options::Options;

/// A node, with the declared tensors of its subgraph.
pub(in crate::tflite) struct Site<'a> {
    node: &'a Node,
    tensors: &'a [Declared],
    subgraph_count: usize,
    pub budget: &'a Budget,
}

impl<'a> Site<'a> {
    pub fn new(
        node: &'a Node,
        tensors: &'a [Declared],
        subgraph_count: usize,
        budget: &'a Budget,
    ) -> Self {
        Self { node, tensors, subgraph_count, budget }
    }

    pub fn code(&self) -> &'a Code {
        &self.node.code
    }

    pub fn version(&self) -> i32 {
        self.node.version
    }

    pub fn unknown_field(&self) -> Option<&'a str> {
        self.node.unknown_field.as_deref()
    }

    pub fn options(&self) -> &'a Options {
        &self.node.options
    }

    /// The bytes that a custom operator has for options.
    pub fn custom_options(&self) -> &'a [u8] {
        match &self.node.code {
            Code::Custom { options, .. } => options,
            Code::Builtin(_) => &[],
        }
    }

    /// The subgraph that an option refers to.
    pub fn subgraph(&self, option: &str) -> Result<usize> {
        let index = self.options().int(option);
        ensure!((0..self.subgraph_count as i64).contains(&index), "there is no subgraph {index}");
        Ok(index as usize)
    }

    pub fn input_count(&self) -> usize {
        self.node.inputs.len()
    }

    pub fn optional(&self, position: usize) -> Option<&'a Declared> {
        self.node.input(position).map(|index| &self.tensors[index])
    }

    pub fn input(&self, position: usize) -> Result<&'a Declared> {
        required(self.optional(position), "input", position)
    }

    /// The first output.
    pub fn output(&self) -> Result<&'a Declared> {
        required(self.node.outputs.first().map(|&index| &self.tensors[index]), "output", 0)
    }

    pub fn intermediates(&self) -> Vec<&'a Declared> {
        self.node.intermediates.iter().map(|&index| &self.tensors[index]).collect()
    }

    /// Every input and output.
    pub fn tensors(&self) -> impl Iterator<Item = &'a Declared> {
        let indices = self.node.inputs.iter().flatten().chain(&self.node.outputs);
        indices.map(|&index| &self.tensors[index])
    }
}

/// The tensors that a node reads in one trace, and the outputs that it is declared to have.
pub(in crate::tflite) struct Operands<'a> {
    inputs: &'a [Option<TensorId>],
    outputs: &'a [usize],
    tensors: &'a [Declared],
}

impl<'a> Operands<'a> {
    pub fn new(inputs: &'a [Option<TensorId>], node: &'a Node, tensors: &'a [Declared]) -> Self {
        Self { inputs, outputs: &node.outputs, tensors }
    }

    pub fn optional(&self, position: usize) -> Option<TensorId> {
        *self.inputs.get(position)?
    }

    pub fn input(&self, position: usize) -> Result<TensorId> {
        required(self.optional(position), "input", position)
    }

    /// The first `N` inputs.
    pub fn inputs<const N: usize>(&self) -> Result<[TensorId; N]> {
        let mut inputs = [self.input(0)?; N];
        for (position, input) in inputs.iter_mut().enumerate() {
            *input = self.input(position)?;
        }
        Ok(inputs)
    }

    /// Every input. None may be left out.
    pub fn all(&self) -> Result<Vec<TensorId>> {
        (0..self.inputs.len()).map(|position| self.input(position)).collect()
    }

    /// Every input, with `None` for those that are left out.
    pub fn listed(&self) -> &'a [Option<TensorId>] {
        self.inputs
    }

    /// The inputs that are not left out.
    pub fn present(&self) -> Vec<TensorId> {
        self.inputs.iter().flatten().copied().collect()
    }

    pub fn outputs(&self) -> impl ExactSizeIterator<Item = &'a Declared> {
        self.outputs.iter().map(|&index| &self.tensors[index])
    }

    /// The first output.
    pub fn output(&self) -> Result<&'a Declared> {
        required(self.outputs().next(), "output", 0)
    }
}

fn required<T>(operand: Option<T>, role: &str, position: usize) -> Result<T> {
    match operand {
        Some(operand) => Ok(operand),
        None => bail!("its {role} {position} is missing"),
    }
}
