//! Fuses batch normalisation and per-channel constant arithmetic into a layer's weights and bias.
//!
//! The new weights are expressed as layers on the old weights, so constant folding gives them the
//! same id in every specialization. They are computed in `Float32` and rounded only once.

use tenon_graph::layers::{BinaryFunction, Bounds, UnaryFunction};
use tenon_graph::{DataType, Op, Shape, f16};

use super::Producer;
use super::activation::{activation, with_activation};
use super::limits::{is_whole, scales_exactly, stay_in_range, weights_are_exact};
use crate::simplify::draft::{Draft, NodeId, ValueId, Values};
use crate::simplify::folding::SMALL;
use BinaryFunction::{Add, Div, Mul, Sub};

/// The largest shift of a convolution's input that is moved into the bias. A larger shift probably
/// cancels a large mean, and subtracting that mean after the sum would lose precision.
const LARGEST_EARLY_SHIFT: f32 = 8.0;

/// A float layer that gives a linear function of its fixed weights, plus its bias.
struct Linear {
    op: Op,
    input: ValueId,
    weights: ValueId,
    /// In `Float32` once it has been changed.
    bias: Option<ValueId>,
    channels: usize,
}

impl Linear {
    fn of(draft: &Draft, node: NodeId) -> Option<Self> {
        let (op, inputs) = (&draft[node].op, &draft[node].inputs);
        let fits = (op.has_weights() || matches!(op, Op::LayerNorm(_)))
            && draft.fits_f32(inputs[0])
            && inputs[1..].iter().all(|&input| draft.is_foldable(input));
        fits.then(|| Self {
            op: op.clone(),
            input: inputs[0],
            weights: inputs[1],
            bias: inputs.get(2).copied(),
            channels: draft.shape(draft.output(node)).last().copied().unwrap_or(1),
        })
    }

    /// Like `of`, but only for a layer without an activation.
    fn unbounded(draft: &Draft, node: NodeId) -> Option<Self> {
        Self::of(draft, node).filter(|it| activation(&it.op).is_none_or(|b| b == Bounds::NONE))
    }

    /// The layer's inputs, with the bias cast to the layer's type. `None` if the bias overflows.
    fn inputs(&self, draft: &mut Draft) -> Option<Values> {
        let (mut inputs, data_type) =
            (Values::from_slice(&[self.input, self.weights]), draft.data_type(self.input));
        if let Some(bias) = self.bias {
            let overflows = |term: &f32| term.abs() > f16::MAX.to_f32();
            let is_narrowed = data_type == DataType::Float16 && draft.is_f32(bias);
            if is_narrowed && draft.floats(bias)?.iter().any(overflows) {
                return None;
            }
            inputs.push(draft.cast(bias, data_type)?);
        }
        Some(inputs)
    }

    /// Changes the bias, if the layer has one, to `function(bias, operand)`.
    fn change_bias(
        &mut self,
        draft: &mut Draft,
        function: BinaryFunction,
        operand: ValueId,
    ) -> Option<()> {
        if let Some(bias) = &mut self.bias {
            let wide = draft.widen(*bias)?;
            *bias = draft.add(function, &[wide, operand])?;
        }
        Some(())
    }

    /// Multiplies the result by one factor, or one for each channel.
    fn scale(&mut self, draft: &mut Draft, factors: ValueId) -> Option<()> {
        let axis = match &self.op {
            Op::DepthwiseConv2d(_) => 3,
            Op::FullyConnected(layer) => usize::from(layer.transposed_weights),
            _ => 0,
        };
        self.scale_weights(draft, factors, axis)?;
        self.change_bias(draft, Mul, factors)
    }

    fn scale_weights(&mut self, draft: &mut Draft, factors: ValueId, axis: usize) -> Option<()> {
        let copies_much =
            draft.readers(self.weights) > 1 && draft.info(self.weights).element_count() > SMALL;
        // Weights that are narrower than the input would be rounded more coarsely than its results.
        if copies_much || draft.data_type(self.weights) != draft.data_type(self.input) {
            return None;
        }
        let mut shape = Shape::from_elem(1, draft.shape(self.weights).len());
        shape[axis] = draft.info(factors).element_count();
        let (mut weights, mut factors) =
            (draft.widen(self.weights)?, draft.reshape(factors, &shape)?);
        // Factors are multiplied together first, so that the weights are copied only once.
        if let Some([unscaled, earlier]) = draft.binary(weights, Mul)
            && draft.shape(unscaled) == draft.shape(weights)
        {
            (weights, factors) = (unscaled, draft.add(Mul, &[earlier, factors])?);
        }
        let data_type = draft.data_type(self.weights);
        if !stay_in_range(draft, [weights, factors], data_type)? {
            return None;
        }
        let scaled = draft.add_like(Mul, &[weights, factors], weights)?;
        self.weights = draft.cast(scaled, data_type)?;
        Some(())
    }

    /// Adds one term, or one for each channel, to the result.
    fn shift(&mut self, draft: &mut Draft, terms: ValueId) -> Option<()> {
        if self.bias.is_some() {
            return self.change_bias(draft, Add, terms);
        }
        self.bias = Some(draft.broadcast(terms, &[self.channels])?);
        Some(())
    }
}

/// `function(x, operand)` on floats, where the operand is fixed and varies along one axis at most.
struct Arithmetic {
    function: BinaryFunction,
    x: ValueId,
    operand: ValueId,
    axis: Option<usize>,
    activation: Bounds,
}

impl Arithmetic {
    fn of(draft: &Draft, value: ValueId) -> Option<Self> {
        let (function, [a, b], activation) = draft.bounded_binary(value)?;
        let (x, operand) = match function {
            Add | Sub | Mul | Div if draft.is_foldable(b) => (a, b),
            Add | Mul if draft.is_foldable(a) => (b, a),
            _ => return None,
        };
        let mut axes = draft.shape(operand).iter().enumerate().filter(|(_, size)| **size != 1);
        let axis = axes.next().map(|(axis, _)| axis);
        let fits =
            axes.next().is_none() && draft.fits_f32(x) && draft.shape(x) == draft.shape(value);
        fits.then_some(Self { function, x, operand, axis, activation })
    }

    fn scales(&self) -> bool {
        matches!(self.function, Mul | Div)
    }

    /// Whether fusing this arithmetic into `linear` keeps exact results exact. See `weights_are_exact`.
    fn can_join(&self, draft: &mut Draft, linear: &Linear) -> Option<bool> {
        if !linear.op.has_weights() {
            return Some(true);
        }
        let operand = draft.widen(self.operand)?;
        let numbers = draft.floats(operand)?;
        let is_harmless = if self.scales() {
            numbers.iter().copied().all(scales_exactly)
        } else if numbers.iter().any(|term| term.is_subnormal()) {
            // A GEMM kernel may flush a subnormal bias, but an epsilon of 1e-38 must not become 0.
            return Some(false);
        } else {
            // Exporters write a plain bias as an `Add`. That case is not worth loading the weights.
            let is_bias = self.x != linear.input && numbers.iter().any(|&term| term != numbers[0]);
            is_bias || numbers.iter().copied().all(is_whole)
        };
        Some(is_harmless || !weights_are_exact(draft, linear.weights)?)
    }

    /// The factors or terms in `Float32`, with one axis.
    fn vector(&self, draft: &mut Draft) -> Option<ValueId> {
        let vector = draft.widen(self.operand)?;
        let vector = draft.reshape(vector, &[draft.info(vector).element_count()])?;
        match self.function {
            Sub => draft.add(UnaryFunction::Neg, &[vector]),
            Div => draft.add(UnaryFunction::Reciprocal, &[vector]),
            _ => Some(vector),
        }
    }
}

pub fn fuse_arithmetic_after(draft: &mut Draft, node: NodeId) -> Option<ValueId> {
    let arithmetic = Arithmetic::of(draft, draft.output(node))?;
    let producer = Producer::of(draft, arithmetic.x)?;
    let mut linear = Linear::unbounded(draft, producer.node)?;
    if !arithmetic.axis.is_none_or(|axis| producer.is_channel_axis(draft, axis))
        || !arithmetic.can_join(draft, &linear)?
    {
        return None;
    }
    if arithmetic.activation != Bounds::NONE {
        linear.op = with_activation(&linear.op, arithmetic.activation)?;
    }
    draft.name_after(producer.node);
    let vector = arithmetic.vector(draft)?;
    if arithmetic.scales() {
        linear.scale(draft, vector)?
    } else {
        linear.shift(draft, vector)?
    }
    let inputs = linear.inputs(draft)?;
    producer.rebuild(draft, linear.op, &inputs)
}

pub fn fuse_batch_norm(draft: &mut Draft, node: NodeId) -> Option<ValueId> {
    let Op::BatchNorm(norm) = &draft[node].op else { return None };
    let (epsilon, &[x, scale, bias, mean, variance]) = (norm.epsilon, &draft[node].inputs[..])
    else {
        return None;
    };
    let producer = Producer::of(draft, x)?;
    let mut linear = Linear::unbounded(draft, producer.node)?;
    if ![bias, mean].iter().all(|&input| draft.is_foldable(input))
        || !producer.is_channel_axis(draft, draft.shape(x).len() - 1)
    {
        return None;
    }
    draft.name_after(producer.node);
    let (scale, bias) = (draft.widen(scale)?, draft.widen(bias)?);
    let (mean, variance) = (draft.widen(mean)?, draft.widen(variance)?);
    let epsilon = draft.filled(&[1], epsilon)?;
    let variance = draft.add(Add, &[variance, epsilon])?;
    let deviation = draft.add(UnaryFunction::Sqrt, &[variance])?;
    let factors = draft.add(Div, &[scale, deviation])?;
    let centring = draft.add(UnaryFunction::Neg, &[mean])?;
    linear.shift(draft, centring)?;
    linear.scale(draft, factors)?;
    linear.shift(draft, bias)?;
    let inputs = linear.inputs(draft)?;
    producer.rebuild(draft, linear.op, &inputs)
}

pub fn fuse_arithmetic_before(draft: &mut Draft, node: NodeId) -> Option<ValueId> {
    let pads = match &draft[node].op {
        Op::Conv2d(conv) => [conv.pads_before, conv.pads_after],
        Op::DepthwiseConv2d(conv) => [conv.pads_before, conv.pads_after],
        _ => return None,
    };
    let input = draft.input(node);
    let arithmetic = Arithmetic::of(draft, input).filter(|_| draft.readers(input) == 1)?;
    let mut linear = Linear::of(draft, node)?;
    if arithmetic.activation != Bounds::NONE || arithmetic.axis.is_some_and(|axis| axis != 3) {
        return None;
    }
    linear.input = arithmetic.x;
    if !arithmetic.can_join(draft, &linear)? {
        return None;
    }
    let vector = arithmetic.vector(draft)?;
    if arithmetic.scales() {
        // With groups, the weights' last axis does not run over the input channels.
        let depth = draft.shape(linear.weights)[3];
        if arithmetic.axis.is_some() && depth != draft.shape(input)[3] {
            return None;
        }
        linear.scale_weights(draft, vector, 3)?;
    } else if pads == [[0; 2]; 2] && !draft.is_quantized(linear.weights) {
        linear.bias = Some(response(draft, &linear, vector)?);
    } else {
        return None;
    }
    let inputs = linear.inputs(draft)?;
    draft.add(linear.op, &inputs)
}

/// The convolution's output for an image whose every pixel is `pixel`. With no padding, that is the
/// new bias: `conv(x + pixel) + bias = conv(x) + (conv(pixel) + bias)`.
fn response(draft: &mut Draft, linear: &Linear, pixel: ValueId) -> Option<ValueId> {
    if !draft.floats(pixel)?.iter().all(|term| term.abs() <= LARGEST_EARLY_SHIFT) {
        return None;
    }
    let op: Op = match linear.op.clone() {
        Op::Conv2d(conv) => conv.dilations([1; 2]).activation(Bounds::NONE).into(),
        Op::DepthwiseConv2d(conv) => conv.dilations([1; 2]).activation(Bounds::NONE).into(),
        _ => return None,
    };
    let (kernel, depth) = (draft.shape(linear.weights), draft.shape(linear.input)[3]);
    let window = [1, kernel[1], kernel[2], depth];
    let pixel = draft.reshape(pixel, &[1, 1, 1, draft.info(pixel).element_count()])?;
    let operands =
        [draft.broadcast(pixel, &window)?, linear.weights].into_iter().chain(linear.bias);
    let inputs = operands.map(|operand| draft.widen(operand)).collect::<Option<Values>>()?;
    let response = draft.add(op, &inputs)?;
    draft.reshape(response, &[linear.channels])
}
