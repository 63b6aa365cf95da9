//! TFLite's fixed-point arithmetic, on whole numbers of steps that are held in an `f64`.

use tenon_plugin::graph::TensorInfo;

/// Whether TFLite has integer kernels for such a tensor. Others are computed with real values.
pub(crate) fn applies_to(info: &TensorInfo) -> bool {
    info.uniform_quantization().is_some() && matches!(info.data_type().bits(), 8 | 16)
}

/// A real factor as `fraction * 2^(exponent - 31)`.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Multiplier {
    fraction: i64,
    exponent: i32,
}

impl Multiplier {
    pub fn new(real: f64) -> Self {
        // A greater factor saturates every result but zero, just as this one does.
        const LARGEST: f64 = (1 << 29) as f64;
        let (significand, exponent) = libm::frexp(real.clamp(-LARGEST, LARGEST));
        let fraction = libm::ldexp(significand, 31).round() as i64;
        match (fraction, exponent + i32::from(fraction == 1 << 31)) {
            (_, ..-31) => Self { fraction: 0, exponent: 0 },
            (0x8000_0000, exponent) => Self { fraction: 1 << 30, exponent },
            (_, exponent) => Self { fraction, exponent },
        }
    }

    /// `1 / sqrt(variance)`, for a variance of 1 to 2^30. TFLite leaves this fraction near 2^28, and
    /// so its first rounding is coarser than another factor's.
    pub fn inverse_root(variance: u32) -> Self {
        let shift = (variance.ilog2().div_ceil(2) as i32 - 3).max(0);
        let fraction = libm::ldexp(1.0 / f64::from(variance).sqrt(), 31 + shift) as i32;
        Self { fraction: fraction.into(), exponent: -shift }
    }

    /// The factor divided by `count`, truncated as TFLite's mean does.
    pub fn over(self, count: usize) -> Self {
        let count = count.max(1);
        let shift = (count.ilog2() as i32).min(32).min(31 + self.exponent);
        Self { fraction: (self.fraction << shift) / count as i64, exponent: self.exponent - shift }
    }

    /// Multiplies with two roundings: the product's upper half with ties up, then the right shift
    /// with ties away from zero.
    pub fn apply(self, steps: f64) -> f64 {
        let (left, right) = (self.exponent.max(0), (-self.exponent).max(0));
        let product = (i128::from(steps as i64) << left) * i128::from(self.fraction);
        let upper = (product + (1 << 30)) >> 31;
        saturate(upper.signum() * ((upper.abs() + (1 << right >> 1)) >> right))
    }

    /// Multiplies a 64-bit sum, for which TFLite keeps 15 bits of the fraction and rounds once.
    pub fn apply_wide(self, steps: f64) -> f64 {
        let fraction = ((self.fraction + (1 << 15)) >> 16).min(0x7fff);
        let product = (i128::from(steps as i64) * i128::from(fraction)) << 16;
        let shift = 31 - self.exponent;
        saturate((product + (1 << (shift - 1))) >> shift)
    }
}

fn saturate(value: i128) -> f64 {
    value.clamp(i32::MIN.into(), i32::MAX.into()) as i32 as f64
}

#[cfg(test)]
mod tests {
    use super::Multiplier;

    #[test]
    fn two_roundings_differ_from_one() {
        // 5 / 4 is 1.25, but 5 / 2 rounds to 3, and 3 / 2 to 2.
        assert_eq!(Multiplier::new(0.25).apply(5.0), 2.0);
        assert_eq!(Multiplier::new(0.25).apply_wide(5.0), 1.0);
        assert_eq!(Multiplier::new(0.25).apply(-5.0), -1.0);
        assert_eq!(Multiplier::new(0.25).apply(-6.0), -2.0);
    }

    #[test]
    fn an_inverse_root_is_rounded_to_eighths_before_it_is_shifted() {
        // 31 / 70.7 is 0.438, which is nearer to four eighths than to three.
        assert_eq!(Multiplier::inverse_root(5000).apply(31.0), 1.0);
        assert_eq!(Multiplier::new(1.0 / 5000f64.sqrt()).apply(31.0), 0.0);
        assert_eq!(Multiplier::inverse_root(1).apply(-1000.0), -1000.0);
        assert_eq!(Multiplier::inverse_root(1 << 30).apply(65536.0), 2.0);
    }

    #[test]
    fn extreme_factors_vanish_or_saturate() {
        assert_eq!(Multiplier::new(0.0).apply(1e9), 0.0);
        assert_eq!(Multiplier::new(1e-30).apply(1e9), 0.0);
        assert_eq!(Multiplier::new(f64::INFINITY).apply(-1e18), i32::MIN.into());
        assert_eq!(Multiplier::new(1.0 - 1e-12).apply(1000.0), 1000.0);
        assert_eq!(Multiplier::new(-3.0).apply(7.0), -21.0);
    }
}
