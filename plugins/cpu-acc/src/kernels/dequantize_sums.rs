//! Turns the integer sums of an input that was quantized during the run into real results.

use tenon_plugin::graph::layers::Bounds;

use crate::simd::Simd;

/// One row of sums. Each slice has a value for each column.
pub struct RowOfSums<'a> {
    /// The scale of the row's input.
    pub scale: f32,
    pub zero_point: i32,
    /// The sum of each filter's weights.
    pub weight_sums: &'a [i32],
    pub weight_scales: &'a [f32],
    pub biases: &'a [f32],
    pub bounds: Bounds,
}

/// Replaces each `i32` by the bits of a float. NaN passes through the clamp.
pub fn dequantize_sums<S: Simd>(simd: S, row: &RowOfSums, sums: &mut [i32]) {
    let RowOfSums { scale, zero_point, weight_sums, weight_scales, biases, bounds } = *row;
    simd.vectorize(
        #[inline(always)]
        move || {
            let columns = weight_sums.iter().zip(weight_scales).zip(biases);
            for (sum, ((weight_sum, weight_scale), bias)) in sums.iter_mut().zip(columns) {
                let steps = sum.wrapping_sub(weight_sum.wrapping_mul(zero_point));
                let real = steps as f32 * (scale * weight_scale) + bias;
                let real = if bounds.min > real { bounds.min } else { real };
                let real = if bounds.max < real { bounds.max } else { real };
                *sum = real.to_bits().cast_signed();
            }
        },
    );
}
