//! Turns regions of `Uint8` layers into `Int8` layers, for accelerators that have only the latter.
//!
//! Lowering a tensor's stored values and its zero point by 128 keeps its real values. A *region*
//! starts at a layer that an accelerator takes only in that form. It spreads to every neighbour that
//! can follow, on whichever backend, so that tensors are converted only at the region's *border*.
//! Where a `Quantize` and a `Dequantize` enclose the region, nothing is converted at all.

mod rewrite;

use tenon_graph::{Graph, Layer, Op, Operand, Result, TensorId};
use tenon_plugin::Error;

use super::offer::Accepted;
use super::{Rules, SupportCache};
use crate::backend::Outcome;
use crate::simplify::Folder;
pub(super) use rewrite::converts_sign;
use rewrite::{Relabelled, is_unsigned};

/// The share of a region's work that must move to accelerators.
const LEAST_SHARE: f64 = 0.25;

/// `graph` with `Int8` in the regions that need it, or `None` if there are none.
pub(super) fn relabel(
    graph: &Graph,
    rules: Rules<'_>,
    folder: &mut dyn Folder,
    support_cache: &mut SupportCache,
) -> Result<Option<Graph>> {
    support_cache.start(graph);
    let mut needs = Vec::new();
    for layer in 0..graph.layers().len() {
        needs.push(need(graph, layer, rules, folder, support_cache));
    }
    if !needs.iter().any(Need::is_signed) {
        return Ok(None);
    }
    let mut regions =
        regions(graph, &needs, |layer, member| takes_signed(graph, layer, member, rules, folder));
    let is_slight = slight_regions(graph, &needs, &regions);
    give_up(&mut regions, &is_slight);
    if regions.iter().all(Option::is_none) {
        return Ok(None);
    }
    let relabelled = Relabelled::new(graph, &regions)?;
    // A region is given up if no backend may convert at its border. The refusals then name the
    // model's own layers.
    let mut is_stranded = vec![false; regions.len()];
    for &(layer, region) in &relabelled.border {
        is_stranded[region] |= rules.first_taker(&relabelled.graph, layer, folder).is_none();
    }
    if !is_stranded.contains(&true) {
        return Ok(Some(relabelled.graph));
    }
    give_up(&mut regions, &is_stranded);
    Ok(Some(Relabelled::new(graph, &regions)?.graph))
}

fn give_up(regions: &mut [Option<usize>], is_unwanted: &[bool]) {
    regions.iter_mut().for_each(|it| *it = it.filter(|&region| !is_unwanted[region]));
}

/// By region: whether accelerators would gain too little of it. One that refuses a model's
/// asymmetric weights would otherwise be handed each `Add` between the convolutions.
fn slight_regions(graph: &Graph, needs: &[Need], regions: &[Option<usize>]) -> Vec<bool> {
    // The work that is gained, less the least share of all work.
    let mut balances = vec![0.0; regions.len()];
    for ((layer, need), region) in graph.layers().iter().zip(needs).zip(regions) {
        let (Some(region), work) = (*region, graph.work_of(layer) as f64) else { continue };
        balances[region] += match need {
            Need::Signed { has_fallback: false } => f64::INFINITY,
            Need::Signed { .. } => work * (1.0 - LEAST_SHARE),
            _ => -work * LEAST_SHARE,
        };
    }
    balances.into_iter().map(|balance| balance < 0.0).collect()
}

#[derive(Clone, Copy)]
enum Need {
    /// The layer has no equal form in `Int8`.
    Unsigned,
    /// The first backend that takes the layer takes it only as `Int8`. A fall-back is a later
    /// backend that takes it as it is.
    Signed { has_fallback: bool },
    /// This member takes the layer as it is. `None` if no backend takes it in either form.
    Nothing(Option<usize>),
}

impl Need {
    fn is_signed(&self) -> bool {
        matches!(self, Self::Signed { .. })
    }
}

fn need(
    graph: &Graph,
    layer: usize,
    rules: Rules<'_>,
    folder: &mut dyn Folder,
    support_cache: &mut SupportCache,
) -> Need {
    if !has_signed_form(graph, &graph.layers()[layer]) || rules.stop.is_due() {
        return Need::Unsigned;
    }
    for member in rules.permitted(graph, layer) {
        if support_cache.has_accepted(member, graph, layer) {
            return Need::Nothing(Some(member));
        }
        if let Ok(accepted) = rules.offer(graph, layer, member, folder) {
            if let Accepted::Whole(alone) = accepted {
                support_cache.note(member, layer, alone);
            }
            return Need::Nothing(Some(member));
        }
        if rules.offers_equal_forms(member) && takes_signed(graph, layer, member, rules, folder) {
            return Need::Signed {
                has_fallback: rules.first_taker(graph, layer, folder).is_some(),
            };
        }
    }
    Need::Nothing(None)
}

fn takes_signed(
    graph: &Graph,
    layer: usize,
    member: usize,
    rules: Rules<'_>,
    folder: &mut dyn Folder,
) -> bool {
    offer_signed(graph, layer, member, rules, folder).is_some_and(|answer| answer.is_ok())
}

/// The member's answer to the layer's `Int8` form, if there is such a form.
fn offer_signed(
    graph: &Graph,
    layer: usize,
    member: usize,
    rules: Rules<'_>,
    folder: &mut dyn Folder,
) -> Option<Outcome> {
    let (alone, _) = graph.extract(&[layer], &graph.layers()[layer].outputs);
    let Relabelled { graph, .. } = Relabelled::new(&alone, &[Some(0)]).ok()?;
    let itself = graph.layers().iter().position(|it| !converts_sign(&graph, it))?;
    Some(rules.offer(&graph, itself, member, folder).map(drop).map_err(|refused| refused.reason))
}

/// Adds to a member's refusal of a `Uint8` layer why the `Int8` form was no way round it.
pub(super) fn explain(
    refusal: Error,
    graph: &Graph,
    layer: usize,
    member: usize,
    rules: Rules<'_>,
    folder: &mut dyn Folder,
) -> Error {
    if !rules.offers_equal_forms(member) || !has_signed_form(graph, &graph.layers()[layer]) {
        return refusal;
    }
    let addition = match offer_signed(graph, layer, member, rules, folder) {
        Some(Ok(())) => "it takes the layer as int8, but the layer's region stays uint8".into(),
        Some(Err(reason)) if reason != refusal => format!("as int8: {reason}"),
        _ => return refusal,
    };
    Error::new(refusal.kind(), format!("{refusal}; {addition}"))
}

/// The region of each layer, by the index of the layer at which the region starts.
fn regions(
    graph: &Graph,
    needs: &[Need],
    mut takes_signed: impl FnMut(usize, usize) -> bool,
) -> Vec<Option<usize>> {
    let links = |layer: usize| {
        let Layer { inputs, outputs, .. } = &graph.layers()[layer];
        let is_link =
            |id: &&TensorId| is_unsigned(graph.info(**id)) && is_variable(graph.operand(**id));
        inputs.iter().chain(outputs).filter(is_link).map(|id| id.index())
    };
    let mut neighbours = vec![Vec::new(); graph.operands().len()];
    for layer in 0..needs.len() {
        links(layer).for_each(|tensor| neighbours[tensor].push(layer));
    }
    let mut regions = vec![None; needs.len()];
    for start in (0..needs.len()).filter(|&layer| needs[layer].is_signed()) {
        let mut pending = vec![start];
        while let Some(layer) = pending.pop() {
            let joins = regions[layer].is_none()
                && match needs[layer] {
                    Need::Unsigned => false,
                    Need::Signed { .. } | Need::Nothing(None) => true,
                    Need::Nothing(Some(member)) => takes_signed(layer, member),
                };
            if joins {
                regions[layer] = Some(start);
                links(layer).for_each(|tensor| pending.append(&mut neighbours[tensor]));
            }
        }
    }
    regions
}

/// Whether the layer is an integer layer with a `Uint8` tensor, and sees only real values.
fn has_signed_form(graph: &Graph, layer: &Layer) -> bool {
    use Op::*;
    let operands = || layer.inputs.iter().chain(&layer.outputs).map(|&id| graph.operand(id));
    let sees_real_values = matches!(
        layer.op,
        Conv2d(_)
            | DepthwiseConv2d(_)
            | TransposeConv2d(_)
            | Conv3d(_)
            | FullyConnected(_)
            | MatMul(_)
            | Pool2d(_)
            | Pool3d(_)
            | Resize(_)
            | Unary(_)
            | Clamp(_)
            | Binary(_)
            | Compare(_)
            | Select(_)
            | Quantize(_)
            | Dequantize(_)
            | Reduce(_)
            | ArgReduce(_)
            | Softmax(_)
            | Reshape(_)
            | Transpose(_)
            | Concat(_)
            | Split(_)
            | Slice(_)
            | Pad(_)
            | Broadcast(_)
            | Gather(_)
            | DetectionPostProcess(_)
    );
    let is_activation = |it: &Operand| it.info.uniform_quantization().is_some();
    sees_real_values
        && operands().any(|it| is_unsigned(&it.info))
        && operands().any(|it| is_variable(it) && is_activation(it))
        // The `Quantize` that converts a tensor takes only one scale.
        && operands().all(|it| !is_variable(it) || !is_unsigned(&it.info) || is_activation(it))
        && !converts_sign(graph, layer)
}

fn is_variable(operand: &Operand) -> bool {
    operand.constant.is_none()
}
