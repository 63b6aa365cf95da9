//! Layers that work element by element. Operands have one rank, and axes of size 1 broadcast.

use super::Bounds;
use super::rule::{
    Inferred, Rule, Work, alike, broadcast, ensure, exactly, float, numeric, plain, real, rescaled,
    same_elements,
};
use crate::declare::{choice, layer};
use crate::{DataType, TensorInfo};

choice! {
    /// A function of one value. Those up to `Square` also take plain integers.
    UnaryFunction {
        /// `|x|`.
        Abs = 1 @ 1,
        /// `-x`.
        Neg = 2 @ 1,
        /// -1, 0 or 1.
        Sign = 3 @ 1,
        /// `x * x`.
        Square = 4 @ 1,
        /// Rounds up.
        Ceil = 5 @ 1,
        /// Rounds down.
        Floor = 6 @ 1,
        /// Rounds to the nearest integer, ties to even.
        Round = 7 @ 1,
        /// The square root.
        Sqrt = 8 @ 1,
        /// `1 / sqrt(x)`.
        Rsqrt = 9 @ 1,
        /// `1 / x`.
        Reciprocal = 10 @ 1,
        /// `e` to the power of `x`.
        Exp = 11 @ 1,
        /// The natural logarithm.
        Log = 12 @ 1,
        /// The sine.
        Sin = 13 @ 1,
        /// The cosine.
        Cos = 14 @ 1,
        /// The tangent.
        Tan = 15 @ 1,
        /// The inverse sine.
        Asin = 16 @ 1,
        /// The inverse cosine.
        Acos = 17 @ 1,
        /// The inverse tangent.
        Atan = 18 @ 1,
        /// The hyperbolic sine.
        Sinh = 19 @ 1,
        /// The hyperbolic cosine.
        Cosh = 20 @ 1,
        /// The hyperbolic tangent.
        Tanh = 21 @ 1,
        /// The inverse hyperbolic sine.
        Asinh = 22 @ 1,
        /// The inverse hyperbolic cosine.
        Acosh = 23 @ 1,
        /// The inverse hyperbolic tangent.
        Atanh = 24 @ 1,
        /// The error function.
        Erf = 25 @ 1,
        /// `1 / (1 + exp(-x))`.
        Sigmoid = 26 @ 1,
        /// `alpha * x + beta`, clamped to between 0 and 1.
        HardSigmoid = 27 @ 1,
        /// `x * clamp(x + 3, 0, 6) / 6`.
        HardSwish = 28 @ 1,
        /// `x`, or `alpha * x` below zero.
        LeakyRelu = 29 @ 1,
        /// `x`, or `alpha * (exp(x) - 1)` below zero.
        Elu = 30 @ 1,
        /// `log(1 + exp(x))`.
        Softplus = 31 @ 1,
        /// `x * (1 + erf(x / sqrt(2))) / 2`.
        Gelu = 32 @ 1,
        /// The approximation of `Gelu` by `tanh`.
        GeluTanh = 33 @ 1,
        /// The logical complement of a `Bool`, or the bitwise one of an integer.
        Not = 34 @ 1,
        /// Whether a float is NaN, as a `Bool`.
        IsNan = 35 @ 1,
    }
}

layer! {
    /// Applies a function to each element.
    Unary = 10 @ 1 {
        /// The function.
        1 @ 1 => function: UnaryFunction = UnaryFunction::Abs,
        /// The function's first parameter, if it has one.
        2 @ 1 => alpha: f32 = 0.0,
        /// The function's second parameter, if it has one.
        3 @ 1 => beta: f32 = 0.0,
    }
}

layer! {
    /// Limits each element to a range: the ReLU family.
    Clamp = 11 @ 1 {
        /// The least and greatest result.
        1 @ 1 => bounds: Bounds = Bounds::NONE,
    }
}

choice! {
    /// A function of two values. Plain integers wrap, and dividing them by zero is an error.
    BinaryFunction {
        /// `a + b`.
        Add = 1 @ 1,
        /// `a - b`.
        Sub = 2 @ 1,
        /// `a * b`.
        Mul = 3 @ 1,
        /// `a / b`. Integers round towards zero.
        Div = 4 @ 1,
        /// The lesser, or NaN if either is.
        Min = 5 @ 1,
        /// The greater, or NaN if either is.
        Max = 6 @ 1,
        /// `a` to the power of `b`.
        Pow = 7 @ 1,
        /// `(a - b) * (a - b)`.
        SquaredDifference = 8 @ 1,
        /// `floor(a / b)`.
        FloorDiv = 9 @ 1,
        /// The remainder with the sign of `b`.
        FloorMod = 10 @ 1,
        /// The remainder with the sign of `a`.
        Rem = 11 @ 1,
        /// `a`, or `a * b` where `a` is below zero.
        Prelu = 12 @ 1,
        /// The angle of the point `(b, a)`.
        Atan2 = 13 @ 1,
        /// Logical on `Bool`, bitwise on integers.
        And = 14 @ 1,
        /// Logical on `Bool`, bitwise on integers.
        Or = 15 @ 1,
        /// Logical on `Bool`, bitwise on integers.
        Xor = 16 @ 1,
        /// `a << b` on integers; zero once every bit is shifted out.
        ShiftLeft = 17 @ 1,
        /// `a >> b` on integers, which keeps the sign.
        ShiftRight = 18 @ 1,
    }
}

layer! {
    /// Applies a function to each pair of elements of two inputs.
    Binary = 12 @ 1 {
        /// The function.
        1 @ 1 => function: BinaryFunction = BinaryFunction::Add,
        /// The least and greatest result.
        2 @ 1 => activation: Bounds = Bounds::NONE,
    }
}

choice! {
    /// How two values are compared.
    Comparison {
        /// `a == b`.
        Equal = 1 @ 1,
        /// `a != b`.
        NotEqual = 2 @ 1,
        /// `a < b`.
        Less = 3 @ 1,
        /// `a <= b`.
        LessOrEqual = 4 @ 1,
        /// `a > b`.
        Greater = 5 @ 1,
        /// `a >= b`.
        GreaterOrEqual = 6 @ 1,
    }
}

layer! {
    /// Compares each pair of elements of two inputs, giving `Bool`.
    Compare = 13 @ 1 {
        /// The comparison.
        1 @ 1 => comparison: Comparison = Comparison::Equal,
    }
}

layer! {
    /// Takes its second input where its first, a `Bool`, is set, and its third elsewhere.
    Select = 14 @ 1 {}
}

impl From<UnaryFunction> for super::Op {
    fn from(function: UnaryFunction) -> Self {
        Unary::new().function(function).into()
    }
}

impl From<BinaryFunction> for super::Op {
    fn from(function: BinaryFunction) -> Self {
        Binary::new().function(function).into()
    }
}

fn bits(tensor: &TensorInfo) -> Result<(), String> {
    let is_bits = !tensor.data_type().is_float() && tensor.quantization().is_none();
    ensure!(is_bits, "it needs booleans or plain integers, not {tensor}");
    plain(tensor)
}

impl Rule for Unary {
    const WORK: Work<Self> = Work::Linear;
    const HAS_WEIGHTS: bool = false;

    fn infer(&self, inputs: &[&TensorInfo]) -> Inferred {
        use UnaryFunction::{Abs, IsNan, Neg, Not, Sign, Square};
        let [input] = exactly(inputs)?;
        match self.function {
            Abs | Neg | Sign | Square => numeric(input)?,
            Not => bits(input)?,
            IsNan => {
                return float(input).map(|()| vec![TensorInfo::new(DataType::Bool, input.shape())]);
            }
            _ => real(input)?,
        }
        Ok(vec![input.clone()])
    }

    fn allows(&self, inferred: &TensorInfo, declared: &TensorInfo) -> bool {
        rescaled(inferred, declared)
    }
}

impl Rule for Clamp {
    const WORK: Work<Self> = Work::Linear;
    const HAS_WEIGHTS: bool = false;

    fn infer(&self, inputs: &[&TensorInfo]) -> Inferred {
        let [input] = exactly(inputs)?;
        numeric(input)?;
        self.bounds.check()?;
        Ok(vec![input.clone()])
    }

    fn allows(&self, inferred: &TensorInfo, declared: &TensorInfo) -> bool {
        rescaled(inferred, declared)
    }
}

impl Rule for Binary {
    const WORK: Work<Self> = Work::Linear;
    const HAS_WEIGHTS: bool = false;

    fn infer(&self, inputs: &[&TensorInfo]) -> Inferred {
        use BinaryFunction::{And, Atan2, Or, ShiftLeft, ShiftRight, Xor};
        let [a, b] = exactly(inputs)?;
        alike(a, b)?;
        match self.function {
            And | Or | Xor => bits(a)?,
            ShiftLeft | ShiftRight => bits(a).and(numeric(a))?,
            Atan2 => real(a)?,
            _ => numeric(a)?,
        }
        self.activation.check()?;
        Ok(vec![a.with_shape(broadcast(a.shape(), b.shape())?)])
    }

    fn allows(&self, inferred: &TensorInfo, declared: &TensorInfo) -> bool {
        rescaled(inferred, declared)
    }
}

impl Rule for Compare {
    const WORK: Work<Self> = Work::Linear;
    const HAS_WEIGHTS: bool = false;

    fn infer(&self, inputs: &[&TensorInfo]) -> Inferred {
        let [a, b] = exactly(inputs)?;
        alike(a, b)?;
        plain(a)?;
        Ok(vec![TensorInfo::new(DataType::Bool, broadcast(a.shape(), b.shape())?)])
    }
}

impl Rule for Select {
    const WORK: Work<Self> = Work::Linear;
    const HAS_WEIGHTS: bool = false;

    fn infer(&self, inputs: &[&TensorInfo]) -> Inferred {
        let [condition, a, b] = exactly(inputs)?;
        ensure!(condition.data_type() == DataType::Bool, "the condition {condition} must be bool");
        same_elements(a, b)?;
        Ok(vec![a.with_shape(broadcast(condition.shape(), &broadcast(a.shape(), b.shape())?)?)])
    }
}
