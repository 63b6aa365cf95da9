//! Classification losses.

use tenon_graph::TensorId;
use tenon_graph::layers::{Comparison, GatherElements, ReduceFunction, UnaryFunction};

use super::activation::log_softmax;
use super::{Operator, op};
use crate::Result;
use crate::onnx::call::Call;
use crate::onnx::node::Node;
use crate::onnx::program::{Lowering, layers};

pub(super) const OPERATORS: &[Operator] = &[
    op("NegativeLogLikelihoodLoss", 12, 2..=3, |node| loss(node, false)),
    op("SoftmaxCrossEntropyLoss", 12, 2..=3, |node| loss(node, true)).outputs(2),
];

fn loss(node: &mut Node, takes_scores: bool) -> Result<Lowering> {
    use ReduceFunction::{Mean, Sum};
    let reductions = [("mean", Some(Mean)), ("sum", Some(Sum)), ("none", None)];
    let (reduction, ignored) =
        (node.choice("reduction", &reductions)?, node.optional_int("ignore_index")?);
    layers(move |c| {
        c.compute_in_float32()?;
        let x = c.input(0)?;
        let log_probabilities = if takes_scores { log_softmax(c, x, 1)? } else { x };
        let (mut loss, weights) = weighted_losses(c, log_probabilities, ignored)?;
        let axes = Vec::from_iter(0..c.rank(loss));
        if reduction.is_some() {
            loss = c.reduce(Sum, loss, &axes, false)?;
        }
        if reduction == Some(Mean) {
            let total = c.reduce(Sum, weights, &axes, false)?;
            loss = c.over(loss, total)?;
        }
        Ok(vec![loss, log_probabilities])
    })
}

/// Each target's loss and weight.
fn weighted_losses(
    c: &mut Call,
    log_probabilities: TensorId,
    ignored: Option<i64>,
) -> Result<(TensorId, TensorId)> {
    let targets = c.input(1)?;
    let counts =
        ignored.map(|class| c.test(targets, Comparison::NotEqual, class as f64)).transpose()?;
    let counted = |c: &mut Call, x| counts.map_or(Ok(x), |counts| c.keep(counts, x, 0.0));
    let targets = counted(c, targets)?;
    let weights = match c.optional(2)? {
        Some(by_class) => c.gather(by_class, targets, 0)?,
        None => c.full_like(log_probabilities, &c.shape(targets), 1.0)?,
    };
    let indices = c.unsqueeze(targets, &[1])?;
    let picked = c.add(GatherElements::new().axis(1), &[log_probabilities, indices])?;
    let picked = c.view_like(picked, targets)?;
    let losses = c.unary(UnaryFunction::Neg, picked)?;
    let losses = c.times(losses, weights)?;
    Ok((counted(c, losses)?, counted(c, weights)?))
}
