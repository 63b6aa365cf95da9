//! The few vector operations that all kernels are written in.
//!
//! A value of a type that implements [`Simd`] is a token: it exists only once the processor is
//! known to have that instruction set, which is what makes the arithmetic safe to call.

#[cfg(target_arch = "x86_64")]
mod avx2;
#[cfg(target_arch = "x86_64")]
mod avx512;
#[cfg(target_arch = "aarch64")]
mod neon;
#[cfg(target_arch = "aarch64")]
mod neon_dot;
#[cfg(target_arch = "aarch64")]
mod neon_i8mm;
mod portable;

#[cfg(target_arch = "aarch64")]
pub use neon::Neon;
#[cfg(target_arch = "aarch64")]
pub use neon_i8mm::I8mm;
#[cfg(test)]
pub use portable::Arrays;
pub use portable::PORTABLE;
#[cfg(target_arch = "x86_64")]
pub use {avx2::Avx2, avx512::Avx512};

/// No instruction set has more lanes.
pub const MAX_LANES: usize = 16;

/// The shuffle that transposes a 4 by 4 matrix.
#[cfg(any(target_arch = "x86_64", target_arch = "aarch64"))]
const TRANSPOSE_4X4: [u8; 16] = [0, 4, 8, 12, 1, 5, 9, 13, 2, 6, 10, 14, 3, 7, 11, 15];

/// The operands of [`Simd::dot`] in each 32-bit lane.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub enum Dot {
    /// Two `i16` on both sides.
    I16I16,
    /// Four `u8` activations and four `i8` weights.
    U8I8,
    /// Four `i8` on both sides.
    #[cfg_attr(not(target_arch = "aarch64"), allow(dead_code))]
    I8I8,
}

impl Dot {
    pub const fn is_8_bit(self) -> bool {
        !matches!(self, Self::I16I16)
    }

    /// What staging subtracts from an unsigned activation.
    pub const fn offset(self) -> u8 {
        if matches!(self, Self::I8I8) { 0x80 } else { 0 }
    }
}

/// An instruction set. Methods that use intrinsics must be `#[inline(always)]`, and so must all
/// code between them and [`vectorize`](Self::vectorize), or the instructions become calls.
///
/// Pointers need no alignment. The memory operations require that the bytes they name are valid,
/// and touch no others. A `count` is between 1 and `LANES`.
pub trait Simd: Copy + Send + Sync + 'static {
    /// The 32-bit lanes of a register.
    const LANES: usize;
    /// The number of registers, which sizes the tiles.
    const REGISTERS: usize;
    /// The operands of the integer dot product.
    const DOT: Dot;
    /// Whether storing some lanes costs no more than storing all.
    const MASKS: bool = false;
    /// Whether a multiply-add can broadcast one lane of a register at no cost, as on NEON.
    const BY_LANE: bool = false;
    /// Whether a vector is so short, and the core decodes so few instructions a cycle, that
    /// loops should take four vectors at a time and store them together, as on NEON.
    const BY_FOURS: bool = false;
    /// Whether [`at_least`](Self::at_least) and [`at_most`](Self::at_most) also keep NaN in a bound.
    const STRICT_BOUNDS: bool = false;
    /// Whether [`prefetch`](Self::prefetch) does anything.
    const PREFETCHES: bool = false;
    /// Whether multiplying bytes is faster than multiplying floats.
    const FAST_BYTES: bool = true;

    /// A register, read as floats or as integers according to the operation.
    type Vector: Copy;
    /// The lowest instruction set with the same float instructions, whose float kernels are shared.
    type Floats: Simd;

    fn floats(self) -> Self::Floats;
    /// Calls `kernel` from a function that is compiled for this instruction set.
    fn vectorize<R>(self, kernel: impl FnOnce() -> R) -> R;

    fn splat(self, value: f32) -> Self::Vector;
    unsafe fn load(self, from: *const f32) -> Self::Vector;
    /// The other lanes are zero.
    unsafe fn load_first(self, from: *const f32, count: usize) -> Self::Vector;
    unsafe fn store(self, to: *mut f32, value: Self::Vector);
    unsafe fn store_first(self, to: *mut f32, value: Self::Vector, count: usize);
    /// Zero-extends `count` bytes to integer lanes.
    unsafe fn load_bytes(self, from: *const u8, count: usize) -> Self::Vector;
    /// Stores the low byte of each of `count` lanes.
    unsafe fn store_bytes(self, to: *mut u8, value: Self::Vector, count: usize);

    fn add(self, a: Self::Vector, b: Self::Vector) -> Self::Vector;
    fn sub(self, a: Self::Vector, b: Self::Vector) -> Self::Vector;
    fn mul(self, a: Self::Vector, b: Self::Vector) -> Self::Vector;
    fn div(self, a: Self::Vector, b: Self::Vector) -> Self::Vector;
    fn sqrt(self, a: Self::Vector) -> Self::Vector;
    /// `a * b + c`, rounded once or twice.
    fn mul_add(self, a: Self::Vector, b: Self::Vector, c: Self::Vector) -> Self::Vector;
    /// `a` where `a > b`, else `b`: a NaN in `b` stays.
    fn max(self, a: Self::Vector, b: Self::Vector) -> Self::Vector;
    /// `a` where `a < b`, else `b`: a NaN in `b` stays.
    fn min(self, a: Self::Vector, b: Self::Vector) -> Self::Vector;
    /// The first of `choices` where `a < b`, else the second.
    fn if_less(self, a: Self::Vector, b: Self::Vector, choices: [Self::Vector; 2]) -> Self::Vector;
    /// The first of `choices` where `a` is NaN, else the second.
    fn if_nan(self, a: Self::Vector, choices: [Self::Vector; 2]) -> Self::Vector;
    /// The sum of the lanes.
    fn sum(self, a: Self::Vector) -> f32;
    /// The greatest lane, if none is NaN.
    fn reduce_max(self, a: Self::Vector) -> f32;

    fn and(self, a: Self::Vector, b: Self::Vector) -> Self::Vector;
    fn xor(self, a: Self::Vector, b: Self::Vector) -> Self::Vector;
    fn or(self, a: Self::Vector, b: Self::Vector) -> Self::Vector;
    /// Shifts zeros into each lane. `bits` is below 32, and should be a constant.
    fn shift_right(self, a: Self::Vector, bits: usize) -> Self::Vector;
    /// Wraps, as does all integer arithmetic here.
    fn add_int(self, a: Self::Vector, b: Self::Vector) -> Self::Vector;
    fn mul_int(self, a: Self::Vector, b: Self::Vector) -> Self::Vector;
    fn clamp_int(self, a: Self::Vector, min: Self::Vector, max: Self::Vector) -> Self::Vector;
    /// Shifts each lane's low bits into a float's exponent.
    fn to_exponent(self, a: Self::Vector) -> Self::Vector;
    fn to_float(self, a: Self::Vector) -> Self::Vector;
    /// Rounds floats that fit in an `i32` towards zero.
    fn to_int(self, a: Self::Vector) -> Self::Vector;
    /// Adds each lane's products, as [`DOT`](Self::DOT) says, to `sums`. Nothing saturates.
    fn dot(self, sums: Self::Vector, inputs: Self::Vector, weights: Self::Vector) -> Self::Vector;
    /// Multiplies bytes, and adds each two neighbouring products to one of the 16-bit `sums`. The
    /// `weights` are below 128, and the `inputs` are signed.
    fn dot_pairs(
        self,
        sums: Self::Vector,
        inputs: Self::Vector,
        weights: Self::Vector,
    ) -> Self::Vector;
    /// The sum of the two `i16` in each lane.
    fn add_halves(self, a: Self::Vector) -> Self::Vector;

    /// The [`sum`](Self::sum) of each vector, though its lanes may be added in another order.
    #[inline(always)]
    fn sum_each(self, [a, b, c, d]: [Self::Vector; 4]) -> [f32; 4] {
        [self.sum(a), self.sum(b), self.sum(c), self.sum(d)]
    }

    /// Widens `LANES` float16 values to floats. Subnormals are kept, whatever the float mode.
    #[inline(always)]
    unsafe fn load_float16(self, from: *const u16) -> Self::Vector {
        // SAFETY: passed on to the caller.
        unsafe { load_widened(self, from, float16_bits) }
    }

    /// Widens `LANES` bfloat16 values to floats.
    #[inline(always)]
    unsafe fn load_bfloat16(self, from: *const u16) -> Self::Vector {
        // SAFETY: passed on to the caller.
        unsafe { load_widened(self, from, |short| short << 16) }
    }

    /// Zero-extends `2 * LANES` bytes to 16 bits, two to a lane.
    #[inline(always)]
    unsafe fn load_byte_pairs(self, from: *const u16) -> Self::Vector {
        // SAFETY: passed on to the caller.
        unsafe { load_widened(self, from, |pair| (pair | pair << 8) & 0x00ff_00ff) }
    }

    /// Prefetches a cache line into L2.
    #[inline(always)]
    fn prefetch(self, _line: *const u8) {}

    /// Prefetches a vector into L1. That pays only where a vector fills a cache line.
    #[inline(always)]
    fn prefetch_vector(self, _vector: *const u32) {}

    #[inline(always)]
    fn splat_int(self, value: i32) -> Self::Vector {
        self.splat(f32::from_bits(value.cast_unsigned()))
    }

    /// Broadcasts one lane. With [`BY_LANE`](Self::BY_LANE) this merges into the multiplication.
    #[inline(always)]
    fn splat_lane(self, a: Self::Vector, lane: usize) -> Self::Vector {
        let mut lanes = [0.0; MAX_LANES];
        // SAFETY: the array is as long as any vector.
        unsafe { self.store(lanes.as_mut_ptr(), a) };
        self.splat(lanes[lane])
    }

    /// [`dot`](Self::dot) with one lane of the inputs for all lanes of the weights.
    #[inline(always)]
    fn dot_lane(
        self,
        sums: Self::Vector,
        (inputs, lane): (Self::Vector, usize),
        weights: Self::Vector,
    ) -> Self::Vector {
        self.dot(sums, self.splat_lane(inputs, lane), weights)
    }

    /// Transposes bytes from `[4 pixels][LANES channels]` to a word of 4 pixels for each channel.
    #[inline(always)]
    fn by_channel(self, pixels: Self::Vector) -> Self::Vector {
        let mut bytes = [0u8; 4 * MAX_LANES];
        // SAFETY: both arrays are as long as any vector.
        unsafe {
            self.store(bytes.as_mut_ptr().cast(), pixels);
            let word = |channel| [0, 1, 2, 3].map(|x| bytes[x * Self::LANES + channel]);
            self.load(std::array::from_fn::<_, MAX_LANES, _>(word).as_ptr().cast())
        }
    }

    /// The low byte of each lane of four vectors, in one vector.
    #[inline(always)]
    fn low_bytes(self, vectors: [Self::Vector; 4]) -> Self::Vector {
        let mut bytes = [0u8; 4 * MAX_LANES];
        // SAFETY: the array is as long as any vector.
        unsafe {
            for (index, vector) in vectors.into_iter().enumerate() {
                self.store_bytes(bytes.as_mut_ptr().add(index * Self::LANES), vector, Self::LANES);
            }
            self.load(bytes.as_ptr().cast())
        }
    }

    /// NaN in `a` stays. If `a` and `min` are zeros of different signs, either is the result.
    #[inline(always)]
    fn at_least(self, a: Self::Vector, min: Self::Vector) -> Self::Vector {
        self.max(min, a)
    }

    /// The mirror image of [`at_least`](Self::at_least).
    #[inline(always)]
    fn at_most(self, a: Self::Vector, max: Self::Vector) -> Self::Vector {
        self.min(max, a)
    }

    /// NaN stays NaN.
    #[inline(always)]
    fn clamp(self, a: Self::Vector, min: Self::Vector, max: Self::Vector) -> Self::Vector {
        self.at_most(self.at_least(a, min), max)
    }
}

/// Applies `widen` to each of `LANES` 16-bit values, in a loop that the compiler vectorizes.
///
/// # Safety
/// Those values must be valid.
#[inline(always)]
unsafe fn load_widened<S: Simd>(
    simd: S,
    from: *const u16,
    widen: impl Fn(u32) -> u32,
) -> S::Vector {
    let mut lanes = [0; MAX_LANES];
    // SAFETY: passed on to the caller, and the array is as long as any vector.
    unsafe {
        for (index, lane) in lanes[..S::LANES].iter_mut().enumerate() {
            *lane = widen(from.add(index).read_unaligned().into());
        }
        simd.load(lanes.as_ptr().cast())
    }
}

/// The bits of the float that equals the float16 with the bits `short`.
#[inline(always)]
fn float16_bits(short: u32) -> u32 {
    const LEAST: f32 = 1.0 / (1 << 24) as f32;
    let magnitude = short & 0x7fff;
    let bits = match magnitude {
        ..0x400 => (magnitude.cast_signed() as f32 * LEAST).to_bits(),
        0x400..0x7c00 => (magnitude << 13) + ((127 - 15) << 23),
        _ => magnitude << 13 | f32::INFINITY.to_bits(),
    };
    bits | (short & 0x8000) << 16
}

/// Implements methods of [`Simd`] from vectors to a vector, each as one expression of intrinsics.
#[cfg(any(target_arch = "x86_64", target_arch = "aarch64"))]
macro_rules! intrinsics {
    ($($name:ident($($operand:ident),+) = $result:expr;)+) => {$(
        #[inline(always)]
        fn $name(self, $($operand: Self::Vector),+) -> Self::Vector {
            // SAFETY: the token proves that the processor has the instructions.
            unsafe { $result }
        }
    )+};
}
#[cfg(any(target_arch = "x86_64", target_arch = "aarch64"))]
use intrinsics;

/// Repeats a block for each index below a constant of at most 8. Arrays that are only indexed
/// this way are sure to stay in registers, whatever the optimizer's limits on unrolling.
macro_rules! unroll {
    ($index:ident < $count:expr, $body:block) => {
        unroll!(@each $index, $count, $body, 0 1 2 3 4 5 6 7)
    };
    (@each $index:ident, $count:expr, $body:block, $($value:literal)*) => {{
        $(#[allow(unconditional_panic, reason = "the lint also sees the indices that are left out")]
        if const { $value < $count } {
            let $index: usize = $value;
            $body
        })*
    }};
}
pub(crate) use unroll;
