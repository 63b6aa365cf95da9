//! Rewrites `MatMul` into the forms that backends run fastest.

use tenon_graph::layers::FullyConnected;
use tenon_graph::{Op, Shape};

use crate::simplify::draft::{Draft, NodeId, ValueId};
use crate::simplify::layout::View;

/// A `MatMul` with a fixed matrix becomes `FullyConnected`, whose weights a backend packs once.
pub fn to_fully_connected(draft: &mut Draft, node: NodeId) -> Option<ValueId> {
    let Op::MatMul(product) = &draft[node].op else { return None };
    let product = product.clone();
    let (mut input, matrix) = (draft.input(node), draft[node].inputs[1]);
    let (batch, &size) = draft.shape(matrix).split_last_chunk::<2>()?;
    if !draft.is_foldable(matrix) || batch.iter().any(|&count| count != 1) {
        return None;
    }
    let mut weights = draft.reshape(matrix, &size)?;
    if !product.transpose_b {
        weights = draft.transpose(weights, &[1, 0])?;
    }
    if product.transpose_a {
        input = draft.transpose(input, &swapping_axes(draft.shape(input).len()))?;
    }
    draft.add_like(FullyConnected::new(), &[input, weights], draft.output(node))
}

pub fn absorb_transposes(draft: &mut Draft, node: NodeId) -> Option<ValueId> {
    let Op::MatMul(product) = &draft[node].op else { return None };
    let (mut product, mut inputs) = (product.clone(), draft[node].inputs.clone());
    for (input, flag) in inputs.iter_mut().zip([&mut product.transpose_a, &mut product.transpose_b])
    {
        let (view, shape) = swapped(draft, *input);
        if !view.moves_data() && view.transposes > 1 && View::of(draft, *input).moves_data() {
            (*input, *flag) = (view.emit(draft, &shape)?, !*flag);
        }
    }
    (inputs != draft[node].inputs).then(|| draft.add_like(product, &inputs, draft.output(node)))?
}

/// The view and the shape of `matrices` with their last two axes swapped.
pub fn swapped(draft: &Draft, matrices: ValueId) -> (View, Shape) {
    let axes = swapping_axes(draft.shape(matrices).len());
    let shape = axes.iter().map(|&axis| draft.shape(matrices)[axis]).collect();
    (View::of_transposed(draft, matrices, &axes), shape)
}

fn swapping_axes(rank: usize) -> Shape {
    (0..rank - 2).chain([rank - 1, rank - 2]).collect()
}
