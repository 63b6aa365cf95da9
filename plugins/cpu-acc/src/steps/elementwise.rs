//! Layers that work element by element, alone or as another step's post-ops.

use tenon_plugin::Result;
use tenon_plugin::graph::layers::{Bounds, Unary, UnaryFunction};

use super::broadcast::{Broadcast, PIECE};
use super::no_kernel;
use super::rows::{Chunk, Extent, Rows};
use crate::codec::{Codec, Sink};
use crate::kernels::{Function, Kernels};
use crate::memory::{elements, elements_mut};

pub enum Elementwise {
    Floats(Function),
    /// The result for each byte.
    Table(Box<[u8; 256]>),
    /// A table that amounts to an XOR, as between `int8` and `uint8` of one scale.
    Flip(u8),
    Quantize(Sink),
    Dequantize(Codec),
    /// From floats to booleans.
    IsNan,
    Binary(Box<Broadcast>),
}

impl Elementwise {
    /// Applies `function` to the real values. Without a function, it only converts and clamps.
    pub fn unary(
        kernels: &dyn Kernels,
        function: Option<Function>,
        input: Codec,
        sink: Sink,
    ) -> Self {
        match (input, sink.codec) {
            (Codec::Float, Codec::Float) => {
                Self::Floats(function.unwrap_or(Function::Clamp(sink.bounds)))
            }
            (Codec::Float, _) => Self::Quantize(sink),
            (_, Codec::Float) => Self::Dequantize(input),
            (Codec::Bytes(bytes), _) => {
                let (mut table, mut values) = (std::array::from_fn(|byte| byte as u8), [0.0; 256]);
                kernels.dequantize(bytes, &table, &mut values);
                function.inspect(|&function| kernels.unary(function, None, &mut values));
                sink.encode(kernels, &values, &mut table);
                let is_flip = (0..=255).all(|byte| table[usize::from(byte)] == byte ^ table[0]);
                if is_flip { Self::Flip(table[0]) } else { Self::Table(Box::new(table)) }
            }
        }
    }

    /// Whether the result can replace an operand.
    pub fn works_in_place(&self) -> bool {
        !matches!(self, Self::Quantize(_) | Self::Dequantize(_) | Self::IsNan)
    }

    /// Writes the elements from `first` on. The operands are whole tensors, or `None` for what is
    /// in `output`.
    pub fn apply(
        &self,
        kernels: &dyn Kernels,
        operands: [Option<&[u8]>; 2],
        first: usize,
        output: &mut [u8],
    ) {
        let floats = || operands[0].map(|input| &elements::<f32>(input)[first..]);
        let bytes = || operands[0].map(|input| &input[first..]);
        match self {
            Self::Binary(binary) => binary.apply(kernels, operands, first, output),
            Self::Floats(function) => kernels.unary(*function, floats(), elements_mut(output)),
            Self::Table(table) => kernels.look_up(table, bytes(), output),
            Self::Flip(flip) => match bytes() {
                Some(input) => kernels.flip_bytes(*flip, input, output),
                None => output.iter_mut().for_each(|y| *y ^= flip),
            },
            Self::IsNan => {
                let pairs = output.iter_mut().zip(floats().unwrap_or_default());
                pairs.for_each(|(y, x)| *y = x.is_nan().into());
            }
            Self::Quantize(sink) => sink.encode(kernels, floats().unwrap_or_default(), output),
            Self::Dequantize(codec) => {
                codec.decode(kernels, &bytes().unwrap_or_default()[..output.len() / 4], output);
            }
        }
    }
}

/// An elementwise layer as a step of its own.
pub struct ElementwiseRows {
    pub layer: Elementwise,
    pub count: usize,
    pub element_size: usize,
}

impl Rows for ElementwiseRows {
    fn extent(&self) -> Extent {
        let cost = match &self.layer {
            Elementwise::Table(_) | Elementwise::Floats(Function::Scalar(_)) => 8,
            Elementwise::Flip(_) => 1,
            _ => 4,
        };
        let (rows, row_size) = (self.count, self.element_size);
        Extent { rows, row_size, operations: rows * cost, least_rows: PIECE, scratch_size: 0 }
    }

    fn write(&self, Chunk { kernels, inputs, first, .. }: Chunk, output: &mut [u8]) {
        let second = matches!(self.layer, Elementwise::Binary(_)).then(|| inputs(1));
        self.layer.apply(kernels, [Some(inputs(0)), second], first, output);
    }
}

/// The kernel's name for a layer's function.
pub fn function_of(layer: &Unary) -> Result<Function> {
    Ok(match layer.function {
        UnaryFunction::Abs => Function::Abs,
        UnaryFunction::Neg => Function::Neg,
        UnaryFunction::Square => Function::Square,
        UnaryFunction::Sqrt => Function::Sqrt,
        UnaryFunction::Rsqrt => Function::Rsqrt,
        UnaryFunction::Reciprocal => Function::Reciprocal,
        UnaryFunction::Exp => Function::Exp,
        UnaryFunction::Tanh => Function::Tanh,
        UnaryFunction::Erf => Function::Erf,
        UnaryFunction::Sigmoid => Function::Sigmoid,
        UnaryFunction::HardSigmoid => {
            Function::HardSigmoid { slope: layer.alpha, offset: layer.beta }
        }
        UnaryFunction::HardSwish => Function::HardSwish,
        UnaryFunction::LeakyRelu => Function::LeakyRelu(layer.alpha),
        UnaryFunction::Elu => Function::Elu(layer.alpha),
        UnaryFunction::Gelu => Function::Gelu,
        UnaryFunction::GeluTanh => Function::GeluTanh,
        UnaryFunction::Ceil => Function::Ceil,
        UnaryFunction::Floor => Function::Floor,
        UnaryFunction::Round => Function::Round,
        UnaryFunction::Log => Function::Log,
        UnaryFunction::Sin => Function::Sin,
        UnaryFunction::Cos => Function::Cos,
        UnaryFunction::Sign => Function::Scalar(|x| if x == 0.0 { 0.0 } else { x.signum() }),
        UnaryFunction::Tan => Function::Scalar(f32::tan),
        UnaryFunction::Asin => Function::Scalar(f32::asin),
        UnaryFunction::Acos => Function::Scalar(f32::acos),
        UnaryFunction::Atan => Function::Scalar(f32::atan),
        UnaryFunction::Sinh => Function::Scalar(f32::sinh),
        UnaryFunction::Cosh => Function::Scalar(f32::cosh),
        UnaryFunction::Softplus => Function::Softplus,
        other => return Err(no_kernel(other)),
    })
}

/// A sink that clamps only to its type's range.
pub fn unclamped(codec: Codec) -> Sink {
    Sink::new(codec, Bounds::NONE)
}
