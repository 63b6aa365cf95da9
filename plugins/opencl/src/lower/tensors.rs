//! Decides where a subgraph's tensors lie: in bytes of their own, or as *views* of another's.

use tenon_plugin::graph::{DataType, Graph, Layer, Op, TensorId};

use super::axes::steps;
use super::{Operand, Storage, format_of};
use crate::kernels::Format;
use crate::precision::Precision;
use crate::weights::Layout;

/// A strided view leaves kernels room for the axes that they add.
const LARGEST_VIEW_RANK: usize = 6;

/// Some of the elements of a *root*, which is a tensor with bytes of its own.
#[derive(Clone)]
pub struct View {
    pub root: TensorId,
    pub first: usize,
    /// Zero along axes of size 1.
    pub steps: Vec<isize>,
}

pub struct Tensors<'a> {
    pub graph: &'a Graph,
    pub precision: Precision,
    /// By tensor, as are the lists below.
    views: Vec<View>,
    /// The layers that read it, once for each such input.
    readers: Vec<Vec<usize>>,
    is_output: Vec<bool>,
    /// A float32 root that is stored as float16.
    is_narrowed: Vec<bool>,
}

impl View {
    /// The part from `start` on along an axis.
    pub fn from(mut self, axis: usize, start: usize) -> Self {
        self.first = self.first.wrapping_add_signed(self.steps[axis] * start as isize);
        self
    }
}

impl<'a> Tensors<'a> {
    pub fn new(graph: &'a Graph, precision: Precision) -> Self {
        let whole = |root| View { root, first: 0, steps: steps(graph.info(root).shape()) };
        let views = Vec::from_iter((0..).map_while(|index| graph.tensor_id(index)).map(whole));
        let (mut readers, flags) = (vec![Vec::new(); views.len()], vec![false; views.len()]);
        for (index, layer) in graph.layers().iter().enumerate() {
            layer.inputs.iter().for_each(|input| readers[input.index()].push(index));
        }
        let mut tensors =
            Self { graph, precision, views, readers, is_output: flags.clone(), is_narrowed: flags };
        graph.outputs().iter().for_each(|output| tensors.is_output[output.index()] = true);
        graph.layers().iter().for_each(|layer| tensors.choose_views(layer));
        if precision.stores_float16() {
            tensors.narrow();
        }
        tensors
    }

    pub fn view(&self, id: TensorId) -> &View {
        &self.views[id.index()]
    }

    pub fn is_root(&self, id: TensorId) -> bool {
        self.view(id).root == id
    }

    pub fn is_dense(&self, id: TensorId) -> bool {
        self.view(id).steps == steps(self.graph.info(id).shape())
    }

    /// Whether the tensor is all of its root, in the same order.
    pub fn is_whole(&self, id: TensorId) -> bool {
        let count = |id| self.graph.info(id).element_count();
        self.is_dense(id) && count(id) == count(self.view(id).root)
    }

    /// The layers that read a tensor, or `None` if the caller reads it too.
    pub fn readers(&self, id: TensorId) -> Option<&[usize]> {
        (!self.is_output[id.index()]).then(|| &self.readers[id.index()][..])
    }

    pub fn operand(&self, id: TensorId) -> Operand {
        self.part(id, self.view(id))
    }

    /// The elements that `view` names, which are like those of the tensor `id`.
    pub fn part(&self, id: TensorId, view: &View) -> Operand {
        let info = self.graph.info(id);
        let format = match self.is_narrowed[view.root.index()] {
            true => Format::Float16,
            false => format_of(info.data_type()).unwrap_or(Format::Absent),
        };
        let zero_point = info.uniform_quantization().map_or(0, |(_, zero_point)| zero_point);
        let storage = Storage::Tensor(view.root, Layout::Plain);
        Operand { storage, format, zero_point, first: view.first }
    }

    /// For a layer that only picks or rearranges the elements of its input: an output as a view.
    /// The input of a layer that changes the shape is dense.
    pub fn rearranged(&self, layer: &Layer, output: usize) -> Option<View> {
        let (&input, result) = (layer.inputs.first()?, self.graph.info(layer.outputs[output]));
        let mut view = self.view(input).clone();
        match &layer.op {
            Op::Reshape(_) => view.steps = steps(result.shape()),
            Op::Cast(_) if result.data_type() == self.graph.info(input).data_type() => {}
            Op::Broadcast(_) => {}
            Op::Transpose(op) => {
                view.steps = op.axes.iter().map(|&axis| view.steps[axis]).collect()
            }
            Op::Split(op) => view = view.from(op.axis, op.sizes[..output].iter().sum()),
            Op::Slice(op) => {
                for axis in 0..op.sizes.len() {
                    view = view.from(axis, op.starts[axis]);
                    view.steps[axis] *= op.steps[axis];
                }
            }
            _ => return None,
        }
        let axes = view.steps.iter_mut().zip(result.shape());
        axes.filter(|(_, size)| **size == 1).for_each(|(step, _)| *step = 0);
        Some(view)
    }

    /// Makes each output a view if it is dense, or if all its readers can follow its steps.
    fn choose_views(&mut self, layer: &Layer) {
        for (index, &output) in layer.outputs.iter().enumerate() {
            let Some(view) = self.rearranged(layer, index) else { return };
            let shape = self.graph.info(output).shape();
            let has_dense_rows = view.steps.last() == Some(&1) || shape.last() == Some(&1);
            let follows = |&reader: &usize| {
                follows_steps(&self.graph.layers()[reader], output, has_dense_rows)
            };
            let is_followed = self.readers(output).is_some_and(|all| all.iter().all(follows));
            if view.steps == steps(shape) || (is_followed && shape.len() <= LARGEST_VIEW_RANK) {
                self.views[output.index()] = view;
            }
        }
    }

    /// Narrows what follows from a layer with weights. Masks, positions and rotary angles do not,
    /// and need float32's range or its digits. Nor are the subgraph's edges narrowed.
    fn narrow(&mut self) {
        let mut follows_weights = vec![false; self.views.len()];
        for layer in self.graph.layers() {
            let has_weights = match layer.op {
                Op::Conv2d(_) | Op::DepthwiseConv2d(_) | Op::TransposeConv2d(_) => true,
                // With a depth of 1 it is an outer product, as of positions and frequencies.
                Op::FullyConnected(_) => {
                    self.graph.info(layer.inputs[0]).shape().last() != Some(&1)
                }
                _ => false,
            };
            let follows = has_weights || layer.inputs.iter().any(|id| follows_weights[id.index()]);
            for &output in &layer.outputs {
                follows_weights[output.index()] = follows;
                self.is_narrowed[output.index()] =
                    follows && self.graph.info(output).data_type() == DataType::Float32;
            }
        }
        for output in self.graph.outputs() {
            self.is_narrowed[self.views[output.index()].root.index()] = false;
        }
    }
}

/// Whether the kernel of `layer` can read its input `id` as a strided view. Elementwise kernels
/// could read any, but one whose rows are not dense would also keep them out of a tail.
fn follows_steps(layer: &Layer, id: TensorId, has_dense_rows: bool) -> bool {
    let is_none_of = |inputs: &[TensorId]| !inputs.contains(&id);
    match &layer.op {
        Op::Transpose(_) | Op::Slice(_) | Op::Split(_) | Op::Broadcast(_) | Op::Concat(_) => true,
        Op::Compare(_) | Op::Select(_) => true,
        Op::Unary(_) | Op::Clamp(_) | Op::Binary(_) => has_dense_rows,
        Op::Attention(op) => has_dense_rows && !(op.counted && layer.inputs.last() == Some(&id)),
        Op::Rotary(_) => has_dense_rows && is_none_of(&layer.inputs[1..]),
        Op::UpdateSlice(_) => is_none_of(&[layer.inputs[0], layer.inputs[2]]),
        _ => false,
    }
}
