//! Keeps a sum of squares in `Float32` until its root is taken.
//!
//! The square of 256 overflows `Float16`, though the root would fit. This is for norms that cannot
//! become `LayerNorm`: over other axes, with epsilon elsewhere, or with `mean(x²) - mean(x)²`.

use tenon_graph::layers::{BinaryFunction, ReduceFunction, UnaryFunction};
use tenon_graph::{DataType, Op};

use super::norm::{inverse_root, root, square};
use crate::simplify::draft::{Draft, NodeId, ValueId, Values};
use BinaryFunction::{Add, Div, Max, Mul, SquaredDifference, Sub};

/// How many values between the squares and the root are looked at.
const MAX_VALUES: u32 = 32;

pub fn widen_squares(draft: &mut Draft, node: NodeId) -> Option<ValueId> {
    let output = draft.output(node);
    let function = match root(draft, output) {
        Some(_) => UnaryFunction::Sqrt,
        None => inverse_root(draft, output).map(|_| UnaryFunction::Rsqrt)?,
    };
    // For `1 / sqrt(x)`, the rule matches at the `sqrt` instead.
    if !draft.fits_f32(output) || root(draft, draft.uncast(draft.input(node))).is_some() {
        return None;
    }
    let mut path = Path::default();
    let sum = path.widen(draft, draft.input(node))?;
    if !(path.has_sum && path.has_square && path.has_float16) {
        return None;
    }
    let result = draft.add(function, &[sum])?;
    draft.cast(result, draft.data_type(output))
}

/// What has been found while walking back from a square root.
#[derive(Default)]
struct Path {
    values: u32,
    has_sum: bool,
    has_square: bool,
    has_float16: bool,
}

impl Path {
    /// `value` in `Float32`, if it is made of squares and constants alone.
    fn widen(&mut self, draft: &mut Draft, value: ValueId) -> Option<ValueId> {
        self.values = Some(self.values + 1).filter(|&count| count <= MAX_VALUES)?;
        if draft.is_foldable(value) {
            return draft.widen(value);
        }
        self.has_float16 |= draft.data_type(value) == DataType::Float16;
        if let Some(source) = draft.cast_source(value) {
            return self.widen(draft, source);
        }
        let node = draft.producer(value)?;
        let (op, inputs) = (draft[node].op.clone(), draft[node].inputs.clone());
        let is_square =
            square(draft, value).is_some() || draft.binary(value, SquaredDifference).is_some();
        self.has_square |= is_square;
        self.has_sum |= is_sum(&op);
        let is_step = match &op {
            Op::Binary(binary) => matches!(binary.function, Add | Sub | Mul | Div | Max),
            Op::Unary(unary) => unary.function == UnaryFunction::Abs,
            Op::Clamp(_) | Op::Reshape(_) | Op::Transpose(_) | Op::Broadcast(_) => true,
            op => is_sum(op),
        };
        let widen = |input| match (is_square, is_step) {
            (true, _) => widen_base(draft, input),
            (false, true) => self.widen(draft, input),
            (false, false) => None,
        };
        let inputs = inputs.into_iter().map(widen).collect::<Option<Values>>()?;
        draft.add(op, &inputs)
    }
}

/// Widens the operand of a square. If the operand is a mean, the mean is recomputed in `Float32`,
/// since `mean(x²) - mean(x)²` magnifies its rounding error.
fn widen_base(draft: &mut Draft, base: ValueId) -> Option<ValueId> {
    let Some(node) = draft.producer(draft.uncast(base)).filter(|&node| is_sum(&draft[node].op))
    else {
        return draft.widen(base);
    };
    let terms = draft.widen(draft.input(node))?;
    draft.add(draft[node].op.clone(), &[terms])
}

fn is_sum(op: &Op) -> bool {
    use ReduceFunction::{Mean, Sum};
    matches!(op, Op::Reduce(reduce) if matches!(reduce.function, Sum | Mean))
}
