//! Layers on the large matrices of language models: products by blocks, and lookups of embeddings.

use tenon_plugin::graph::layers::{FullyConnected, Gather};
use tenon_plugin::graph::{Constant, DataType, Graph, Layer, Op, TensorId};
use tenon_plugin::{Error, Result};

use super::Node;
use super::convolution::has_variable_weights;
use crate::gemm::{Conv, MAX_SMALL_WEIGHTS, PackedGemm, keeps_floats_verbatim, specialize};
use crate::machine::Machine;
use crate::memory::elements_mut;
use crate::steps::Step;
use crate::steps::blocks::{BlockMatrix, Product};
use crate::steps::lookup::{Lookup, ReadRow};
use crate::weight_cache::WeightCache;

pub fn describe(machine: &Machine, graph: &Graph, layer: &Layer) -> Result<Option<Node>> {
    match &layer.op {
        Op::FullyConnected(op) => Ok(product(graph, layer, op)),
        Op::Gather(op) => lookup(machine, graph, layer, op),
        _ => Ok(None),
    }
}

fn product(graph: &Graph, layer: &Layer, op: &FullyConnected) -> Option<Node> {
    let (input, weights) = (graph.info(layer.inputs[0]), layer.inputs[1]);
    let matrix = BlockMatrix::of(graph, weights)?;
    let is_table = |other: &Layer| {
        matches!(&other.op, Op::Gather(op) if op.dequantizes(graph.info(other.inputs[0])))
            && are_same_matrix(graph, other.inputs[0], weights)
    };
    // The 8-bit GEMM is faster where it applies, since it scales each sum only once.
    if input.data_type() != DataType::Float32
        || has_variable_weights(graph, layer)
        || (matrix.is_ordinary() && !graph.layers().iter().any(is_table))
    {
        return None;
    }
    let bias = layer.inputs.get(2).and_then(|&id| graph.operand(id).constant.clone());
    let (op, rows) = (op.clone(), input.element_count() / matrix.depth);
    let build = move |machine: &Machine, cache: &WeightCache, post_ops| {
        let step = Product::new(machine, cache, (&op, rows), (&matrix, bias.as_ref()), post_ops)?;
        Ok(Box::new(step) as Box<dyn Step>)
    };
    Some(Node::Fusing { inputs: 1, build: Box::new(build) })
}

fn lookup(machine: &Machine, graph: &Graph, layer: &Layer, op: &Gather) -> Result<Option<Node>> {
    let table = layer.inputs[0];
    let infos = [table, layer.inputs[1], layer.outputs[0]].map(|id| graph.info(id).clone());
    type Pack = Box<dyn FnOnce(&Machine, &WeightCache) -> Result<ReadRow>>;
    let pack: Pack = if op.dequantizes(&infos[0]) {
        let matrix = BlockMatrix::of(graph, table).ok_or_else(|| {
            Error::unsupported("a quantized table must be constant, in blocks that 16 divides")
        })?;
        Box::new(move |machine, cache| {
            let packed = matrix.pack(machine, cache)?;
            Ok(Box::new(move |row, output| packed.read_filter(row, elements_mut(output))))
        })
    } else if (op.axis, op.batch_axes) == (0, 0)
        && let Some(mut conv) = tied_product(machine, graph, table)
    {
        Box::new(move |machine, cache| {
            specialize(machine, cache, &mut conv)?;
            let (gemm, size) =
                (PackedGemm::new(machine, cache, &conv)?, conv.weights.element_size());
            Ok(Box::new(move |row, output| gemm.copy_filter(row, size, output)))
        })
    } else {
        return Ok(None);
    };
    Ok(Some(Node::Lookup(Box::new(move |machine, cache| {
        Ok(Box::new(Lookup::new(machine, &infos, pack(machine, cache)?)))
    }))))
}

/// A product whose packed weights hold this table of floats, unchanged.
fn tied_product(machine: &Machine, graph: &Graph, table: TensorId) -> Option<Conv> {
    // Most tables are small, and searching the graph for each would take quadratic time.
    if graph.operand(table).constant.is_none()
        || graph.info(table).element_count() <= MAX_SMALL_WEIGHTS
    {
        return None;
    }
    graph.layers().iter().find_map(|layer| match &layer.op {
        Op::FullyConnected(op)
            if !op.transposed_weights && are_same_matrix(graph, layer.inputs[1], table) =>
        {
            let conv = Conv::fully_connected(graph, layer, op).ok()?;
            keeps_floats_verbatim(machine, &conv).then_some(conv)
        }
        _ => None,
    })
}

fn are_same_matrix(graph: &Graph, a: TensorId, b: TensorId) -> bool {
    let id = |id| graph.operand(id).constant.as_ref().map(Constant::id);
    id(a).is_some() && id(a) == id(b) && graph.info(a) == graph.info(b)
}
