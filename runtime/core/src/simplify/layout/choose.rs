//! Chooses for each region the layout in which the graph transposes the fewest elements.
//!
//! A family that is needed in `n` orders of its axes costs `n - 1` transposes. A region keeps its
//! layout unless another is cheaper, so the cost never rises. `survey` defines the terms.

use smallvec::SmallVec;
use tenon_graph::Op;

use super::arrange::{Layout, rearrange};
use super::survey::{Form, Survey, Use};
use crate::simplify::draft::{Draft, NodeId, Values};

/// This limit and `MAX_NEEDS` keep the work for a region linear in the region's size.
const MAX_CANDIDATES: usize = 6;
const MAX_NEEDS: usize = 32;
/// Many backends take at most four axes, so a new layout adds axes only up to this rank.
const USUAL_RANK: usize = 4;

/// The cost of a region's layout. Each field only breaks ties in the fields above it.
#[derive(Default, PartialEq, Eq, PartialOrd, Ord)]
struct Cost {
    transposed: u128,
    /// Elements of softmaxes whose axis is not the innermost.
    strided: u128,
    /// Elements transposed on their way into the region. Transposing on the way out is better: the
    /// region's layers can fuse with their producers, and the transpose may meet its inverse.
    transposed_early: u128,
    reshapes: usize,
}

/// The layouts that a draft's regions are to be given.
pub struct Layouts {
    by_region: Vec<Option<Layout>>,
    /// The index of each node's region.
    regions: Vec<Option<u32>>,
}

impl Layouts {
    pub fn choose(draft: &Draft) -> Self {
        let survey = Survey::of(draft);
        let mut chosen = Self { by_region: vec![None; survey.regions.len()], regions: Vec::new() };
        for (index, region) in survey.regions.iter().enumerate() {
            if region.border.iter().any(|&f| survey.families[f].needs.len() > MAX_NEEDS) {
                continue;
            }
            let candidates = chosen.candidates(&survey, index);
            if candidates.is_empty() {
                continue;
            }
            let mut best = (chosen.cost(draft, &survey, index), None);
            for candidate in candidates {
                chosen.by_region[index] = Some(candidate);
                let cost = chosen.cost(draft, &survey, index);
                if cost < best.0 {
                    best = (cost, chosen.by_region[index].take());
                }
            }
            chosen.by_region[index] = best.1;
            for node in &region.nodes {
                chosen.regions.resize(chosen.regions.len().max(node.index() + 1), None);
                chosen.regions[node.index()] = Some(index as u32);
            }
        }
        chosen
    }

    pub fn apply(&self, draft: &mut Draft, node: NodeId) -> Option<Values> {
        let region = (*self.regions.get(node.index())?)?;
        rearrange(draft, node, self.by_region[region as usize].as_ref()?)
    }

    /// The layouts worth trying: each gives a family on the region's border the same form inside
    /// the region as the family has somewhere outside.
    fn candidates(&self, survey: &Survey, region: usize) -> SmallVec<[Layout; MAX_CANDIDATES]> {
        let mut candidates = SmallVec::new();
        for &family in &survey.regions[region].border {
            let needs = &survey.families[family].needs;
            for own in needs.iter().filter(|need| need.region == Some(region)) {
                for other in needs.iter().filter(|need| need.region != Some(region)) {
                    if let Some(layout) = layout_between(&own.labels, &self.form(other))
                        && !candidates.contains(&layout)
                    {
                        candidates.push(layout);
                    }
                    if candidates.len() == MAX_CANDIDATES {
                        return candidates;
                    }
                }
            }
        }
        candidates
    }

    fn cost(&self, draft: &Draft, survey: &Survey, region: usize) -> Cost {
        let mut cost = Cost::default();
        for &family in &survey.regions[region].border {
            let family = &survey.families[family];
            let forms = family.needs.iter().map(|need| self.form(need));
            let orders = forms.clone().map(|form| form.into_iter().filter(|&l| l != 0).collect());
            let transposed = extra_forms(orders) as u128 * family.elements as u128;
            cost.transposed += transposed;
            cost.reshapes += extra_forms(forms);
            if family.needs[0].region != Some(region) {
                cost.transposed_early += transposed;
            }
        }
        for &node in &survey.regions[region].nodes {
            if let Op::Softmax(softmax) = &draft[node].op {
                let info = draft.info(draft.input(node));
                let is_long = |&axis: &usize| info.shape()[axis] != 1;
                let innermost = match &self.by_region[region] {
                    Some(layout) => layout.axes().filter(is_long).last(),
                    None => (0..info.rank()).rfind(is_long),
                };
                if innermost != Some(softmax.axis) {
                    cost.strided += info.element_count() as u128;
                }
            }
        }
        cost
    }

    fn form(&self, need: &Use) -> Form {
        match need.region.and_then(|region| self.by_region[region].as_ref()) {
            Some(layout) => layout.arrange(&need.labels, 0).collect(),
            None => need.labels.clone(),
        }
    }
}

/// The number of distinct forms, minus one.
fn extra_forms(forms: impl Iterator<Item = Form>) -> usize {
    let mut kinds = SmallVec::<[Form; 4]>::new();
    for form in forms {
        if !kinds.contains(&form) {
            kinds.push(form);
        }
    }
    kinds.len().saturating_sub(1)
}

/// The layout that turns the form `from` into `to`. Axes of size 1 keep their order.
fn layout_between(from: &[u8], to: &[u8]) -> Option<Layout> {
    if from == to || !(from.len()..=from.len().max(USUAL_RANK)).contains(&to.len()) {
        return None;
    }
    let places =
        |label| (0..from.len() as u8).filter(move |&axis| from[usize::from(axis)] == label);
    let mut units = places(0);
    let axis = |&label: &u8| if label == 0 { units.next() } else { places(label).next() };
    Some(Layout(to.iter().map(axis).collect()))
}
