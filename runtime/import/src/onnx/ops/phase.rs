//! The phase of a spectrum, as PyTorch exports it.
//!
//! ONNX has no `atan2`, so PyTorch writes `x < 0 ? (y > 0 ? t + π : t - π) : t` with
//! `t = atan(y / x)`. For `y` = 0 and a negative `x` that gives -π, where PyTorch itself gives +π.
//! The first and the middle bin of a real signal always have `y` = 0, and a vocoder that was
//! trained on +π comes out a fifth quieter with -π.
//!
//! A transform may return such a 0 with a rounding error of either sign, and ONNX Runtime's does.
//! So both angles are valid results of the file, and Tenon picks the one that the model was trained
//! with.
//!
//! A bin that should be empty is likewise either a rounding error or exactly 0, as it is for a
//! constant signal. `y / x` is then NaN, where PyTorch gives the angle 0. Tenon gives 0 too.
//!
//! Where `y` does not come from a transform, the file is taken literally.

use tenon_graph::layers::{BinaryFunction, Comparison, UnaryFunction};
use tenon_graph::{Op, TensorId};

use crate::Result;
use crate::onnx::call::Call;

/// How many layers may rearrange a spectrum before its phase is taken.
const MAX_MOVES: usize = 16;

/// If `inputs` are those of the pattern's outer `Where`, rebuilds both of its branches.
pub(super) fn branches(c: &mut Call, inputs: [TensorId; 3]) -> Result<Option<[TensorId; 2]>> {
    let Some([y, x, zero, above, below]) = recognize(c, inputs) else { return Ok(None) };
    let is_above = c.test(y, Comparison::GreaterOrEqual, zero)?;
    let left = c.select(is_above, above, below)?;
    // This branch also takes an `x` of -0, which would flip the sign of the ratio.
    let magnitude = c.unary(UnaryFunction::Abs, x)?;
    let ratio = c.over(y, magnitude)?;
    let (angle, is_off_axis) =
        (c.unary(UnaryFunction::Atan, ratio)?, c.test(y, Comparison::NotEqual, zero)?);
    Ok(Some([left, c.keep(is_off_axis, angle, 0.0)?]))
}

fn recognize(c: &mut Call, [is_left, left, angle]: [TensorId; 3]) -> Option<[TensorId; 5]> {
    if c.spectra().is_empty() {
        return None;
    }
    let [ratio] = operands(c, angle, |op| *op == UnaryFunction::Atan.into())?;
    let [y, x] = operands(c, ratio, |op| *op == BinaryFunction::Div.into())?;
    let [is_above, above, below] = operands(c, left, |op| matches!(op, Op::Select(_)))?;
    let zero = compared_with_zero(c, is_above, y, Comparison::Greater)?;
    compared_with_zero(c, is_left, x, Comparison::Less)?;
    is_spectrum(c, y).then_some([y, x, zero, above, below])
}

/// The inputs of the layer that gives `id`, if it is of the wanted kind.
fn operands<const N: usize>(
    c: &mut Call,
    id: TensorId,
    is_wanted: impl Fn(&Op) -> bool,
) -> Option<[TensorId; N]> {
    c.producer(id).filter(|layer| is_wanted(&layer.op))?.inputs[..].try_into().ok()
}

/// The zero, if `test` compares `value` with it.
fn compared_with_zero(
    c: &mut Call,
    test: TensorId,
    value: TensorId,
    comparison: Comparison,
) -> Option<TensorId> {
    let [tested, bound] =
        operands(c, test, |op| matches!(op, Op::Compare(it) if it.comparison == comparison))?;
    (tested == value && c.is_constant(bound) && c.read_f64(bound).ok()? == 0.0).then_some(bound)
}

fn is_spectrum(c: &mut Call, mut id: TensorId) -> bool {
    use Op::{Cast, Gather, Reshape, Slice, Split, Transpose};
    for _ in 0..MAX_MOVES {
        match c.producer(id).map(|layer| (&layer.op, layer.inputs.first())) {
            Some((
                Cast(_) | Gather(_) | Reshape(_) | Slice(_) | Split(_) | Transpose(_),
                Some(&x),
            )) => {
                id = x;
            }
            _ => break,
        }
    }
    c.spectra().contains(&id)
}
