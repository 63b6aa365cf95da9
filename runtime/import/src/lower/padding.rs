//! `SAME` padding.

/// The padding before and after an axis of `size` that gives `ceil(size / stride)` windows. If the
/// total is odd, the extra element goes after.
pub(crate) fn same_padding(
    size: usize,
    kernel: usize,
    stride: usize,
    dilation: usize,
) -> [usize; 2] {
    let span = kernel.saturating_sub(1).saturating_mul(dilation).saturating_add(1);
    let last_start = size.saturating_sub(1) / stride.max(1) * stride;
    let total = last_start.saturating_add(span).saturating_sub(size);
    [total / 2, total - total / 2]
}
