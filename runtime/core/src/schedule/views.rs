//! Finds the *views*: subgraphs that need not run, because their outputs can alias their inputs.
//!
//! A view is a lone `Reshape`, or a lone `Split` or `Concat` whose pieces are contiguous. The
//! producers of such a `Concat`'s inputs write straight into its output.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use tenon_graph::{Graph, Layer, Op, TensorId};

use super::Domain;
use crate::backend::Workload;
use crate::place::{Part, Placement};

pub(super) struct Views {
    /// By part: the domain of its inputs and outputs.
    pub domains: Vec<Domain>,
    /// By part.
    pub is_view: Vec<bool>,
    /// By tensor: the part that writes it.
    pub producers: Vec<Option<usize>>,
    /// For a tensor that lies within another: the outer tensor, and the offset in bytes.
    parents: HashMap<TensorId, (TensorId, usize)>,
}

pub(super) fn find(placement: &Placement, workloads: &[Arc<Workload>], enabled: bool) -> Views {
    let Placement { graph, parts, .. } = placement;
    let capabilities = |part: usize| workloads[part].backend().capabilities();
    let domain =
        |(index, part): (usize, &Part)| capabilities(index).tensor_handles.then_some(part.member);
    let mut views = Views {
        domains: parts.iter().enumerate().map(domain).collect(),
        is_view: vec![false; parts.len()],
        producers: vec![None; graph.operands().len()],
        parents: HashMap::new(),
    };
    // The domains that support sub-tensors, each with the alignment that offsets must have.
    let mut alignments = HashMap::from([(None, 1)]);
    for (index, part) in parts.iter().enumerate() {
        part.outputs.iter().for_each(|output| views.producers[output.index()] = Some(index));
        if views.domains[index].is_none() || capabilities(index).sub_tensors {
            let alignment = alignments.entry(views.domains[index]).or_insert(1);
            *alignment = (capabilities(index).alignment as usize).max(*alignment);
        }
    }
    for (index, part) in parts.iter().enumerate().filter(|_| enabled) {
        let &[layer] = &part.layers[..] else { continue };
        let layer = &graph.layers()[layer];
        let Some((domain, nesting)) =
            views.shared_domain(graph, layer).zip(views.nesting(graph, layer))
        else {
            continue;
        };
        let is_aligned = |alignment: &usize| {
            nesting.iter().all(|(_, (_, offset))| offset.is_multiple_of(*alignment))
        };
        if alignments.get(&domain).is_some_and(is_aligned) {
            (views.domains[index], views.is_view[index]) = (domain, true);
            views.parents.extend(nesting);
        }
    }
    views
}

impl Views {
    /// The outermost tensor that contains `tensor`, which may be itself, and the offset in bytes.
    pub fn root(&self, mut tensor: TensorId) -> (TensorId, usize) {
        let mut total = 0;
        while let Some(&(parent, offset)) = self.parents.get(&tensor) {
            (tensor, total) = (parent, total + offset);
        }
        (tensor, total)
    }

    /// The tensors that others lie within.
    pub fn containers(&self) -> impl Iterator<Item = TensorId> {
        self.parents.values().map(|&(parent, _)| parent)
    }

    /// The domain in which `tensor` is written.
    pub fn home(&self, tensor: TensorId) -> Domain {
        self.domains[self.producers[tensor.index()]?]
    }

    fn shared_domain(&self, graph: &Graph, layer: &Layer) -> Option<Domain> {
        let home = self.home(*layer.inputs.first()?);
        let is_at_home =
            |&input: &TensorId| graph.operand(input).constant.is_none() && self.home(input) == home;
        layer.inputs.iter().all(is_at_home).then_some(home)
    }

    /// The entries for `parents` that would make `layer` a view, if there are any.
    fn nesting(&self, graph: &Graph, layer: &Layer) -> Option<Vec<(TensorId, (TensorId, usize))>> {
        let size = |id: TensorId| graph.info(id).byte_size();
        let is_contiguous = |whole: TensorId, axis: usize| {
            graph.info(whole).shape()[..axis].iter().all(|&n| n == 1)
        };
        let (pieces, (whole, start)) = match &layer.op {
            Op::Reshape(_) => (layer.outputs.clone(), self.root(layer.inputs[0])),
            Op::Split(split) if is_contiguous(layer.inputs[0], split.axis) => {
                (layer.outputs.clone(), self.root(layer.inputs[0]))
            }
            Op::Concat(concat) if is_contiguous(layer.outputs[0], concat.axis) => {
                // Each input is moved into the output, so a part must produce the input, and the
                // input must not be a piece of a larger tensor.
                let movable = |&input: &TensorId| {
                    let (root, _) = self.root(input);
                    (size(root) == size(input) && self.producers[root.index()].is_some())
                        .then_some(root)
                };
                let pieces = layer.inputs.iter().map(movable).collect::<Option<Vec<_>>>()?;
                let repeats = HashSet::<_>::from_iter(&pieces).len() < pieces.len();
                (Some(pieces).filter(|_| !repeats)?, (layer.outputs[0], 0))
            }
            _ => return None,
        };
        let place = |offset: &mut usize, piece| {
            Some((piece, (whole, std::mem::replace(offset, *offset + size(piece)))))
        };
        Some(pieces.into_iter().scan(start, place).collect())
    }
}
