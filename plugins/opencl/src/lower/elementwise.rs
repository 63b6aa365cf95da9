//! Elementwise layers on floats and on quantized tensors.

use tenon_plugin::Result;
use tenon_plugin::graph::layers::{BinaryFunction, Bounds, Rounding, UnaryFunction};
use tenon_plugin::graph::{Graph, Layer, Op, TensorId};

use super::axes::{RANK, Walk};
use super::{Launch, Operand, Site, is_real, limits, require, scale};
use crate::kernels::{Source, Variant};

/// The kernels number the functions of two operands from here.
pub const BINARY: usize = 64;

/// One layer, as `apply` in `functions.cl` takes it.
#[derive(Clone)]
pub struct Step {
    pub x: TensorId,
    pub other: Option<TensorId>,
    pub y: TensorId,
    /// Only the variant with the rare functions has it.
    pub is_rare: bool,
    /// The result is multiplied by `x`.
    pub is_gated: bool,
    is_swapped: bool,
    function: usize,
    parameters: [f32; 2],
    bounds: Bounds,
    rounding: Rounding,
}

impl Step {
    /// `None` for any other kind of layer, and for one with plain integers or booleans.
    pub fn of(graph: &Graph, layer: &Layer) -> Option<Result<Self>> {
        let (&[x, ..], &[y]) = (&layer.inputs[..], &layer.outputs[..]) else { return None };
        let (input, output) = (graph.info(x), graph.info(y));
        let mut step = Self {
            x,
            other: None,
            y,
            is_rare: false,
            is_gated: false,
            is_swapped: false,
            function: 0,
            parameters: [0.0; 2],
            bounds: Bounds::NONE,
            rounding: Rounding::AwayFromZero,
        };
        let is_known = match &layer.op {
            _ if !is_real(input) || !is_real(output) => return None,
            Op::Unary(op) => {
                (step.function, step.parameters) = (op.function as usize, [op.alpha, op.beta]);
                step.is_rare = !is_common_unary(op.function);
                op.function as usize <= UnaryFunction::GeluTanh as usize
            }
            Op::Binary(op) => {
                (step.function, step.bounds) = (BINARY + op.function as usize, op.activation);
                (step.other, step.is_rare) =
                    (Some(layer.inputs[1]), !is_common_binary(op.function));
                // A device's division may be inexact, so a floor could be off by one.
                op.function != BinaryFunction::FloorDiv
                    && op.function as usize <= BinaryFunction::Atan2 as usize
            }
            Op::Clamp(op) => {
                step.bounds = op.bounds;
                true
            }
            Op::Quantize(op) => {
                step.rounding = op.rounding;
                op.rounding as usize <= Rounding::ToEven as usize
            }
            Op::Dequantize(_) => true,
            Op::Cast(_) if input.data_type().is_float() && output.data_type().is_float() => true,
            _ => return None,
        };
        // The rare functions have jumps or poles, at which float32 could miss a real value's side.
        let is_exact_enough = !step.is_rare || input.quantization().is_none();
        Some(
            require(is_known && is_exact_enough, "it lacks this function for this type")
                .map(|()| step),
        )
    }

    /// The same layer, with its second operand as `x`.
    pub fn swapped(self) -> Self {
        Self { x: self.other.unwrap_or(self.x), other: Some(self.x), is_swapped: true, ..self }
    }

    /// Adds the arguments `code` and `numbers`.
    pub fn pass(&self, graph: &Graph, launch: Launch) -> Launch {
        let (output, scale) = (graph.info(self.y), |id| scale(graph.info(id)));
        let rounding = if output.quantization().is_some() { self.rounding as usize } else { 0 };
        let ([alpha, beta], Bounds { min, max }) = (self.parameters, limits(self.bounds, output));
        let other_scale = self.other.map_or(1.0, scale);
        launch.with([self.function, rounding, self.is_swapped.into(), self.is_gated.into()]).with([
            alpha,
            beta,
            scale(self.x),
            other_scale,
            scale(self.y),
            0.0,
            min,
            max,
        ])
    }
}

fn is_common_unary(function: UnaryFunction) -> bool {
    use UnaryFunction as F;
    matches!(function, F::Abs | F::Neg | F::Square | F::Sqrt | F::Rsqrt | F::Reciprocal | F::Exp)
        || matches!(function, F::Tanh | F::Sigmoid | F::HardSigmoid | F::HardSwish | F::LeakyRelu)
        || matches!(function, F::Gelu | F::GeluTanh)
}

fn is_common_binary(function: BinaryFunction) -> bool {
    use BinaryFunction as F;
    matches!(
        function,
        F::Add | F::Sub | F::Mul | F::Div | F::Min | F::Max | F::SquaredDifference | F::Prelu
    )
}

pub fn map(step: &Step, site: Site<'_>) -> Result<Launch> {
    let other = step.other.map_or(Operand::ABSENT, |id| site.tensors.operand(id));
    let steps = [step.x, step.other.unwrap_or(step.x), step.y].map(|id| site.steps(id));
    let walk = Walk::new(site.output_shape(), steps)?;
    let variant = Variant { has_rare_functions: step.is_rare, ..Source::Map.into() };
    let launch =
        Launch::new(variant, walk.vector_count()).on([site.input(0), other, site.output()]);
    Ok(step.pass(site.tensors.graph, walk.pass(launch)).taking_tail(walk.shape[RANK - 1]))
}
