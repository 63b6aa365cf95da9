//! Layers that only move elements. They take any type, and empty tensors.

use tenon_plugin::Result;
use tenon_plugin::graph::{Graph, Layer, Op};

use super::{Node, input_infos};
use crate::machine::Machine;
use crate::steps::copy::{Copies, RowConcat};
use crate::steps::update_slice::UpdateSlice;

pub fn describe(machine: &Machine, graph: &Graph, layer: &Layer) -> Result<Option<Node>> {
    let infos @ [input, output] = [graph.info(layer.inputs[0]), graph.info(layer.outputs[0])];
    let row_concat = match &layer.op {
        Op::Concat(op) => RowConcat::concat(machine, &input_infos(graph, layer), output, op.axis),
        Op::Pad(op) => RowConcat::pad(machine, &input_infos(graph, layer), output, op),
        _ => None,
    };
    if let Some(row_concat) = row_concat {
        return Ok(Some(Node::Rows(Box::new(row_concat))));
    }
    let copies = match &layer.op {
        Op::Reshape(_) => return Ok(Some(Node::View)),
        Op::Cast(_) if input.data_type() == output.data_type() => return Ok(Some(Node::View)),
        Op::Split(op) => {
            return Ok(Some(Node::PerOutput(Copies::split(machine, graph, layer, op.axis))));
        }
        Op::UpdateSlice(op) => {
            let step = UpdateSlice::new(&input_infos(graph, layer), op);
            return Ok(Some(Node::Unfused(Box::new(step))));
        }
        Op::Concat(op) => Copies::concat(machine, graph, layer, op.axis),
        Op::Transpose(_) | Op::Slice(_) | Op::Broadcast(_) if output.element_count() == 0 => {
            Copies::nothing()
        }
        Op::Transpose(op)
            if op.axes.iter().filter(|&&axis| input.shape()[axis] > 1).is_sorted() =>
        {
            return Ok(Some(Node::View));
        }
        Op::Transpose(op) => Copies::transpose(machine, infos, &op.axes),
        Op::Slice(op) => Copies::slice(machine, infos, op),
        Op::Broadcast(_) => Copies::broadcast(machine, infos),
        Op::Pad(op) if input.element_count() > 0 => {
            Copies::pad(machine, &input_infos(graph, layer), output, op)?
        }
        _ => return Ok(None),
    };
    Ok(Some(Node::Unfused(Box::new(copies))))
}
