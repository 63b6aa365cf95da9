//! The scales and zero points of a quantization, as files hold them.

use crate::Result;
use crate::budget::try_collect;
use crate::error::bail;

/// What a scale and its zero point take in memory.
pub(crate) const BYTES_PER_SCALE: usize = size_of::<f32>() + size_of::<i32>();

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
