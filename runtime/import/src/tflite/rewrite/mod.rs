//! Changes to a subgraph that concern more than one node, made once at load.

mod complex;
mod dilation;
mod row_write;

pub(super) use row_write::RowWrite;

use super::description::{Node, Subgraph};
use super::ops;
use crate::Result;
use crate::budget::Budget;

pub(super) fn apply(subgraph: &mut Subgraph, budget: &Budget) -> Result<()> {
    drop_idle_quantization(subgraph);
    complex::split(subgraph, budget)?;
    dilation::restore(subgraph);
    Ok(())
}

fn is_one_of(node: &Node, names: &[&str]) -> bool {
    ops::find(&node.code).is_some_and(|operator| names.contains(&operator.name))
}

/// Drops the quantization of integers of 32 bits or more, except at `QUANTIZE` and `DEQUANTIZE`. A
/// bias always has its accumulator's scale, and old converters left stray scales on indices.
fn drop_idle_quantization(subgraph: &mut Subgraph) {
    let mut converted = vec![false; subgraph.tensors.len()];
    for node in subgraph.nodes.iter().filter(|node| is_one_of(node, &["QUANTIZE", "DEQUANTIZE"])) {
        node.inputs
            .iter()
            .flatten()
            .chain(&node.outputs)
            .for_each(|&index| converted[index] = true);
    }
    for (tensor, converted) in subgraph.tensors.iter_mut().zip(converted) {
        if !converted && tensor.data_type().is_ok_and(|t| t.is_integer() && t.bits() >= 32) {
            tensor.quantization = None;
        }
    }
}
