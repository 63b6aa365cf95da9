//! Estimates the work of a layer from its shapes.

use tenon_graph::{Graph, Layer, Op, TensorId};

/// One for each element that the layer reads or writes, and for each multiplication or comparison
/// beyond those. `CpuRef`'s time is proportional to it.
pub(crate) fn operations(graph: &Graph, layer: &Layer) -> u64 {
    let elements = |ids: &[TensorId]| {
        ids.iter().map(|&id| graph.info(id).element_count() as u64).fold(0, u64::saturating_add)
    };
    let read = match layer.op {
        // They read only what they pick.
        Op::Slice(_) | Op::Gather(_) | Op::GatherElements(_) | Op::GatherNd(_) => {
            &layer.inputs[1..]
        }
        _ => &layer.inputs[..],
    };
    let [results, each] = products(graph, layer).map(|count| count as u64);
    let moved = elements(read).saturating_add(elements(&layer.outputs));
    moved.saturating_add(results.saturating_mul(each))
}

/// How many results a layer combines from several elements, and from how many each.
fn products(graph: &Graph, layer: &Layer) -> [usize; 2] {
    let shape = |input: usize| graph.info(layer.inputs[input]).shape();
    let count = |input: usize| graph.info(layer.inputs[input]).element_count();
    let results = layer.outputs.first().map_or(0, |&id| graph.info(id).element_count());
    let from_end = |axis: usize| shape(0)[shape(0).len() - axis];
    let inside =
        |window: &[usize]| window.iter().zip(&shape(0)[1..]).map(|(a, b)| a.min(b)).product();
    match &layer.op {
        Op::Conv2d(_) | Op::Conv3d(_) | Op::TransposeConv2d(_) | Op::FullyConnected(_) => {
            [results, shape(1)[1..].iter().product()]
        }
        Op::DepthwiseConv2d(_) => [results, shape(1)[1] * shape(1)[2]],
        Op::Pool2d(pool) => [results, inside(&pool.window)],
        Op::Pool3d(pool) => [results, inside(&pool.window)],
        Op::MatMul(product) if product.transpose_a => [results, from_end(2)],
        Op::MatMul(_) | Op::IntegerMatMul(_) => [results, from_end(1)],
        Op::LocalResponseNorm(norm) => [results, from_end(1).min(norm.before + norm.after)],
        Op::Attention(_) => {
            let each = shape(2)[2].saturating_mul(shape(0)[3] + shape(2)[3]);
            [shape(0)[..3].iter().product(), each]
        }
        Op::Lstm(_) => [shape(0)[0] * shape(0)[1], (3..layer.inputs.len()).map(count).sum()],
        Op::NonMaxSuppression(suppression) => [count(1), suppression.max_per_class],
        Op::DetectionPostProcess(_) => [count(1), count(1).min(results / 4)],
        _ => [0, 0],
    }
}
