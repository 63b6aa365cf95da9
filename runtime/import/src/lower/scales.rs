//! The scales and zero points of a quantization, as files hold them.

use tenon_graph::{ConstantTensor, Granularity, Quantization, ZeroPoints};

use crate::Result;
use crate::budget::try_collect;
use crate::error::bail;

/// What a scale and its zero point take in memory.
pub(crate) const BYTES_PER_SCALE: usize = size_of::<f32>() + size_of::<i32>();

/// Scales of up to this many bytes are checked at once. Larger ones are checked when they are loaded.
const CHECKED_EARLY: usize = 8 << 10;

/// A quantization whose parameters stay in the file's constants.
pub(crate) fn stored_scales(
    granularity: Granularity,
    scales: ConstantTensor,
    zero_points: ZeroPoints,
) -> Result<Quantization> {
    let quantization = Quantization::stored(granularity, scales, zero_points);
    if quantization.constants().all(|constant| constant.size() <= CHECKED_EARLY) {
        quantization.load()?;
    }
    Ok(quantization)
}

/// One zero point for each scale. A single zero point is repeated, and an empty list means zeros.
pub(crate) fn zero_points_for(scales: &[f32], stated: &[i64]) -> Result<Vec<i32>> {
    if let Some(zero) = stated.iter().find(|&&zero| i32::try_from(zero).is_err()) {
        bail!("the zero point {zero} is out of range");
    }
    match *stated {
        [] => try_collect(scales.iter().map(|_| 0)),
        [shared] => try_collect(scales.iter().map(|_| shared as i32)),
        _ => try_collect(stated.iter().map(|&zero| zero as i32)),
    }
}
