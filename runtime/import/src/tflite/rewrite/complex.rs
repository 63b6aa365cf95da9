//! Turns each complex tensor into two real ones, since no layer takes complex numbers.
//!
//! A node that this cannot rewrite keeps its complex tensors, and is refused for them.

use std::collections::HashMap;

use tenon_graph::{DataType, TensorInfo};

use super::is_one_of;
use crate::Result;
use crate::budget::Budget;
use crate::tflite::description::{Code, Content, Declared, Node, Subgraph};

/// Operators that can treat the real and the imaginary parts one after the other.
const PARTWISE: &[&str] = &[
    "ADD",
    "CAST",
    "CONCATENATION",
    "EXPAND_DIMS",
    "GATHER",
    "NEG",
    "PACK",
    "PAD",
    "RESHAPE",
    "REVERSE_V2",
    "SLICE",
    "SPLIT",
    "SPLIT_V",
    "SQUEEZE",
    "STRIDED_SLICE",
    "SUB",
    "SUM",
    "TILE",
    "TRANSPOSE",
    "UNPACK",
];

/// Operators that read or write the two parts as neighbouring operands.
const PAIRED: &[&str] = &["COMPLEX_ABS", "IMAG", "REAL", "RFFT2D"];

/// Operators that make real numbers of the real part alone.
const OF_REAL_PART: &[&str] = &["CAST", "RANK", "SHAPE"];

const ZEROS_LIKE: Code = Code::Builtin(93);

pub(super) fn split(subgraph: &mut Subgraph, budget: &Budget) -> Result<()> {
    let mut parts = HashMap::new();
    for index in 0..subgraph.tensors.len() {
        if subgraph.tensors[index].content == Content::Complex {
            let complex = &subgraph.tensors[index];
            let halves = [half(complex, 0, budget)?, half(complex, 1, budget)?];
            parts.insert(index, halves.map(|half| subgraph.declare(half)));
        }
    }
    if parts.is_empty() {
        return Ok(());
    }
    let both = |index: usize| parts.get(&index).map_or(vec![index], |pair| pair.to_vec());
    for mut node in std::mem::take(&mut subgraph.nodes) {
        let takes_complex = node.input(0).is_some_and(|index| parts.contains_key(&index));
        let gives_complex = node.outputs.iter().all(|index| parts.contains_key(index));
        if is_one_of(&node, PAIRED) {
            node.inputs = node.inputs.iter().flatten().copied().flat_map(both).map(Some).collect();
            node.outputs = node.outputs.iter().copied().flat_map(both).collect();
        } else if is_one_of(&node, OF_REAL_PART) && !gives_complex {
            node = on_part(&node, &parts, 0);
        } else if is_one_of(&node, &["CAST"]) && !takes_complex {
            let real = on_part(&node, &parts, 0);
            let inputs = real.outputs.iter().copied().map(Some).collect();
            node = Node { code: ZEROS_LIKE, version: 1, inputs, ..on_part(&node, &parts, 1) };
            subgraph.nodes.push(real);
        } else if is_one_of(&node, PARTWISE) && gives_complex {
            subgraph.nodes.push(on_part(&node, &parts, 0));
            node = on_part(&node, &parts, 1);
        }
        subgraph.nodes.push(node);
    }
    Ok(())
}

fn half(complex: &Declared, part: usize, budget: &Budget) -> Result<Declared> {
    const WIDTH: usize = size_of::<f32>();
    let mut half = Declared { content: Content::Numbers(DataType::Float32), ..complex.clone() };
    if let Some(pairs) = &complex.data {
        let info = TensorInfo::new(DataType::Float32, &complex.shape);
        let mut values = budget.zeros(&complex.name, info)?;
        let parts = pairs.bytes()?.chunks_exact(WIDTH).skip(part).step_by(2);
        values
            .bytes_mut()
            .chunks_mut(WIDTH)
            .zip(parts)
            .for_each(|(to, from)| to.copy_from_slice(from));
        half.data = Some(values.into());
    }
    Ok(half)
}

fn on_part(node: &Node, parts: &HashMap<usize, [usize; 2]>, part: usize) -> Node {
    let mut copy = node.clone();
    for index in copy.inputs.iter_mut().flatten().chain(&mut copy.outputs) {
        *index = parts.get(index).map_or(*index, |pair| pair[part]);
    }
    copy
}
