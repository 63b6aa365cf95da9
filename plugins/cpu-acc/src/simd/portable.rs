//! Vectors as plain arrays, for any processor.

use bytemuck::{cast_slice, cast_slice_mut};

use super::{Dot, Simd};

/// The token that needs no detection. Compilers map its arrays to the target's baseline vectors.
pub const PORTABLE: Arrays<4, 16, false> = Arrays;

/// Scalar code with any number of lanes and registers, and an 8-bit or 16-bit dot product. Tests
/// also use it as a model, to run the tiles of processors that they do not have.
#[derive(Debug, Clone, Copy)]
pub struct Arrays<const LANES: usize, const REGISTERS: usize, const BYTES: bool>;

/// Inlines these methods, except in unit tests. There LLVM would split each vector of the models
/// into its lanes, and compiling their tiles would take longer than all the rest of the crate.
macro_rules! inline_outside_tests {
    ($($method:item)*) => {$(
        #[cfg_attr(test, inline(never))]
        #[cfg_attr(not(test), inline)]
        $method
    )*};
}

#[inline]
fn lanes<const N: usize>(lane: impl Fn(usize) -> f32) -> [f32; N] {
    std::array::from_fn(lane)
}

#[inline]
fn int(lane: f32) -> i32 {
    lane.to_bits().cast_signed()
}

#[inline]
fn int_lanes<const N: usize>(lane: impl Fn(usize) -> i32) -> [f32; N] {
    lanes(|index| f32::from_bits(lane(index).cast_unsigned()))
}

#[inline]
fn dot_i16(inputs: i32, weights: i32) -> i32 {
    let low = i32::from(inputs as i16) * i32::from(weights as i16);
    low.wrapping_add((inputs >> 16) * (weights >> 16))
}

#[inline]
fn dot_u8i8(inputs: i32, weights: i32) -> i32 {
    let pairs = inputs.to_ne_bytes().into_iter().zip(weights.to_ne_bytes());
    pairs.map(|(input, weight)| i32::from(input) * i32::from(weight.cast_signed())).sum()
}

impl<const N: usize, const REGISTERS: usize, const BYTES: bool> Simd
    for Arrays<N, REGISTERS, BYTES>
{
    const LANES: usize = N;
    const REGISTERS: usize = REGISTERS;
    const DOT: Dot = if BYTES { Dot::U8I8 } else { Dot::I16I16 };
    const MASKS: bool = N >= 16;
    const FAST_BYTES: bool = BYTES;

    type Vector = [f32; N];
    type Floats = Self;

    fn floats(self) -> Self {
        self
    }

    #[inline(never)]
    fn vectorize<R>(self, kernel: impl FnOnce() -> R) -> R {
        kernel()
    }

    inline_outside_tests! {
        fn splat(self, value: f32) -> [f32; N] {
            [value; N]
        }

        unsafe fn load(self, from: *const f32) -> [f32; N] {
            // SAFETY: the caller vouches for a whole vector.
            unsafe { from.cast::<[f32; N]>().read_unaligned() }
        }

        unsafe fn load_first(self, from: *const f32, count: usize) -> [f32; N] {
            // SAFETY: the caller vouches for `count` floats.
            lanes(|i| if i < count { unsafe { from.add(i).read_unaligned() } } else { 0.0 })
        }

        unsafe fn store(self, to: *mut f32, value: [f32; N]) {
            // SAFETY: the caller vouches for a whole vector.
            unsafe { to.cast::<[f32; N]>().write_unaligned(value) }
        }

        unsafe fn store_first(self, to: *mut f32, value: [f32; N], count: usize) {
            // SAFETY: the caller vouches for `count` floats.
            unsafe {
                if count == N {
                    self.store(to, value);
                } else {
                    copy_first(value, to, count);
                }
            }
        }

        unsafe fn load_bytes(self, from: *const u8, count: usize) -> [f32; N] {
            // SAFETY: the caller vouches for `count` bytes.
            int_lanes(|i| if i < count { unsafe { from.add(i).read().into() } } else { 0 })
        }

        unsafe fn store_bytes(self, to: *mut u8, value: [f32; N], count: usize) {
            let bytes = value.map(|lane| int(lane) as u8);
            // SAFETY: the caller vouches for `count` bytes.
            unsafe {
                if count == N {
                    to.cast::<[u8; N]>().write(bytes);
                } else {
                    copy_first(bytes, to, count);
                }
            }
        }

        fn add(self, a: [f32; N], b: [f32; N]) -> [f32; N] {
            lanes(|i| a[i] + b[i])
        }

        fn sub(self, a: [f32; N], b: [f32; N]) -> [f32; N] {
            lanes(|i| a[i] - b[i])
        }

        fn mul(self, a: [f32; N], b: [f32; N]) -> [f32; N] {
            lanes(|i| a[i] * b[i])
        }

        fn div(self, a: [f32; N], b: [f32; N]) -> [f32; N] {
            lanes(|i| a[i] / b[i])
        }

        fn sqrt(self, a: [f32; N]) -> [f32; N] {
            lanes(|i| a[i].sqrt())
        }

        fn mul_add(self, a: [f32; N], b: [f32; N], c: [f32; N]) -> [f32; N] {
            lanes(|i| a[i] * b[i] + c[i])
        }

        fn max(self, a: [f32; N], b: [f32; N]) -> [f32; N] {
            lanes(|i| if a[i] > b[i] { a[i] } else { b[i] })
        }

        fn min(self, a: [f32; N], b: [f32; N]) -> [f32; N] {
            lanes(|i| if a[i] < b[i] { a[i] } else { b[i] })
        }

        fn if_less(self, a: [f32; N], b: [f32; N], [yes, no]: [[f32; N]; 2]) -> [f32; N] {
            lanes(|i| if a[i] < b[i] { yes[i] } else { no[i] })
        }

        fn if_nan(self, a: [f32; N], [yes, no]: [[f32; N]; 2]) -> [f32; N] {
            lanes(|i| if a[i].is_nan() { yes[i] } else { no[i] })
        }

        fn sum(self, a: [f32; N]) -> f32 {
            a.into_iter().sum()
        }

        fn reduce_max(self, a: [f32; N]) -> f32 {
            a.into_iter().fold(f32::NEG_INFINITY, f32::max)
        }

        fn and(self, a: [f32; N], b: [f32; N]) -> [f32; N] {
            int_lanes(|i| int(a[i]) & int(b[i]))
        }

        fn xor(self, a: [f32; N], b: [f32; N]) -> [f32; N] {
            int_lanes(|i| int(a[i]) ^ int(b[i]))
        }

        fn or(self, a: [f32; N], b: [f32; N]) -> [f32; N] {
            int_lanes(|i| int(a[i]) | int(b[i]))
        }

        fn shift_right(self, a: [f32; N], bits: usize) -> [f32; N] {
            lanes(|i| f32::from_bits(a[i].to_bits() >> bits))
        }

        fn add_int(self, a: [f32; N], b: [f32; N]) -> [f32; N] {
            int_lanes(|i| int(a[i]).wrapping_add(int(b[i])))
        }

        fn mul_int(self, a: [f32; N], b: [f32; N]) -> [f32; N] {
            int_lanes(|i| int(a[i]).wrapping_mul(int(b[i])))
        }

        fn clamp_int(self, a: [f32; N], min: [f32; N], max: [f32; N]) -> [f32; N] {
            int_lanes(|i| int(a[i]).max(int(min[i])).min(int(max[i])))
        }

        fn to_exponent(self, a: [f32; N]) -> [f32; N] {
            int_lanes(|i| int(a[i]) << 23)
        }

        fn to_float(self, a: [f32; N]) -> [f32; N] {
            lanes(|i| int(a[i]) as f32)
        }

        fn to_int(self, a: [f32; N]) -> [f32; N] {
            int_lanes(|i| a[i] as i32)
        }

        fn dot(self, sums: [f32; N], inputs: [f32; N], weights: [f32; N]) -> [f32; N] {
            int_lanes(|i| {
                let (input, weight) = (int(inputs[i]), int(weights[i]));
                let product = if BYTES { dot_u8i8(input, weight) } else { dot_i16(input, weight) };
                int(sums[i]).wrapping_add(product)
            })
        }

        fn dot_pairs(self, mut sums: [f32; N], inputs: [f32; N], weights: [f32; N]) -> [f32; N] {
            let [inputs, weights] = [&inputs, &weights].map(|it| cast_slice::<f32, i16>(it));
            for (i, sum) in cast_slice_mut::<f32, i16>(&mut sums).iter_mut().enumerate() {
                let low = (inputs[i] << 8 >> 8).wrapping_mul(weights[i] & 0xff);
                let high = (inputs[i] >> 8).wrapping_mul(weights[i] >> 8);
                *sum = sum.wrapping_add(low).wrapping_add(high);
            }
            sums
        }

        fn add_halves(self, a: [f32; N]) -> [f32; N] {
            int_lanes(|i| dot_i16(int(a[i]), 0x0001_0001))
        }
    }
}

/// # Safety
/// `to` must have room for `count` elements, and `count` must be at most `N`.
#[cold]
unsafe fn copy_first<T, const N: usize>(values: [T; N], to: *mut T, count: usize) {
    // SAFETY: passed on to the caller.
    unsafe {
        to.cast::<u8>().copy_from_nonoverlapping(values.as_ptr().cast(), count * size_of::<T>())
    }
}
