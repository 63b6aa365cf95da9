//! A validated graph of layers over tensors of fixed shape.

use std::sync::Arc;

use foldhash::{HashMap, HashMapExt};
use smallvec::SmallVec;

use crate::schema::Level;
use crate::{Constant, Op, Quantization, Result, TensorInfo, TensorView};

/// Names a tensor within one graph or builder.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct TensorId(pub(crate) usize);

impl TensorId {
    /// The tensor's place in [`Graph::operands`].
    pub fn index(self) -> usize {
        self.0
    }
}

/// A tensor of a graph.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct Operand {
    /// The name, which need not be unique.
    pub name: Arc<str>,
    /// The description.
    pub info: TensorInfo,
    /// The data, if the tensor is constant.
    pub constant: Option<Constant>,
}

impl Operand {
    /// The value, if the tensor is constant. It fails where [`Constant::bytes`] does.
    pub fn value(&self) -> Result<Option<TensorView<'_>>> {
        let view = |data| TensorView::from_bytes(self.info.clone(), Constant::bytes(data)?);
        self.constant.as_ref().map(view).transpose()
    }
}

/// An operation applied to tensors of a graph.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct Layer {
    /// The name, which need not be unique.
    pub name: Arc<str>,
    /// What it computes.
    pub op: Op,
    /// What it reads.
    pub inputs: Vec<TensorId>,
    /// What it writes.
    pub outputs: Vec<TensorId>,
    /// The nodes of the model that it computes. The first is the node that it was made from, and
    /// the others were fused or folded into it. Sources do not cross the plugin ABI, and a compiled
    /// file does not keep them, so the list is empty in both places.
    pub sources: Arc<[SourceNode]>,
}

/// A node of the model that a layer comes from.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct SourceNode {
    /// Its position among the nodes of the model's main graph. A node inside a loop, a branch or a
    /// function has the position of the node that calls it.
    pub index: usize,
    /// Its own name, which need not be unique.
    pub name: Arc<str>,
}

impl SourceNode {
    /// The node at this position.
    #[doc(hidden)]
    pub fn new(index: usize, name: Arc<str>) -> Self {
        Self { index, name }
    }
}

/// Layers in an order in which they can run. Every tensor is an input, a constant or the output
/// of exactly one layer.
#[derive(Debug, Clone, Default)]
pub struct Graph {
    pub(crate) operands: Vec<Operand>,
    pub(crate) layers: Vec<Layer>,
    pub(crate) inputs: Vec<TensorId>,
    pub(crate) outputs: Vec<TensorId>,
}

impl Graph {
    /// The layers, each after those that it depends on.
    pub fn layers(&self) -> &[Layer] {
        &self.layers
    }

    /// The tensors that a run is given.
    pub fn inputs(&self) -> &[TensorId] {
        &self.inputs
    }

    /// The tensors that a run gives back.
    pub fn outputs(&self) -> &[TensorId] {
        &self.outputs
    }

    /// Every tensor, by [`TensorId::index`].
    pub fn operands(&self) -> &[Operand] {
        &self.operands
    }

    /// The quantization of each tensor that has one.
    #[doc(hidden)]
    pub fn quantizations(&self) -> impl Iterator<Item = &Quantization> {
        self.operands.iter().filter_map(|operand| operand.info.quantization())
    }

    /// The data of the constant tensors, and then the stored scales and zero points.
    #[doc(hidden)]
    pub fn constants(&self) -> impl Iterator<Item = &Constant> {
        let tensors = self.operands.iter().filter_map(|operand| operand.constant.as_ref());
        tensors.chain(self.quantizations().flat_map(Quantization::constants))
    }

    /// The id of the tensor at `index` in [`operands`](Self::operands).
    pub fn tensor_id(&self, index: usize) -> Option<TensorId> {
        (index < self.operands.len()).then_some(TensorId(index))
    }

    /// One tensor. May panic if `id` is of another graph.
    pub fn operand(&self, id: TensorId) -> &Operand {
        &self.operands[id.0]
    }

    /// The description of one tensor. May panic if `id` is of another graph.
    pub fn info(&self, id: TensorId) -> &TensorInfo {
        &self.operand(id).info
    }

    /// For each tensor, the index of the layer that writes it.
    pub fn producers(&self) -> Vec<Option<usize>> {
        let mut producers = vec![None; self.operands.len()];
        for (index, layer) in self.layers.iter().enumerate() {
            layer.outputs.iter().for_each(|output| producers[output.0] = Some(index));
        }
        producers
    }

    /// For each tensor, how many layer inputs and graph outputs refer to it.
    pub fn use_counts(&self) -> Vec<usize> {
        let mut counts = vec![0; self.operands.len()];
        for id in self.layers.iter().flat_map(|layer| &layer.inputs).chain(&self.outputs) {
            counts[id.0] += 1;
        }
        counts
    }

    /// For each pair of an input's and an output's number: makes the layer that gives the output
    /// [in place](crate::layers::UpdateSlice::in_place), if it alone reads the input, as its data.
    #[doc(hidden)]
    pub fn update_in_place(&mut self, pairs: &[[usize; 2]]) {
        let (uses, producers) = (self.use_counts(), self.producers());
        for &[input, output] in pairs {
            let Some(layer) = self.outputs.get(output).and_then(|id| producers[id.0]) else {
                continue;
            };
            let (data, Layer { op, inputs, .. }) = (self.inputs[input], &mut self.layers[layer]);
            if let Op::UpdateSlice(update) = op {
                update.in_place = inputs[0] == data && uses[data.0] == 1;
            }
        }
    }

    /// Makes each layer its own source node, as in a graph that serves as a model.
    #[doc(hidden)]
    pub fn number_layers(&mut self) {
        for (index, layer) in self.layers.iter_mut().enumerate() {
            layer.sources = [SourceNode { index, name: layer.name.clone() }].into();
        }
    }

    /// The ABI level that a backend needs to understand `layer`: the highest level among its kind,
    /// its attributes, its tensors, and the rule that accepts this combination of tensors.
    #[doc(hidden)]
    pub fn level_of(&self, layer: &Layer) -> Level {
        layer.op.level(&self.infos(&layer.inputs), &self.infos(&layer.outputs))
    }

    /// The ABI level that a backend needs to understand every layer and tensor.
    #[doc(hidden)]
    pub fn level(&self) -> Level {
        let tensors = self.operands.iter().map(|operand| operand.info.level());
        tensors.chain(self.layers.iter().map(|layer| self.level_of(layer))).fold(1, Ord::max)
    }

    /// An estimate of the work in `layer`: one operation for each element that it reads or writes,
    /// and one for each further multiplication or comparison. `CpuRef`'s time is proportional to it.
    #[doc(hidden)]
    pub fn work_of(&self, layer: &Layer) -> u64 {
        layer.op.work(&self.infos(&layer.inputs), &self.infos(&layer.outputs))
    }

    fn infos(&self, ids: &[TensorId]) -> SmallVec<[&TensorInfo; 8]> {
        ids.iter().map(|&id| self.info(id)).collect()
    }

    /// The graph of some of the layers, given by ascending index, with the given outputs.
    ///
    /// Whatever they read that is neither constant nor written by one of them becomes an input.
    /// The second result holds those inputs' ids in this graph. The cost is that of the part, not
    /// of the whole. Panics if an index or id is out of range.
    #[doc(hidden)]
    pub fn extract(&self, layers: &[usize], outputs: &[TensorId]) -> (Graph, Vec<TensorId>) {
        let mut copies = HashMap::with_capacity(4 * layers.len());
        assemble(
            layers.iter().map(|&index| self.layers[index].clone()).collect(),
            outputs,
            |id, fresh| *copies.entry(id).or_insert(fresh),
            |id| self.operand(id).clone(),
        )
    }

    /// Like [`extract`](Self::extract), but moves the layers and tensors instead of copying them.
    #[doc(hidden)]
    pub fn into_part(mut self, layers: &[usize], outputs: &[TensorId]) -> (Graph, Vec<TensorId>) {
        let (mut wanted, mut indices) = (layers.iter().copied().peekable(), 0..);
        self.layers.retain(|_| indices.next().and_then(|it| wanted.next_if_eq(&it)).is_some());
        let mut copies = vec![None; self.operands.len()];
        let mut operands: Vec<_> = self.operands.into_iter().map(Some).collect();
        assemble(
            self.layers,
            outputs,
            |id, fresh| *copies[id.0].get_or_insert(fresh),
            |id| operands[id.0].take().expect("each tensor is taken once"),
        )
    }

    /// The tensors and the layers, for a caller that rewrites the graph.
    #[doc(hidden)]
    pub fn into_lists(self) -> (Vec<Operand>, Vec<Layer>) {
        (self.operands, self.layers)
    }
}

/// Makes a graph of some layers of another, with the tensors numbered in order of first use.
/// `number` gives a tensor's new id: the one that it got before, or else the fresh one on offer.
fn assemble(
    mut layers: Vec<Layer>,
    outputs: &[TensorId],
    mut number: impl FnMut(TensorId, TensorId) -> TensorId,
    mut take: impl FnMut(TensorId) -> Operand,
) -> (Graph, Vec<TensorId>) {
    let mut operands = Vec::with_capacity(2 * layers.len() + outputs.len());
    let (mut inputs, mut sources) = (Vec::new(), Vec::new());
    let mut renumber = |id: &mut TensorId, is_written: bool| {
        let fresh = TensorId(operands.len());
        let original = std::mem::replace(id, number(*id, fresh));
        if *id == fresh {
            let operand = take(original);
            if operand.constant.is_none() && !is_written {
                inputs.push(fresh);
                sources.push(original);
            }
            operands.push(operand);
        }
    };
    for layer in &mut layers {
        layer.inputs.iter_mut().for_each(|id| renumber(id, false));
        layer.outputs.iter_mut().for_each(|id| renumber(id, true));
    }
    let mut outputs = outputs.to_vec();
    outputs.iter_mut().for_each(|id| renumber(id, false));
    (Graph { operands, layers, inputs, outputs }, sources)
}
