//! Elementwise layers with plain integers or booleans on either side.

use tenon_plugin::graph::layers::{BinaryFunction, Bounds, Comparison, UnaryFunction};
use tenon_plugin::graph::{DataType, Op};
use tenon_plugin::{Error, Result};

use super::axes::Walk;
use super::elementwise::BINARY;
use super::{Launch, Site, require};
use crate::kernels::Source;

// As in `evaluate.cl`.
const IDENTITY: usize = 0;
const COMPARISON: usize = 96;
const SELECT: usize = 128;

pub fn evaluate(site: Site<'_>) -> Result<Launch> {
    use BinaryFunction::{Div, FloorDiv, FloorMod, Pow, Rem, ShiftRight};
    let output_type = site.output_info().data_type();
    let (mut bounds, mut divides) = (Bounds::NONE, false);
    let function = match &site.layer.op {
        Op::Cast(_) if output_type == DataType::Bool => COMPARISON + Comparison::NotEqual as usize,
        Op::Cast(_) => IDENTITY,
        Op::Select(_) => SELECT,
        Op::Clamp(op) => {
            bounds = op.bounds;
            IDENTITY
        }
        Op::Compare(op) if op.comparison as usize <= Comparison::GreaterOrEqual as usize => {
            require(!site.is_quantized(), "it compares no quantized tensors")?;
            COMPARISON + op.comparison as usize
        }
        Op::Unary(op) if op.function as usize <= UnaryFunction::IsNan as usize => {
            op.function as usize
        }
        Op::Binary(op) => {
            let is_known = op.function != Pow && op.function as usize <= ShiftRight as usize;
            require(is_known, "it lacks this function for this type")?;
            (bounds, divides) =
                (op.activation, matches!(op.function, Div | FloorDiv | FloorMod | Rem));
            BINARY + op.function as usize
        }
        _ => return Err(Error::unsupported("it has no kernel for this kind of layer")),
    };
    let (least, greatest) = output_type.integer_range().map_or((0, 1), |range| range.into_inner());
    let range = [least as i64, greatest as i64];
    let bounds =
        [bounds.min.ceil(), bounds.max.floor()].map(|it| (it as i64).clamp(range[0], range[1]));

    let last = site.layer.inputs.len() - 1;
    let walk = Walk::new(site.output_shape(), [0, 1, 2].map(|at| site.input_steps(last.min(at))))?;
    let walk = walk.by_element()?;
    let launch = Launch::new(Source::Evaluate, walk.vector_count());
    let launch = launch.on([site.input(0), site.optional(1), site.optional(2), site.output()]);
    Ok(walk.pass(site.reporting(launch, divides)).with(function).with(range).with(bounds))
}
