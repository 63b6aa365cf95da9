//! Finds the dilated convolutions that TensorFlow spells as a plain one between
//! `SPACE_TO_BATCH_ND` and `BATCH_TO_SPACE_ND`.
//!
//! The block size becomes the dilation. The two outer nodes stay with a block size of 1, and so
//! only pad and crop.

use std::collections::HashMap;

use tenon_graph::Tensor;

use super::is_one_of;
use crate::tflite::description::{Declared, Node, Subgraph};
use crate::tflite::ops::Padding;
use crate::tflite::options::Value;

const BLOCK: usize = 1;

pub(super) fn restore(subgraph: &mut Subgraph) {
    let mut reads = vec![0usize; subgraph.tensors.len()];
    subgraph.reads().for_each(|index| reads[index] += 1);
    // For each tensor that is read once, the node that has it as its first input.
    let first_inputs =
        subgraph.nodes.iter().enumerate().filter_map(|(place, node)| Some((node.input(0)?, place)));
    let readers: HashMap<_, _> = first_inputs.filter(|&(tensor, _)| reads[tensor] == 1).collect();

    for first in 0..subgraph.nodes.len() {
        if let Some(([convolution, last], block)) = chain(subgraph, &readers, first)
            && let Ok(ones) = Tensor::from_slice([2], &[1i32; 2])
        {
            let ones = subgraph.declare(Declared::constant("block", ones));
            subgraph.nodes[first].inputs[BLOCK] = Some(ones);
            subgraph.nodes[last].inputs[BLOCK] = Some(ones);
            subgraph.nodes[convolution].options.set("dilation_h", Value::Int(block[0]));
            subgraph.nodes[convolution].options.set("dilation_w", Value::Int(block[1]));
        }
    }
}

/// The two nodes that complete the pattern which starts at `first`, and its block.
fn chain(
    subgraph: &Subgraph,
    readers: &HashMap<usize, usize>,
    first: usize,
) -> Option<([usize; 2], [i64; 2])> {
    let nodes = &subgraph.nodes;
    let next = |place: usize| readers.get(nodes[place].outputs.first()?).copied();
    let block =
        |node: &Node| Some(subgraph.tensors[node.input(BLOCK)?].numbers()?.map(|n| n as i64));
    let convolution = next(first).filter(|_| is_one_of(&nodes[first], &["SPACE_TO_BATCH_ND"]))?;
    let last = next(convolution).filter(|&last| is_one_of(&nodes[last], &["BATCH_TO_SPACE_ND"]))?;
    let options = &nodes[convolution].options;
    let steps = options.positives(["stride_h", "stride_w", "dilation_h", "dilation_w"]).ok()?;
    let is_dense = steps == [1; 4] && Padding::of(options).ok()? == Padding::Valid;
    // A chain that has been rewritten has blocks of 1, and so is not found again.
    let size: [i64; 2] = block(&nodes[first]).filter(|&size| size != [1; 2])?;
    let fits = is_one_of(&nodes[convolution], &["CONV_2D", "DEPTHWISE_CONV_2D"]) && is_dense;
    (fits && block(&nodes[last]) == Some(size)).then_some(([convolution, last], size))
}
