//! Finds where a loop's body sets an item of a TensorFlow `TensorList`.
//!
//! The converter spells `list[i] = row` as `concat(list[:i], row, list[i + 1:])`, whose shapes differ
//! in every turn. A rolled loop lowers those three nodes as one scatter, whose shapes do not.

use super::is_one_of;
use crate::lower::to_f64s;
use crate::tflite::description::{Node, Subgraph};

/// No list has a higher rank, so longer constants need not be read.
const MAX_RANK: usize = 64;

/// One such write. `list`, `index` and `row` are tensors of the subgraph.
pub(in crate::tflite) struct RowWrite {
    /// The places of the two slices and of the concatenation.
    pub nodes: [usize; 3],
    pub list: usize,
    pub index: usize,
    pub row: usize,
    pub rank: usize,
    /// The position of `index` among the subgraph's inputs. The subgraph gives it back plus one.
    pub counter: usize,
}

impl RowWrite {
    pub fn find_all(subgraph: &Subgraph) -> Vec<Self> {
        let mut uses = vec![Use::default(); subgraph.tensors.len()];
        subgraph.reads().for_each(|tensor| uses[tensor].reads += 1);
        for (position, &tensor) in subgraph.inputs.iter().enumerate() {
            uses[tensor].input = Some(position);
            uses[tensor].writes += 1;
        }
        for (place, node) in subgraph.nodes.iter().enumerate() {
            for &tensor in &node.outputs {
                uses[tensor].producer = Some(place);
                uses[tensor].writes += 1;
            }
        }
        let matcher = Matcher { subgraph, uses };
        (0..subgraph.nodes.len()).filter_map(|place| matcher.row_write(place)).collect()
    }

    /// The place of the concatenation.
    pub fn join(&self) -> usize {
        self.nodes[2]
    }
}

#[derive(Clone, Default)]
struct Use {
    /// The position among the subgraph's inputs.
    input: Option<usize>,
    producer: Option<usize>,
    reads: usize,
    writes: usize,
}

struct Matcher<'s> {
    subgraph: &'s Subgraph,
    uses: Vec<Use>,
}

impl Matcher<'_> {
    fn row_write(&self, join: usize) -> Option<RowWrite> {
        let node = &self.subgraph.nodes[join];
        let [head, row, tail] = operands(node, "CONCATENATION")?;
        let [list, head_start, head_sizes] = self.made_by(head, "SLICE")?;
        let [same_list, tail_start, tail_sizes] = self.made_by(tail, "SLICE")?;
        let rank = self.subgraph.tensors[head_start].element_count();
        let index = self.leading(head_sizes, rank, -1.0)?;
        let counter = self.uses[index].input.filter(|_| self.uses[index].writes == 1)?;
        let quantization = |tensor: usize| &self.subgraph.tensors[tensor].quantization;
        let fits = list == same_list
            && self.uses[list].writes <= 1
            && self.is_filled(head_start, rank, 0.0)
            && self.is_filled(tail_sizes, rank, -1.0)
            && self.is_successor(self.leading(tail_start, rank, 0.0)?, index)
            && self.is_successor(*self.subgraph.outputs.get(counter)?, index)
            && [head, tail].iter().all(|&part| self.uses[part].reads == 1)
            && [head, tail, row, node.outputs[0]].map(quantization) == [quantization(list); 4];
        let nodes = [self.uses[head].producer?, self.uses[tail].producer?, join];
        fits.then_some(RowWrite { nodes, list, index, row, rank, counter })
    }

    /// The scalar `x`, if `vector` is `[x, filler, filler, ...]` with `length` elements.
    fn leading(&self, vector: usize, length: usize, filler: f64) -> Option<usize> {
        let first = match self.made_by(vector, "CONCATENATION") {
            Some([first, rest]) if self.is_filled(rest, length.checked_sub(1)?, filler) => first,
            None if length == 1 => vector,
            _ => return None,
        };
        let reshaped = self.made_by(first, "RESHAPE").or(self.made_by(first, "EXPAND_DIMS"));
        reshaped.map(|[scalar, _]| scalar)
    }

    fn is_successor(&self, sum: usize, index: usize) -> bool {
        self.made_by(sum, "ADD").is_some_and(|[a, b]| {
            (a == index && self.is_filled(b, 1, 1.0)) || (b == index && self.is_filled(a, 1, 1.0))
        })
    }

    /// Whether `tensor` is a constant of `count` elements that are all `value`.
    fn is_filled(&self, tensor: usize, count: usize, value: f64) -> bool {
        let declared = &self.subgraph.tensors[tensor];
        let is_constant = self.uses[tensor].writes == 0 && !declared.is_variable;
        let elements = || to_f64s(&declared.value().ok()??).ok();
        is_constant
            && count <= MAX_RANK
            && declared.element_count() == count
            && elements().is_some_and(|elements| elements.iter().all(|&element| element == value))
    }

    /// The inputs of the only node that writes `tensor`, if that node is of this operator.
    fn made_by<const N: usize>(&self, tensor: usize, operator: &str) -> Option<[usize; N]> {
        let Use { producer, writes, .. } = self.uses[tensor];
        operands(&self.subgraph.nodes[producer.filter(|_| writes == 1)?], operator)
    }
}

/// The inputs of `node`, if it is of this operator, has no activation, and works along axis 0.
fn operands<const N: usize>(node: &Node, operator: &str) -> Option<[usize; N]> {
    let is_plain = node.options.int("axis") == 0 && node.options.int("activation") == 0;
    if !(is_one_of(node, &[operator]) && is_plain && node.outputs.len() == 1) {
        return None;
    }
    node.inputs.iter().copied().collect::<Option<Vec<_>>>()?.try_into().ok()
}
