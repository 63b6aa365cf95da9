//! Linear attention, unrolled over time. Its recurrent state, or *memory*, is a matrix per head.

use tenon_graph::layers::{MatMul, UnaryFunction};
use tenon_graph::{DataType, TensorId};

use super::attention::{grouped_product, merge_heads, split_heads};
use super::{Operator, op};
use crate::Result;
use crate::error::ensure;
use crate::onnx::call::Call;
use crate::onnx::node::Node;
use crate::onnx::program::{Lowering, layers};

pub(super) const OPERATORS: &[Operator] =
    &[op("LinearAttention", 27, 3..=6, linear_attention).outputs(3)];

fn linear_attention(node: &mut Node) -> Result<Lowering> {
    node.ignore(&["chunk_size"]);
    let rules = [
        ("gated_delta", (true, true)),
        ("gated", (true, false)),
        ("delta", (false, true)),
        ("linear", (false, false)),
    ];
    let needed = node.choice("update_rule", &rules)?;
    let given = (node.has_input(4), node.has_input(5));
    ensure!(needed == given, "its `decay` and `beta` inputs do not go with its `update_rule`");
    let (heads, groups) = (node.count("q_num_heads", None)?, node.count("kv_num_heads", None)?);
    let (scale, stated) = (node.float("scale", 0.0)?, node.size("v_num_heads", 0)?);
    let fits = stated == 0 || (heads == groups && stated % groups == 0);
    ensure!(fits, "{stated} value heads do not go with {heads} query and {groups} key heads");
    // Each head of the values has a memory of its own.
    let memories = if stated == 0 { groups } else { stated };
    layers(move |c| {
        let (queries, keys, values) =
            (in_heads(c, 0, heads)?, in_heads(c, 1, groups)?, in_heads(c, 2, memories)?);
        let queries = repeat_heads(c, queries, memories / groups)?;
        let keys = repeat_heads(c, keys, memories / groups)?;
        let ([batch, _, steps, depth], width) = (c.dimensions(keys)?, c.size(values, 3)?);
        let decays = c.has(4).then(|| in_heads(c, 4, memories)).transpose()?;
        let decays = decays.map(|logs| c.unary(UnaryFunction::Exp, logs)).transpose()?;
        let rates = c.has(5).then(|| in_heads(c, 5, c.last_size(c.labelled(5)?)?)).transpose()?;
        let (input, past) = (c.input(0)?, c.optional(3)?);
        let mut memory = match past {
            Some(past) => c.cast(past, DataType::Float32)?,
            None => c.full(DataType::Float32, &[batch, memories, depth, width], 0.0)?,
        };
        // Both lists begin with no steps, which is the result for an empty sequence.
        let none = [
            [batch, c.size(queries, 1)?, 0, width].to_vec(),
            vec![batch, 0, memories, depth, width],
        ];
        let [mut results, mut history] =
            [vec![c.full_like(memory, &none[0], 0.0)?], vec![c.full_like(memory, &none[1], 0.0)?]];
        for step in c.unroll(steps)? {
            let (key, mut value) = (c.narrow(keys, 2, step, 1)?, c.narrow(values, 2, step, 1)?);
            if let Some(decays) = decays {
                let decay = c.narrow(decays, 2, step, 1)?;
                let decay = c.move_axis(decay, 2, 3)?;
                memory = c.times(memory, decay)?;
            }
            if let Some(rates) = rates {
                let recalled = c.product(MatMul::new(), key, memory)?;
                let (error, rate) = (c.minus(value, recalled)?, c.narrow(rates, 2, step, 1)?);
                value = c.times(error, rate)?;
            }
            let written = c.product(MatMul::new().transpose_a(true), key, value)?;
            memory = c.plus(memory, written)?;
            let query = c.narrow(queries, 2, step, 1)?;
            results.push(grouped_product(c, MatMul::new(), query, memory)?);
            if c.wants(2) {
                history.push(c.unsqueeze(memory, &[1])?);
            }
        }
        let y = c.concat(&results, 2)?;
        let y = c.scaled(y, if scale == 0.0 { (depth as f32).sqrt().recip() } else { scale })?;
        let y = merge_heads(c, y)?;
        let (history, state) = (c.concat(&history, 1)?, past.unwrap_or(input));
        Ok(vec![c.cast_like(y, input)?, c.cast_like(memory, state)?, c.cast_like(history, state)?])
    })
}

/// `[B, H, L, D]` with each head `count` times in a row.
fn repeat_heads(c: &mut Call, x: TensorId, count: usize) -> Result<TensorId> {
    if count == 1 {
        return Ok(x);
    }
    let heads = c.size(x, 1)?.saturating_mul(count);
    let sources = c.table(DataType::Int64, &[heads], |head| (head / count) as f64)?;
    c.gather(x, sources, 1)
}

fn in_heads(c: &mut Call, index: usize, heads: usize) -> Result<TensorId> {
    let x = c.input(index)?;
    let x = c.cast(x, DataType::Float32)?;
    split_heads(c, x, heads)
}
