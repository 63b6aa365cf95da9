//! Finds the layers that can change their layout together, and the tensors at their borders.
//!
//! - A *flexible* layer works in any order of axes, as `Add` and `Concat` do. Any other layer, such
//!   as `Conv2d`, is *rigid*.
//! - A *region* is a connected set of flexible layers, which must all use the same layout.
//! - A *family* is a tensor, its *root*, with every tensor made from the root by transposes and by
//!   reshapes that only add or drop axes of size 1. All of them hold the same elements.
//! - A *form* is one arrangement of a family's axes, such as NCHW or NHWC.

use smallvec::SmallVec;
use tenon_graph::Op;

use super::arrange::{MAX_AXES, flexible_inputs, flexible_outputs, is_movable};
use crate::simplify::draft::{Draft, NodeId, ValueId};

/// A form. Each axis is labelled with its position in the family's root, counted from 1, or with 0
/// if its size is 1. A root of shape `[1, 3, 8, 8]` is `[0, 2, 3, 4]`, and in NHWC `[0, 3, 4, 2]`.
pub type Form = SmallVec<[u8; MAX_AXES]>;

/// A form in which a family is produced or read.
pub struct Use {
    pub labels: Form,
    /// The region that produces or reads this form, which then changes with the region's layout.
    /// `None` if the form cannot change, as at a rigid layer or a port.
    pub region: Option<usize>,
}

pub struct Family {
    pub elements: usize,
    /// The producer's form, then the readers' forms.
    pub needs: SmallVec<[Use; 3]>,
}

#[derive(Default)]
pub struct Region {
    pub nodes: SmallVec<[NodeId; 4]>,
    /// The families that the region shares with other regions, rigid layers or ports.
    pub border: SmallVec<[usize; 4]>,
}

pub struct Survey {
    /// In the order of their first nodes.
    pub regions: Vec<Region>,
    pub families: Vec<Family>,
}

#[derive(Clone, Default)]
struct Facts {
    /// The parent in a union-find forest that has one tree for each region.
    parent: Option<ValueId>,
    region: Option<usize>,
    /// For a transposed or reshaped value: the root of its family, and the value's form.
    origin: Option<(ValueId, Form)>,
    family: Option<usize>,
    /// Whether a flexible layer produces the value.
    made_flexibly: bool,
    read_flexibly: bool,
    read_rigidly: bool,
}

impl Survey {
    pub fn of(draft: &Draft) -> Self {
        let mut facts = vec![Facts::default(); draft.values().len()];
        let mut flexible = Vec::new();
        for &node in draft.order() {
            if draft[node].outputs.iter().all(|&output| draft.is_foldable(output)) {
                continue;
            }
            let mut rigid = &draft[node].inputs[..];
            if let Some(inputs) = flexible_inputs(draft, node) {
                join(draft, &mut facts, inputs, flexible_outputs(draft, node));
                flexible.push(node);
                rigid = &rigid[inputs.len()..];
            } else if let Some(origin) = origin(draft, &facts, node) {
                facts[draft.output(node).index()].origin = Some(origin);
                continue;
            }
            rigid.iter().for_each(|input| facts[input.index()].read_rigidly = true);
        }
        draft.graph_outputs().iter().for_each(|output| facts[output.index()].read_rigidly = true);

        let mut survey = Self { regions: Vec::new(), families: Vec::new() };
        for node in flexible {
            let leader = leader(&mut facts, draft.output(node));
            let region = *facts[leader.index()].region.get_or_insert_with(|| {
                survey.regions.push(Region::default());
                survey.regions.len() - 1
            });
            survey.regions[region].nodes.push(node);
        }
        for value in draft.values().filter(|&v| draft.readers(v) > 0 && !draft.is_foldable(v)) {
            survey.note_needs(draft, &mut facts, value);
        }
        survey.note_borders();
        survey
    }

    fn note_needs(&mut self, draft: &Draft, facts: &mut [Facts], value: ValueId) {
        let Facts { made_flexibly, read_flexibly, read_rigidly, ref origin, .. } =
            facts[value.index()];
        let crosses_border = if made_flexibly { read_rigidly } else { read_flexibly };
        let (root, labels) = match origin {
            Some(origin) if read_flexibly || read_rigidly => origin.clone(),
            None if crosses_border => (value, own_labels(draft.shape(value))),
            _ => return,
        };
        let family = match facts[root.index()].family {
            Some(family) => family,
            None => {
                let region = facts[root.index()].made_flexibly.then(|| region_of(facts, root));
                let made = Use { labels: own_labels(draft.shape(root)), region: region.flatten() };
                let elements = draft.info(root).element_count();
                self.families.push(Family { elements, needs: SmallVec::from_iter([made]) });
                *facts[root.index()].family.insert(self.families.len() - 1)
            }
        };
        let needs = &mut self.families[family].needs;
        if read_flexibly && !made_flexibly {
            needs.push(Use { labels: labels.clone(), region: region_of(facts, value) });
        }
        if read_rigidly && (made_flexibly || value != root) {
            needs.push(Use { labels, region: None });
        }
    }

    fn note_borders(&mut self) {
        for (index, family) in self.families.iter().enumerate().filter(|f| f.1.needs.len() > 1) {
            for region in family.needs.iter().filter_map(|need| need.region) {
                let border = &mut self.regions[region].border;
                if border.last() != Some(&index) {
                    border.push(index);
                }
            }
        }
    }
}

fn join(draft: &Draft, facts: &mut [Facts], inputs: &[ValueId], outputs: &[ValueId]) {
    // Transposing a constant costs nothing at run time, so a shared constant joins no regions.
    let inputs = || inputs.iter().copied().filter(|&input| !draft.is_foldable(input));
    inputs().for_each(|input| facts[input.index()].read_flexibly = true);
    outputs.iter().for_each(|output| facts[output.index()].made_flexibly = true);
    let mut first = None;
    for value in inputs().chain(outputs.iter().copied()) {
        let leader = leader(facts, value);
        let first = *first.get_or_insert(leader);
        if leader != first {
            facts[leader.index()].parent = Some(first);
        }
    }
}

fn leader(facts: &mut [Facts], mut value: ValueId) -> ValueId {
    while let Some(parent) = facts[value.index()].parent {
        let next = facts[parent.index()].parent.unwrap_or(parent);
        facts[value.index()].parent = Some(next);
        value = next;
    }
    value
}

fn region_of(facts: &mut [Facts], value: ValueId) -> Option<usize> {
    facts[leader(facts, value).index()].region
}

/// The root and the form of `node`'s output, if the output is in the same family as the input.
fn origin(draft: &Draft, facts: &[Facts], node: NodeId) -> Option<(ValueId, Form)> {
    if !super::is_view(&draft[node].op) {
        return None;
    }
    let (input, output) = (draft.input(node), draft.output(node));
    if !is_movable(draft.info(input)) || !is_movable(draft.info(output)) {
        return None;
    }
    let (root, labels) = facts[input.index()]
        .origin
        .clone()
        .unwrap_or_else(|| (input, own_labels(draft.shape(input))));
    if let Op::Transpose(transpose) = &draft[node].op {
        return Some((root, transpose.axes.iter().map(|&axis| labels[axis]).collect()));
    }
    let sizes = |value| draft.shape(value).iter().filter(|&&size| size != 1);
    let mut labels = labels.into_iter().filter(|&label| label != 0);
    let label = |&size: &usize| if size == 1 { Some(0) } else { labels.next() };
    let labels = draft.shape(output).iter().map(label).collect::<Option<_>>()?;
    sizes(input).eq(sizes(output)).then_some((root, labels))
}

fn own_labels(shape: &[usize]) -> Form {
    shape.iter().zip(1..).map(|(&size, label)| if size == 1 { 0 } else { label }).collect()
}
