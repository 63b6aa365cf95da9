//! Rotary position embeddings.

use super::lanes::{for_vectors, load};
use crate::simd::Simd;

/// Consecutive heads, each `depth` long, and their angles.
#[derive(Clone, Copy)]
pub struct Rotation<'a> {
    pub input: &'a [f32],
    pub depth: usize,
    pub pairs: usize,
    /// Whether a pair is two neighbours, rather than two elements that are `pairs` apart.
    pub interleaved: bool,
    pub cosines: &'a [f32],
    pub sines: &'a [f32],
    /// The distance from one head's angles to those of the next.
    pub pitch: usize,
}

pub fn rotate<S: Simd>(simd: S, job: &Rotation, output: &mut [f32]) {
    let Rotation { input, depth, pairs, interleaved, cosines, sines, pitch } = *job;
    simd.vectorize(
        #[inline(always)]
        move || {
            let heads = input.chunks_exact(depth).zip(output.chunks_exact_mut(depth));
            for (head, (input, output)) in heads.enumerate() {
                let (cosines, sines) =
                    (&cosines[head * pitch..][..pairs], &sines[head * pitch..][..pairs]);
                if 2 * pairs < depth {
                    output[2 * pairs..].copy_from_slice(&input[2 * pairs..]);
                }
                let (input, output) = (&input[..2 * pairs], &mut output[..2 * pairs]);
                if interleaved {
                    // `Simd` has no shuffles, so this loop is left to the compiler's vectorizer.
                    let pairs = input.as_chunks().0.iter().zip(output.as_chunks_mut().0);
                    for ((&[x, y], to), (cos, sin)) in pairs.zip(cosines.iter().zip(sines)) {
                        *to = [x * cos - y * sin, y * cos + x * sin];
                    }
                    continue;
                }
                let (from, to) = (input.as_ptr(), output.as_mut_ptr());
                for_vectors::<S>(
                    pairs,
                    #[inline(always)]
                    // SAFETY: the angles have `pairs` elements, and the heads twice as many.
                    |at, count| unsafe {
                        let x = load(simd, from.add(at), count);
                        let y = load(simd, from.add(pairs + at), count);
                        let cos = load(simd, cosines.as_ptr().add(at), count);
                        let sin = load(simd, sines.as_ptr().add(at), count);
                        let first = simd.sub(simd.mul(x, cos), simd.mul(y, sin));
                        let second = simd.add(simd.mul(y, cos), simd.mul(x, sin));
                        simd.store_first(to.add(at), first, count);
                        simd.store_first(to.add(pairs + at), second, count);
                    },
                );
            }
        },
    );
}
