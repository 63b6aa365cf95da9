//! Recognises GELU and hard-swish. Both are `x * gate`, where the *gate* is `erf`, `tanh` or a
//! clamp of a polynomial in `x`, scaled and shifted.
//!
//! Products and polynomials are compared by coefficients, so grouping and order do not matter.

use std::f32::consts::{FRAC_1_SQRT_2, FRAC_2_SQRT_PI};

use smallvec::SmallVec;
use tenon_graph::layers::{BinaryFunction, Bounds, UnaryFunction};
use tenon_graph::{DataType, Op};

use super::is_about;
use crate::simplify::draft::{Draft, NodeId, ValueId};
use BinaryFunction::{Add, Div, Mul, Pow};

const DEPTH: u32 = 6;
/// `sqrt(2 / pi)`.
const TANH_SLOPE: f32 = FRAC_2_SQRT_PI * FRAC_1_SQRT_2;

/// Coefficients, from the constant term up.
type Cubic = [f32; 4];

pub fn recognize_function(draft: &mut Draft, node: NodeId) -> Option<ValueId> {
    let output = draft.output(node);
    if !draft.fits_f32(output) || !matches!(draft.bounded_binary(output)?, (Mul | Div, ..)) {
        return None;
    }
    let mut product = Product { coefficient: 1.0, factors: SmallVec::new() };
    product.split(draft, output, DEPTH)?;
    let &[a, b] = &product.factors[..] else { return None };
    let (x, function) = [(a, b), (b, a)].into_iter().find_map(|(x, gate)| {
        let function = gelu(draft, x, gate, product.coefficient);
        Some((x, function.or_else(|| hard_swish(draft, x, gate, product.coefficient))?))
    })?;
    draft.add(function, &[x])
}

struct Product {
    coefficient: f32,
    factors: SmallVec<[ValueId; 4]>,
}

impl Product {
    /// Adds the operands of `value` as factors, if `value` is a product.
    fn split(&mut self, draft: &Draft, value: ValueId, depth: u32) -> Option<()> {
        let depth = depth.checked_sub(1)?;
        if let Some((x, by)) = draft.scaled(value) {
            self.coefficient *= by;
            self.take(draft, x, depth);
        } else {
            draft.binary(value, Mul)?.into_iter().for_each(|x| self.take(draft, x, depth));
        }
        Some(())
    }

    /// Adds a factor, split further if it has one reader. `x` has at least two, so stays whole.
    fn take(&mut self, draft: &Draft, value: ValueId, depth: u32) {
        if draft.readers(value) > 1 || self.split(draft, value, depth).is_none() {
            self.factors.push(value);
        }
    }
}

fn gelu(draft: &Draft, x: ValueId, gate: ValueId, coefficient: f32) -> Option<UnaryFunction> {
    let (squashed, 1.0) = draft.with_scalar(gate, Add)? else { return None };
    let (inner, expected, function) = match draft.unary(squashed, UnaryFunction::Erf) {
        Some(inner) => (inner, [0.0, FRAC_1_SQRT_2, 0.0, 0.0], UnaryFunction::Gelu),
        None => {
            let inner = draft.unary(squashed, UnaryFunction::Tanh)?;
            (inner, [0.0, TANH_SLOPE, 0.0, TANH_SLOPE * 0.044715], UnaryFunction::GeluTanh)
        }
    };
    let found = cubic(draft, inner, x, DEPTH)?;
    (coefficient == 0.5 && are_about(found, expected, draft.data_type(x))).then_some(function)
}

fn hard_swish(draft: &Draft, x: ValueId, gate: ValueId, coefficient: f32) -> Option<UnaryFunction> {
    let node = draft.producer(gate)?;
    let operand = |value| cubic(draft, value, x, DEPTH);
    let (line, bounds) = match &draft[node].op {
        Op::Clamp(clamp) => (operand(draft.input(node))?, clamp.bounds),
        Op::Unary(unary)
            if unary.function == UnaryFunction::HardSigmoid && draft.input(node) == x =>
        {
            ([unary.beta, unary.alpha, 0.0, 0.0], Bounds { min: 0.0, max: 1.0 })
        }
        _ => match draft.bounded_binary(gate)? {
            (Add, [a, b], bounds) if bounds.min == 0.0 => (sum(operand(a)?, operand(b)?), bounds),
            _ => return None,
        },
    };
    let fits = bounds.min == 0.0
        && is_about(bounds.max * coefficient, 1.0, draft.data_type(x))
        && are_about(line.map(|c| c * coefficient), [0.5, 1.0 / 6.0, 0.0, 0.0], draft.data_type(x));
    fits.then_some(UnaryFunction::HardSwish)
}

/// `value` as a polynomial in `x`.
fn cubic(draft: &Draft, value: ValueId, x: ValueId, depth: u32) -> Option<Cubic> {
    if value == x {
        return Some([0.0, 1.0, 0.0, 0.0]);
    }
    if draft.is_foldable(value) {
        return Some([draft.scalar(value)?, 0.0, 0.0, 0.0]);
    }
    let depth = depth.checked_sub(1)?;
    let operand = |value| cubic(draft, value, x, depth);
    if let Some(base) = draft.unary(value, UnaryFunction::Square) {
        return operand(base).and_then(|base| product(base, base));
    }
    let (function, [a, b], Bounds::NONE) = draft.bounded_binary(value)? else { return None };
    match (function, operand(a)?, operand(b)?) {
        (Add, a, b) => Some(sum(a, b)),
        (Mul, a, b) => product(a, b),
        (Div, a, [divisor, 0.0, 0.0, 0.0]) => Some(a.map(|c| c / divisor)),
        (Pow, a, [2.0, 0.0, 0.0, 0.0]) => product(a, a),
        (Pow, a, [3.0, 0.0, 0.0, 0.0]) => product(a, product(a, a)?),
        _ => None,
    }
}

fn sum(a: Cubic, b: Cubic) -> Cubic {
    std::array::from_fn(|power| a[power] + b[power])
}

fn product(a: Cubic, b: Cubic) -> Option<Cubic> {
    let mut product = [0.0; 4];
    let terms = |cubic: Cubic| cubic.into_iter().enumerate().filter(|&(_, c)| c != 0.0);
    for (i, a) in terms(a) {
        for (j, b) in terms(b) {
            *product.get_mut(i + j)? += a * b;
        }
    }
    Some(product)
}

fn are_about(found: Cubic, exact: Cubic, data_type: DataType) -> bool {
    found.into_iter().zip(exact).all(|(found, exact)| is_about(found, exact, data_type))
}
