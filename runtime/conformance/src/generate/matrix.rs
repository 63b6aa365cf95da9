//! Matrix products.

use tenon::graph::layers::{FullyConnected, InputPrecision, IntegerMatMul, MatMul};
use tenon::graph::{Quantization, Result, TensorId};
use tenon::{DataType, TensorInfo};

use super::builder::{CaseBuilder, Outputs, unusable};
use super::families::Family;
use super::fill::{Values, specials};
use crate::tolerance::Class;

pub(super) fn families() -> Vec<Family> {
    vec![
        Family::new("FullyConnected", fully_connected, 100, |_, _| Class::Sum)
            .named(WeightForm::NAMES),
        Family::new("MatMul", mat_mul, 100, |_, _| Class::Sum),
        Family::new("IntegerMatMul", integer_mat_mul, 320, |_, _| Class::Sum),
    ]
}

/// How a layer's weights are stored.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum WeightForm {
    LikeInput,
    Quantized,
    /// Quantized, and the input may be rounded.
    DynamicRange,
    ShortFloats,
    Transposed,
}

impl WeightForm {
    const NAMES: &[&str] = &[
        "weights like the input",
        "quantized weights",
        "dynamic range",
        "16-bit weights",
        "transposed weights",
    ];
    const ALL: &[Self] = &[
        Self::LikeInput,
        Self::Quantized,
        Self::DynamicRange,
        Self::ShortFloats,
        Self::Transposed,
    ];

    /// A chain keeps to the forms that every plugin knows.
    fn draw(s: &mut CaseBuilder) -> Self {
        s.variant(if s.is_chain { &Self::ALL[..2] } else { Self::ALL })
    }

    pub fn precision(self) -> InputPrecision {
        if self == Self::DynamicRange { InputPrecision::Int8 } else { InputPrecision::Full }
    }
}

pub(super) fn fully_connected(s: &mut CaseBuilder) -> Outputs {
    let (form, fill) = (WeightForm::draw(s), s.summands(specials::NAN));
    let input = s.any_first_input(1, fill)?;
    let shape = s.shape(input);
    let (units, depth) = (s.sampler.width("units"), shape[shape.len() - 1]);
    s.afford(&[shape.iter().product(), units])?;
    let operands = match form {
        WeightForm::LikeInput => s.weights(input, &[units, depth], 0, depth)?,
        WeightForm::Quantized | WeightForm::DynamicRange => {
            hybrid_weights(s, input, [units, depth])?
        }
        WeightForm::ShortFloats => short_weights(s, input, &[units, depth])?,
        WeightForm::Transposed if s.elements.quantized => {
            return Err(unusable("only floats are transposed"));
        }
        WeightForm::Transposed => s.weights(input, &[depth, units], 1, depth)?,
    };
    let op = FullyConnected::new().activation(s.activation()).input_precision(form.precision());
    s.add_rescaled(op.transposed_weights(form == WeightForm::Transposed), &operands)
}

/// Weights of 16-bit floats for an input of `Float32`.
pub(super) fn short_weights(
    s: &mut CaseBuilder,
    input: TensorId,
    shape: &[usize],
) -> Result<Vec<TensorId>> {
    if s.elements.data_type != DataType::Float32 {
        return Err(unusable("only float32 meets shorter floats"));
    }
    let data_type = s.sampler.pick("weights_type", &[DataType::Float16, DataType::BFloat16]);
    let reach = 1.5 / (shape[1..].iter().product::<usize>().max(1) as f64).sqrt();
    let weights =
        s.parameter("weights", TensorInfo::new(data_type, shape), Values::Within(-reach, reach))?;
    with_float_bias(s, input, weights)
}

/// The operands of a float layer, perhaps with a bias.
pub(super) fn with_float_bias(
    s: &mut CaseBuilder,
    input: TensorId,
    weights: TensorId,
) -> Result<Vec<TensorId>> {
    let mut operands = vec![input, weights];
    if s.sampler.flag("bias") {
        let info = s.like(input, &s.shape(weights)[..1]);
        operands.push(s.parameter("bias", info, Values::Within(-1.0, 1.0))?);
    }
    Ok(operands)
}

/// Quantized weights for an input of floats.
fn hybrid_weights(
    s: &mut CaseBuilder,
    input: TensorId,
    shape: [usize; 2],
) -> Result<Vec<TensorId>> {
    use DataType::{Int2, Int4, Int8, Uint2, Uint4, Uint8};
    if !s.elements.data_type.is_float() {
        return Err(unusable("only floats meet weights of another type"));
    }
    let types = [(Int8, 0), (Uint8, 131), (Int4, 0), (Uint4, 8), (Int8, -5), (Int2, 0), (Uint2, 2)];
    let (data_type, zero_point) = s.sampler.pick("weights_type", &types);
    let scale = 3.0 / (shape[1].max(1) as f32).sqrt() / (1 << data_type.bits()) as f32;
    let info = TensorInfo::new(data_type, shape)
        .with_quantization(Quantization::per_tensor(scale, zero_point));
    let info = match s.sampler.pick("block", &[0, 1, 1, 16, 32, 5]) {
        0 => info,
        1 => s.in_groups(info, 0, None),
        size => s.in_groups(info, 1, Some(size)),
    };
    let info = s.in_any_form(info);
    let weights = s.parameter("weights", info, Values::Any)?;
    with_float_bias(s, input, weights)
}

pub(super) fn mat_mul(s: &mut CaseBuilder) -> Outputs {
    let fill = s.summands(specials::NAN);
    let a = s.any_first_input(2, fill)?;
    let (transpose_a, transpose_b) =
        (s.sampler.one_in(3, "transpose_a"), s.sampler.flag("transpose_b"));
    let shape = s.shape(a);
    let depth = shape[shape.len() - 1 - usize::from(transpose_a)];
    let (mut other, columns) = (batch_axes(s, &shape), s.sampler.width("columns"));
    s.afford(&[shape.iter().product(), columns, 3])?;
    other.extend(if transpose_b { [columns, depth] } else { [depth, columns] });
    let reach = 1.5 / (depth.max(1) as f64).sqrt();
    let mut info = s.tensor("b", &other);
    if let Some((scale, zero_point)) = info.uniform_quantization() {
        info = info
            .with_quantization(Quantization::per_tensor(scale * reach as f32 / 4.0, zero_point));
    }
    let is_float = s.elements.data_type.is_float();
    let b =
        s.either("b", info, if is_float { Values::Within(-reach, reach) } else { Values::Any })?;
    s.add_rescaled(MatMul::new().transpose_a(transpose_a).transpose_b(transpose_b), &[a, b])
}

/// Leading axes that broadcast with those of a stack of matrices, either way.
fn batch_axes(s: &mut CaseBuilder, shape: &[usize]) -> Vec<usize> {
    let mut axes = s.sampler.narrowed("shared", &shape[..shape.len() - 2]);
    if let Some(axis) = shape[..axes.len()].iter().position(|&size| size == 1) {
        axes[axis] = s.sampler.seldom(3, "repeats", &[1, 2, 3]);
    }
    axes
}

fn integer_mat_mul(s: &mut CaseBuilder) -> Outputs {
    let values = if s.sampler.one_in(6, "ends") { Values::Ends } else { Values::Any };
    let a = s.any_first_input(2, values.clone())?;
    let shape = s.shape(a);
    let (mut other, columns, rank) =
        (batch_axes(s, &shape), s.sampler.width("columns"), shape.len());
    s.afford(&[shape.iter().product(), columns, 3])?;
    other.extend([shape[rank - 1], columns]);
    let b_type = s.sampler.pick("b_type", &[DataType::Int8, DataType::Uint8]);
    let b = s.parameter("b", TensorInfo::new(b_type, &other), values)?;
    let (mut a_zero, mut b_zero) = (vec![1; rank], vec![1; rank]);
    if s.sampler.one_in(4, "zero_per_row") {
        a_zero[..rank - 1].copy_from_slice(&shape[..rank - 1]);
    }
    if s.sampler.flag("zero_per_column") {
        b_zero[rank - 1] = columns;
    }
    let a_zero = s.either("a_zero", s.like(a, &a_zero), Values::Any)?;
    let b_zero = s.parameter("b_zero", s.like(b, &b_zero), Values::Any)?;
    s.add(IntegerMatMul::new(), &[a, b, a_zero, b_zero])
}
