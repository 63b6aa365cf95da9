//! Describes a model, or a part of one, to the importer.

use std::collections::HashMap;

use tenon_import::fragment::{self, Code, Declared, Node, Subgraph};
use tenon_import::nnapi;

use super::{Graph, Operand, Value};
use crate::error::Result;

/// TFLite's operators, which the importer runs these two as.
const IF: Code = Code::Builtin(118);
const WHILE: Code = Code::Builtin(119);

/// Some of a graph's operations, as a model of their own.
pub struct Part<'a> {
    graph: &'a Graph,
    /// In an order in which they can run.
    operations: &'a [usize],
    pub inputs: Vec<usize>,
    outputs: Vec<usize>,
}

impl Graph {
    pub fn translate(&self) -> Result<tenon::Model> {
        self.whole().translate(|input| self.may_be_omitted[input])
    }

    fn whole(&self) -> Part<'_> {
        let (inputs, outputs) = (self.inputs.clone(), self.outputs.clone());
        Part { graph: self, operations: &self.order, inputs, outputs }
    }

    /// The part that is left when `others` run elsewhere.
    pub fn part<'a>(&'a self, operations: &'a [usize], others: &[usize]) -> Part<'a> {
        let own = || operations.iter().copied();
        let read = self.operands_of(own(), |operation| &operation.inputs);
        let written = self.operands_of(own(), |operation| &operation.outputs);
        let mut wanted = self.operands_of(others.iter().copied(), |operation| &operation.inputs);
        wanted.extend(&self.outputs);
        let is_input = |operand: &usize| {
            let is_variable = matches!(self.operands[*operand].value, Value::Variable);
            is_variable && read.contains(operand) && !written.contains(operand)
        };
        let is_output = |operand: &usize| written.contains(operand) && wanted.contains(operand);
        let all = || 0..self.operands.len();
        let (inputs, outputs) =
            (all().filter(is_input).collect(), all().filter(is_output).collect());
        Part { graph: self, operations, inputs, outputs }
    }
}

impl Part<'_> {
    pub fn translate(&self, may_be_omitted: impl Fn(usize) -> bool) -> Result<tenon::Model> {
        let mut translation = Translation::default();
        translation.add(self);
        Ok(nnapi::model(translation.subgraphs, may_be_omitted)?)
    }
}

#[derive(Default)]
struct Translation {
    subgraphs: Vec<Subgraph>,
    /// By model, and by whether it is a loop's body. A model may be run from many places.
    numbers: HashMap<(*const Graph, bool), usize>,
}

impl Translation {
    /// Gives the part's number among the subgraphs.
    fn add(&mut self, part: &Part) -> usize {
        let Part { graph, operations, inputs, outputs } = part;
        let number = self.subgraphs.len();
        self.subgraphs.push(Subgraph::default());
        let mut tensors = Vec::from_iter(graph.operands.iter().enumerate().map(declare));
        let nodes = operations.iter().map(|&index| self.node(graph, index, &mut tensors)).collect();
        let (inputs, outputs) = (inputs.clone(), outputs.clone());
        self.subgraphs[number] = Subgraph { tensors, inputs, outputs, nodes };
        number
    }

    fn callee(&mut self, graph: &Graph, is_body: bool) -> fragment::Value {
        let key = (std::ptr::from_ref(graph), is_body);
        let number = self.numbers.get(&key).copied().unwrap_or_else(|| {
            let mut part = graph.whole();
            if is_body {
                // TFLite's bodies also give back the arguments that they only read.
                part.outputs.extend(&graph.inputs[graph.outputs.len()..]);
            }
            self.add(&part)
        });
        self.numbers.insert(key, number);
        fragment::Value::Int(number as i64)
    }

    fn node(&mut self, graph: &Graph, index: usize, tensors: &mut Vec<Declared>) -> Node {
        let operation = &graph.operations[index];
        let input = |&operand: &usize| match graph.operands[operand].value {
            Value::Model(_) => None,
            Value::Omitted => Some(None),
            _ => Some(Some(operand)),
        };
        let (inputs, outputs) = (operation.inputs.iter().filter_map(input), &operation.outputs);
        let code = Code::Custom { name: operation.kind.name.into(), options: Vec::new() };
        let mut node =
            Node::new(index, &operation.name(index), code, inputs.collect(), outputs.clone());
        match (operation.kind.name, &Vec::from_iter(graph.callees(operation))[..]) {
            ("IF", [then, otherwise]) => {
                node.code = IF;
                node.options.set("then", self.callee(then, false));
                node.options.set("else", self.callee(otherwise, false));
            }
            ("WHILE", [condition, body]) => {
                node.code = WHILE;
                node.options.set("condition", self.callee(condition, false));
                node.options.set("body", self.callee(body, true));
                // TFLite's loops give all their arguments back. Nothing reads these.
                for &argument in &operation.inputs[2 + outputs.len()..] {
                    node.outputs.push(tensors.len());
                    tensors.push(Declared { data: None, ..tensors[argument].clone() });
                }
            }
            _ => {}
        }
        node
    }
}

fn declare((index, Operand { declared, value }): (usize, &Operand)) -> Declared {
    Declared {
        has_rank: declared.has_rank(),
        quantization: declared.quantization.clone(),
        data: if let Value::Constant(data) = value { Some(data.clone()) } else { None },
        ..Declared::new(&format!("operand {index}"), &declared.info(&declared.dimensions))
    }
}
