//! The values of a case's tensors.

use fastrand::Rng;
use tenon::graph::f16;
use tenon::{Tensor, TensorInfo};

use crate::numbers::{self, FloatFormat};

/// Stands for a subnormal number of the tensor's type.
const SUBNORMAL: f64 = 1e-320;
/// Stands for the greatest finite number of the tensor's type.
const GREATEST: f64 = f64::MAX;
const INFINITY: f64 = f64::INFINITY;

/// Sets of special floats, for layers that define more or less of what becomes of them.
pub(crate) mod specials {
    use super::{GREATEST, INFINITY, SUBNORMAL};

    pub const TINY: &[f64] = &[0.0, -0.0, SUBNORMAL, -SUBNORMAL];
    pub const NAN: &[f64] = &[f64::NAN, -0.0, SUBNORMAL];
    pub const INFINITE: &[f64] = &[INFINITY, -INFINITY, 0.0, -0.0];
    pub const NOT_FINITE: &[f64] = &[f64::NAN, INFINITY, -INFINITY, -0.0, SUBNORMAL];
    pub const LARGE: &[f64] =
        &[f64::NAN, 0.0, -0.0, SUBNORMAL, 1.0, -1.0, 20.0, -20.0, 100.0, -100.0];
    pub const FUNCTION: &[f64] = &[
        f64::NAN,
        INFINITY,
        -INFINITY,
        0.0,
        -0.0,
        SUBNORMAL,
        -SUBNORMAL,
        1.0,
        -1.0,
        20.0,
        -20.0,
        100.0,
        -100.0,
        1e4,
        -1e4,
    ];
    pub const ALL: &[f64] = &[
        f64::NAN,
        INFINITY,
        -INFINITY,
        0.0,
        -0.0,
        SUBNORMAL,
        -SUBNORMAL,
        GREATEST,
        -GREATEST,
        1e10,
        -1e10,
        300.0,
        -300.0,
    ];
    pub const MASKED: &[f64] = &[-INFINITY, -1e4, 100.0, 0.0];
}

#[derive(Debug, Clone)]
pub(crate) enum Values {
    /// Floats within ±4, and integers from all over their range.
    Any,
    /// Real values between these.
    Within(f64, f64),
    /// Stored integers between these.
    Stored(i128, i128),
    /// Multiples of this within ±4, or as near as the type comes: many are equal, and all exact.
    Grid(f64),
    /// Like `Grid(0.25)`, but never zero.
    Divisors,
    /// The least and greatest stored integers, which overflow a sum that is too narrow.
    Ends,
    /// Between 0 and 1, and all different.
    Distinct,
    Given(Tensor),
}

#[derive(Debug, Clone)]
pub(crate) struct Fill {
    pub values: Values,
    /// Some elements of a float tensor are one of these.
    pub specials: Vec<f64>,
}

impl From<Values> for Fill {
    fn from(values: Values) -> Self {
        Self { values, specials: Vec::new() }
    }
}

impl Fill {
    /// With `float16`, floats are those that a backend with such arithmetic reads exactly.
    pub fn tensor(&self, info: &TensorInfo, rng: &mut Rng, float16: bool) -> Tensor {
        let count = info.element_count();
        let mut ranks = Vec::new();
        match &self.values {
            Values::Given(tensor) => return tensor.clone(),
            Values::Distinct => ranks.extend(1..=count),
            _ => {}
        }
        rng.shuffle(&mut ranks);
        let share = |index: usize| ranks.get(index).map_or(0.0, |&n| n as f64 / (count + 1) as f64);
        if !info.data_type().is_float() {
            let integers = (0..count).map(|index| self.integer(info, share(index), rng));
            return numbers::from_integers(info, integers);
        }
        let format = FloatFormat::computed(info.data_type(), float16);
        let mut floats = Vec::from_iter((0..count).map(|index| self.real(share(index), rng)));
        if !self.specials.is_empty() && count > 0 {
            // With few special values, most results of a reduction stay finite and can be compared.
            // With many, every SIMD lane meets a special value.
            for _ in 0..if rng.bool() { 2 } else { count.div_ceil(4) } {
                floats[rng.usize(..count)] = match self.specials[rng.usize(..self.specials.len())] {
                    value if value.abs() == SUBNORMAL => format.least_normal.copysign(value) / 4.0,
                    value if value.abs() == GREATEST => format.greatest.copysign(value),
                    value => value,
                };
            }
        }
        if float16 {
            floats.iter_mut().for_each(|value| *value = f16::from_f64(*value).into());
        }
        numbers::from_stored(info, &floats)
    }

    fn real(&self, share: f64, rng: &mut Rng) -> f64 {
        match self.values {
            Values::Within(least, most) => least + (most - least) * rng.f64(),
            Values::Grid(step) => ((rng.f64() * 8.0 - 4.0) / step).round() * step,
            Values::Divisors => f64::from(rng.u8(1..=16)) / if rng.bool() { 4.0 } else { -4.0 },
            Values::Distinct => share,
            _ => rng.f64() * 8.0 - 4.0,
        }
    }

    fn integer(&self, info: &TensorInfo, share: f64, rng: &mut Rng) -> i128 {
        let (least, most) = info.data_type().integer_range().map_or((0, 1), |r| r.into_inner());
        let (scale, zero) = info.uniform_quantization().unwrap_or((1.0, 0));
        let store = |real: f64| {
            ((real / f64::from(scale)).round() as i128)
                .saturating_add(zero.into())
                .clamp(least, most)
        };
        let end = |rng: &mut Rng| if rng.bool() { least } else { most };
        match self.values {
            Values::Ends => end(rng),
            Values::Any if rng.u8(..16) == 0 => end(rng),
            Values::Any => least + (rng.u64(..) as i128 & (most - least)),
            Values::Stored(low, high) => {
                (low + rng.u64(..=(high - low) as u64) as i128).clamp(least, most)
            }
            Values::Divisors => match store(self.real(share, rng)) {
                stored if stored != zero.into() => stored,
                stored if stored == most => stored - 1,
                stored => stored + 1,
            },
            _ => store(self.real(share, rng)),
        }
    }
}
