//! Recurrent layers. Their state is explicit: it comes in as inputs and leaves as outputs.
//!
//! With `lengths`, a float layer takes an `Int32` input `[B]` after its states. A sample whose
//! length is `n` takes part only in the steps before `n`, whichever way the steps run. In any other
//! step its state stays as it is, and its result is zero.

use super::rule::{Checked, Inferred, Rule, Work, dimensions, ensure, float, real};
use crate::declare::{choice, layer};
use crate::{DataType, Granularity, GraphBuilder, Result, TensorId, TensorInfo};

choice! {
    /// What an LSTM applies to its cell gate and to its cell on the way out, and a GRU to its
    /// candidate.
    CellActivation {
        /// The hyperbolic tangent.
        Tanh = 1 @ 1,
        /// `1 / (1 + exp(-x))`.
        Sigmoid = 2 @ 1,
        /// `max(x, 0)`.
        Relu = 3 @ 1,
        /// `min(max(x, 0), 6)`.
        Relu6 = 4 @ 1,
        /// `x`.
        Identity = 5 @ 1,
    }
}

layer! {
    /// Long short-term memory with `C` cells, over `T` steps. The inputs are, in order:
    ///
    /// - the sequence `[T, B, I]`, the hidden state `[B, P]` and the cell state `[B, C]`;
    /// - with `lengths`, the lengths `[B]`;
    /// - input weights `[G * C, I]`, recurrent weights `[G * C, P]` and a bias `[G * C]`, whose `G`
    ///   gates are input (unless `coupled_gates` is set), forget, cell and output;
    /// - with `peephole`, weights `[(G - 1) * C]` for every gate but the cell gate;
    /// - with `layer_norm`, scales `[G * C]`;
    /// - with `projection`, weights `[P, C]` and a bias `[P]`. Without it, `P` is `C`.
    ///
    /// The outputs are each step's hidden state `[T, B, P]`, then the last hidden and cell states,
    /// quantized like the states that came in. A gate sums its two products and its peephole, is
    /// normalised, and then gets its bias. The output gate's peephole sees the new cell.
    ///
    /// In the integer form the sequence, the hidden state and the matrices have 8 bits, and the
    /// cell state, peepholes and normalisation scales have 16. Weights have one scale, or one for
    /// each row. The biases are `Int32`. That of the gates is in units of the sequence's scale
    /// times the input weights', or with `layer_norm` of the normalisation's scale over 1024. That
    /// of the projection is in units of `hidden_scale` times the projection weights' scale.
    Lstm = 39 @ 1 {
        /// Whether the input gate is one minus the forget gate (CIFG).
        1 @ 1 => coupled_gates: bool = false,
        /// Whether the gates also see the cell.
        2 @ 1 => peephole: bool = false,
        /// Whether each gate is brought to mean 0 and variance 1, with an epsilon of 1e-8.
        3 @ 1 => layer_norm: bool = false,
        /// Whether the gated cell passes through a matrix to become the hidden state.
        4 @ 1 => projection: bool = false,
        /// The greatest magnitude of the cell state.
        5 @ 1 => cell_clip: f32 = f32::INFINITY,
        /// The greatest magnitude of the projection.
        6 @ 1 => projection_clip: f32 = f32::INFINITY,
        /// Whether the steps run from last to first. Each result stays at its input's place.
        7 @ 1 => reverse: bool = false,
        /// The activation of the cell gate and of the cell. The other gates use the sigmoid.
        8 @ 1 => activation: CellActivation = CellActivation::Tanh,
        /// In the integer form, the scales of the 16-bit sums of the input, forget, cell and output
        /// gates, before any normalisation.
        9 @ 1 => gate_scales: [f32; 4] = [1.0 / 4096.0; 4],
        /// In the integer form, the scale of the `Int8` values that the projection reads.
        10 @ 1 => hidden_scale: f32 = 1.0 / 128.0,
        /// Their zero point.
        11 @ 1 => hidden_zero_point: i32 = 0,
        /// Whether each sample has a length of its own.
        12 @ 2 => lengths: bool = false,
        /// In the float form, the greatest magnitude of each gate before its activation.
        13 @ 2 => gate_clip: f32 = f32::INFINITY,
    }
}

/// The inputs of an [`Lstm`] by their roles, as tensors, descriptions or data.
#[derive(Debug, Clone, Copy)]
#[non_exhaustive]
pub struct LstmInputs<T> {
    /// `[T, B, I]`.
    pub sequence: T,
    /// `[B, P]`.
    pub hidden: T,
    /// `[B, C]`.
    pub cell: T,
    /// `[B]`.
    pub lengths: Option<T>,
    /// `[G * C, I]`.
    pub input_weights: T,
    /// `[G * C, P]`.
    pub recurrent_weights: T,
    /// `[G * C]`.
    pub bias: T,
    /// `[(G - 1) * C]`.
    pub peephole: Option<T>,
    /// `[G * C]`.
    pub norm_scales: Option<T>,
    /// Weights `[P, C]` and a bias `[P]`.
    pub projection: Option<[T; 2]>,
}

impl Lstm {
    /// The number of gates that have weights.
    pub fn gate_count(&self) -> usize {
        if self.coupled_gates { 3 } else { 4 }
    }

    /// Sorts a layer's inputs by role. Gives `None` if their number does not fit the flags.
    pub fn roles<T: Copy>(&self, inputs: &[T]) -> Option<LstmInputs<T>> {
        let mut rest = inputs.iter().copied();
        let roles = LstmInputs {
            sequence: rest.next()?,
            hidden: rest.next()?,
            cell: rest.next()?,
            lengths: if self.lengths { Some(rest.next()?) } else { None },
            input_weights: rest.next()?,
            recurrent_weights: rest.next()?,
            bias: rest.next()?,
            peephole: if self.peephole { Some(rest.next()?) } else { None },
            norm_scales: if self.layer_norm { Some(rest.next()?) } else { None },
            projection: if self.projection { Some([rest.next()?, rest.next()?]) } else { None },
        };
        rest.next().is_none().then_some(roles)
    }

    fn check_attributes(&self) -> Checked<()> {
        let clips = [self.cell_clip, self.projection_clip, self.gate_clip];
        ensure!(clips.iter().all(|&clip| clip > 0.0), "its clips must be positive");
        let is_scale = |scale: &f32| scale.is_finite() && *scale > 0.0;
        ensure!(
            self.gate_scales.iter().all(is_scale) && is_scale(&self.hidden_scale),
            "its scales must be positive"
        );
        let zero_point = self.hidden_zero_point;
        ensure!(i8::try_from(zero_point).is_ok(), "the zero point {zero_point} is out of range");
        Ok(())
    }
}

impl Rule for Lstm {
    const WORK: Work<Self> = Work::Combines(|_, inputs, _| {
        let parameters = inputs[3..].iter().map(|input| input.element_count());
        [inputs[0].shape()[..2].iter().product(), parameters.sum()]
    });
    const HAS_WEIGHTS: bool = false;

    fn infer(&self, inputs: &[&TensorInfo]) -> Inferred {
        let count = inputs.len();
        let roles =
            self.roles(inputs).ok_or_else(|| format!("{count} inputs do not fit its flags"))?;
        self.check_attributes()?;
        if self.gate_clip.is_finite() {
            float(roles.sequence)?;
        }
        [roles.sequence, roles.hidden, roles.cell].into_iter().try_for_each(real)?;
        let [steps, batch, depth] = dimensions("sequence", roles.sequence)?;
        let [_, cells] = dimensions("cell state", roles.cell)?;
        let [_, width] = dimensions("hidden state", roles.hidden)?;
        let width = if self.projection { width } else { cells };
        let rows = self.gate_count() * cells;

        let check = |role: &str, tensor: &TensorInfo, shape: &[usize], bits: usize| {
            ensure!(tensor.shape() == shape, "its {role} must be {shape:?}, not {tensor}");
            let fits = goes_with(roles.sequence, tensor, bits);
            ensure!(fits, "its {role} cannot be {tensor} with the sequence {}", roles.sequence);
            Ok(())
        };
        check("sequence", roles.sequence, &[steps, batch, depth], 8)?;
        check("hidden state", roles.hidden, &[batch, width], 8)?;
        check("cell state", roles.cell, &[batch, cells], 16)?;
        check("input weights", roles.input_weights, &[rows, depth], 8)?;
        check("recurrent weights", roles.recurrent_weights, &[rows, width], 8)?;
        check("bias", roles.bias, &[rows], 32)?;
        if let Some(peephole) = roles.peephole {
            check("peephole weights", peephole, &[rows - cells], 16)?;
        }
        if let Some(scales) = roles.norm_scales {
            check("normalisation scales", scales, &[rows], 16)?;
        }
        if let Some([weights, bias]) = roles.projection {
            check("projection weights", weights, &[width, cells], 8)?;
            check("projection bias", bias, &[width], 32)?;
        }
        check_lengths(roles.sequence, roles.lengths)?;
        let results = roles.hidden.with_shape([steps, batch, width]);
        Ok(vec![results, roles.hidden.clone(), roles.cell.clone()])
    }

    fn decompose(
        &self,
        builder: &mut GraphBuilder,
        inputs: &[TensorId],
    ) -> Result<Option<Vec<TensorId>>> {
        super::unroll::lstm(self, builder, inputs)
    }
}

layer! {
    /// A gated recurrent unit with `C` cells, over `T` steps of floats. The inputs are, in order:
    ///
    /// - the sequence `[T, B, I]` and the hidden state `[B, C]`;
    /// - with `lengths`, the lengths `[B]`;
    /// - input weights `[G * C, I]`, recurrent weights `[G * C, C]`, and a bias `[G * C]` for each
    ///   of them. The `G` parts are the update gate, the reset gate and the candidate.
    ///
    /// The outputs are each step's hidden state `[T, B, C]`, and the last hidden state.
    ///
    /// Each part sums its product with the input, its product with the hidden state and both
    /// biases. The gates apply the sigmoid. The candidate's product reads the hidden state times
    /// the reset gate. The new state is `candidate + update * (hidden - candidate)`.
    Gru = 46 @ 2 {
        /// Whether the reset gate multiplies the candidate's recurrent product and its bias, rather
        /// than the hidden state. ONNX calls this `linear_before_reset`.
        1 @ 2 => reset_after: bool = false,
        /// Whether the steps run from last to first. Each result stays at its input's place.
        2 @ 2 => reverse: bool = false,
        /// The greatest magnitude of each sum, before its activation.
        3 @ 2 => clip: f32 = f32::INFINITY,
        /// The activation of the candidate.
        4 @ 2 => activation: CellActivation = CellActivation::Tanh,
        /// Whether each sample has a length of its own.
        5 @ 2 => lengths: bool = false,
        /// Whether there are no gates, as in a plain RNN. `G` is then 1, and the candidate is the
        /// new state.
        6 @ 2 => ungated: bool = false,
    }
}

/// The inputs of a [`Gru`] by their roles, as tensors, descriptions or data.
#[derive(Debug, Clone, Copy)]
#[non_exhaustive]
pub struct GruInputs<T> {
    /// `[T, B, I]`.
    pub sequence: T,
    /// `[B, C]`.
    pub hidden: T,
    /// `[B]`.
    pub lengths: Option<T>,
    /// `[G * C, I]`.
    pub input_weights: T,
    /// `[G * C, C]`.
    pub recurrent_weights: T,
    /// `[G * C]`.
    pub input_bias: T,
    /// `[G * C]`.
    pub recurrent_bias: T,
}

impl Gru {
    /// The number of gates and candidates.
    pub fn part_count(&self) -> usize {
        if self.ungated { 1 } else { 3 }
    }

    /// Sorts a layer's inputs by role. Gives `None` if their number does not fit the flags.
    pub fn roles<T: Copy>(&self, inputs: &[T]) -> Option<GruInputs<T>> {
        let mut rest = inputs.iter().copied();
        let roles = GruInputs {
            sequence: rest.next()?,
            hidden: rest.next()?,
            lengths: if self.lengths { Some(rest.next()?) } else { None },
            input_weights: rest.next()?,
            recurrent_weights: rest.next()?,
            input_bias: rest.next()?,
            recurrent_bias: rest.next()?,
        };
        rest.next().is_none().then_some(roles)
    }
}

impl Rule for Gru {
    const WORK: Work<Self> = Work::Combines(|_, inputs, _| {
        let parameters = inputs.iter().rev().take(4).map(|input| input.element_count());
        [inputs[0].shape()[..2].iter().product(), parameters.sum()]
    });
    const HAS_WEIGHTS: bool = false;

    fn infer(&self, inputs: &[&TensorInfo]) -> Inferred {
        let count = inputs.len();
        let roles =
            self.roles(inputs).ok_or_else(|| format!("{count} inputs do not fit its flags"))?;
        ensure!(self.clip > 0.0, "its clip must be positive");
        float(roles.sequence)?;
        let [steps, batch, depth] = dimensions("sequence", roles.sequence)?;
        let [_, cells] = dimensions("hidden state", roles.hidden)?;
        let rows = self.part_count() * cells;
        for (role, tensor, shape) in [
            ("hidden state", roles.hidden, &[batch, cells][..]),
            ("input weights", roles.input_weights, &[rows, depth]),
            ("recurrent weights", roles.recurrent_weights, &[rows, cells]),
            ("input bias", roles.input_bias, &[rows]),
            ("recurrent bias", roles.recurrent_bias, &[rows]),
        ] {
            let expected = roles.sequence.with_shape(shape);
            ensure!(*tensor == expected, "its {role} must be {expected}, not {tensor}");
        }
        check_lengths(roles.sequence, roles.lengths)?;
        Ok(vec![roles.hidden.with_shape([steps, batch, cells]), roles.hidden.clone()])
    }

    fn decompose(
        &self,
        builder: &mut GraphBuilder,
        inputs: &[TensorId],
    ) -> Result<Option<Vec<TensorId>>> {
        super::unroll::gru(self, builder, inputs)
    }
}

fn check_lengths(sequence: &TensorInfo, lengths: Option<&TensorInfo>) -> Checked<()> {
    let Some(lengths) = lengths else { return Ok(()) };
    let expected = TensorInfo::new(DataType::Int32, [sequence.shape()[1]]);
    ensure!(*lengths == expected, "its lengths must be {expected}, not {lengths}");
    float(sequence)
}

/// Whether `tensor` has the sequence's float type or, in the integer form, this many bits.
fn goes_with(sequence: &TensorInfo, tensor: &TensorInfo, bits: usize) -> bool {
    if sequence.data_type().is_float() {
        return tensor.data_type() == sequence.data_type();
    }
    if bits == 32 {
        return tensor.data_type() == DataType::Int32;
    }
    let granularity = tensor.quantization().map(|quantization| quantization.granularity());
    tensor.data_type().bits() == bits
        && matches!(granularity, Some(Granularity::Tensor | Granularity::Axis(0)))
}
