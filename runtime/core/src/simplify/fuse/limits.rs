//! Checks for cases in which fusing arithmetic into weights would do more harm than rounding.

use tenon_graph::layers::{BinaryFunction, Reduce, ReduceFunction, Slice, UnaryFunction};
use tenon_graph::{DataType, Op, f16};

use crate::simplify::draft::{Draft, ValueId};

/// About how many weights are looked at to tell whether they are whole numbers.
const SAMPLE: usize = 256;

/// Whether `x` is a whole number, or a short binary fraction as in a binomial filter.
pub fn is_whole(x: f32) -> bool {
    const FINEST_FRACTION: f32 = 1.0 / 4096.0;
    x % FINEST_FRACTION == 0.0
}

/// Whether `x` has no mantissa bits, like a power of two, so that scaling by `x` never rounds.
pub fn scales_exactly(x: f32) -> bool {
    x.to_bits() << 9 == 0
}

/// Whether a sample of the weights is [whole](is_whole), which trained weights never are. Such
/// filters give exact sums, which a model may compare or round. A box filter of 25 ones divided by
/// 25 gives exactly 1 on ones, but 25 weights of a rounded 1/25 do not.
pub fn weights_are_exact(draft: &mut Draft, weights: ValueId) -> Option<bool> {
    let mut source = unmoved(draft, weights);
    if let Some([unscaled, _]) = draft.binary(source, BinaryFunction::Mul) {
        source = unmoved(draft, unscaled);
    }
    let count = draft.info(source).element_count();
    if !draft.fits_f32(source) || count == 0 {
        return Some(false);
    }
    let (flat, step) = (draft.reshape(source, &[count])?, (count / SAMPLE) | 1);
    let slice = Slice::new().starts(vec![0]).steps(vec![step as isize]);
    let sample = draft.add(slice.sizes(vec![count.div_ceil(step)]), &[flat])?;
    // `Abs` is never deferred, unlike a slice or a cast, so the weights are read only once.
    let sample = draft.add(UnaryFunction::Abs, &[sample])?;
    let sample = draft.widen(sample)?;
    Some(draft.floats(sample)?.iter().copied().all(is_whole))
}

/// Whether `weights * factors` is safe from overflow, and from underflow that matters, in
/// `data_type`. Factors must be finite, since infinity and NaN do not distribute over a sum.
pub fn stay_in_range(
    draft: &mut Draft,
    [weights, factors]: [ValueId; 2],
    data_type: DataType,
) -> Option<bool> {
    let sizes = draft.floats(factors)?.iter().map(|factor| factor.abs()).filter(|&it| it != 0.0);
    if !sizes.clone().all(f32::is_finite) {
        return Some(false);
    }
    let (least, greatest) =
        (sizes.clone().fold(1.0, f32::min), sizes.reduce(f32::max).unwrap_or(1.0));
    if data_type != DataType::Float16 {
        // Tiny factors are allowed beside larger ones: trained networks have dead channels.
        return Some((1e-20..1e20).contains(&greatest));
    }
    let fits_above = greatest <= 1.0 || greatest * magnitude(draft, weights)? <= f16::MAX.to_f32();
    Some(least >= 1.0 / 256.0 && fits_above)
}

/// The greatest magnitude of a fixed tensor.
fn magnitude(draft: &mut Draft, value: ValueId) -> Option<f32> {
    let source = unmoved(draft, value);
    let axes = Vec::from_iter(0..draft.shape(source).len());
    let mut extreme = |function| {
        let result = draft.add(Reduce::new().function(function).axes(axes.clone()), &[source])?;
        draft.scalar(result).map(f32::abs)
    };
    Some(extreme(ReduceFunction::Min)?.max(extreme(ReduceFunction::Max)?))
}

/// `value` before any reshapes, transposes, broadcasts and casts, which need not then be computed.
fn unmoved(draft: &Draft, mut value: ValueId) -> ValueId {
    while let Some(node) = draft.producer(value)
        && (matches!(draft[node].op, Op::Reshape(_) | Op::Transpose(_) | Op::Broadcast(_))
            || draft.cast_source(value).is_some())
    {
        value = draft.input(node);
    }
    value
}
