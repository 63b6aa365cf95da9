//! Long chains of arithmetic on several vectors at once.
//!
//! Each term of a polynomial waits for the previous term, and a processor does not look far enough
//! ahead to fill that time with later vectors. So the code itself interleaves several vectors.

use crate::simd::{Simd, unroll};

const WAYS: usize = 4;

/// Computes on [`WAYS`] vectors as if they were one.
#[derive(Clone, Copy)]
pub struct Interleaved<S>(pub S);

/// Declares [`Arithmetic`], and implements it for single and for interleaved vectors.
macro_rules! arithmetic {
    ($($name:ident($($operand:ident),+),)+) => {
        /// The part of [`Simd`] that functions of floats are written in.
        pub trait Arithmetic: Copy {
            type Vector: Copy;

            fn splat(self, value: f32) -> Self::Vector;
            fn if_less(self, a: Self::Vector, b: Self::Vector, choices: [Self::Vector; 2])
                -> Self::Vector;
            $(fn $name(self, $($operand: Self::Vector),+) -> Self::Vector;)+
        }

        impl<S: Simd> Arithmetic for S {
            type Vector = S::Vector;

            #[inline(always)]
            fn splat(self, value: f32) -> S::Vector {
                Simd::splat(self, value)
            }

            #[inline(always)]
            fn if_less(self, a: S::Vector, b: S::Vector, choices: [S::Vector; 2]) -> S::Vector {
                Simd::if_less(self, a, b, choices)
            }

            $(#[inline(always)]
            fn $name(self, $($operand: S::Vector),+) -> S::Vector {
                Simd::$name(self, $($operand),+)
            })+
        }

        impl<S: Simd> Arithmetic for Interleaved<S> {
            type Vector = [S::Vector; WAYS];

            #[inline(always)]
            fn splat(self, value: f32) -> Self::Vector {
                [Simd::splat(self.0, value); WAYS]
            }

            #[inline(always)]
            fn if_less(self, a: Self::Vector, b: Self::Vector, [yes, no]: [Self::Vector; 2])
                -> Self::Vector
            {
                let mut result = a;
                unroll!(i < WAYS, {
                    result[i] = Simd::if_less(self.0, a[i], b[i], [yes[i], no[i]]);
                });
                result
            }

            $(#[inline(always)]
            fn $name(self, $($operand: Self::Vector),+) -> Self::Vector {
                let mut result = [Simd::splat(self.0, 0.0); WAYS];
                unroll!(i < WAYS, { result[i] = Simd::$name(self.0, $($operand[i]),+) });
                result
            })+
        }
    };
}

arithmetic! {
    add(a, b),
    sub(a, b),
    mul(a, b),
    div(a, b),
    mul_add(a, b, c),
    max(a, b),
    min(a, b),
    and(a, b),
    xor(a, b),
    to_exponent(a),
}

/// Applies `function` to whole groups of vectors, in place if there is no `input`. Returns the
/// remainders of the input and the output.
#[inline(always)]
pub fn map_groups<'a, S: Simd>(
    simd: S,
    input: Option<&'a [f32]>,
    output: &'a mut [f32],
    mut function: impl FnMut([S::Vector; WAYS]) -> [S::Vector; WAYS],
) -> (Option<&'a [f32]>, &'a mut [f32]) {
    let (len, to) = (output.len() - output.len() % (WAYS * S::LANES), output.as_mut_ptr());
    let from = input.map_or(to.cast_const(), |input| input[..len].as_ptr());
    let mut at = 0;
    while at < len {
        let mut group = [Simd::splat(simd, 0.0); WAYS];
        // SAFETY: both slices have `len` elements, which are whole groups.
        unsafe {
            unroll!(i < WAYS, { group[i] = simd.load(from.add(at + i * S::LANES)) });
            group = function(group);
            unroll!(i < WAYS, { simd.store(to.add(at + i * S::LANES), group[i]) });
        }
        at += WAYS * S::LANES;
    }
    (input.map(|input| &input[len..]), &mut output[len..])
}
