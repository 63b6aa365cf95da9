//! Loops over slices, and the loads and stores of vectors that are only partly used.

use crate::simd::{MAX_LANES, Simd, unroll};

/// Calls `step(index, count)` for each vector of `len` elements. Only the last `count` is short.
#[inline(always)]
pub fn for_vectors<S: Simd>(len: usize, mut step: impl FnMut(usize, usize)) {
    let mut index = 0;
    while index + S::LANES <= len {
        step(index, S::LANES);
        index += S::LANES;
    }
    if index < len {
        step(index, len - index);
    }
}

/// With [`Simd::BY_FOURS`], calls `step(index)` for each whole four vectors of
/// `len` elements. Returns how many elements that has covered.
#[inline(always)]
pub fn for_fours<S: Simd>(len: usize, mut step: impl FnMut(usize)) -> usize {
    let mut index = 0;
    while const { S::BY_FOURS } && index + 4 * S::LANES <= len {
        step(index);
        index += 4 * S::LANES;
    }
    index
}

/// # Safety
/// `from` must point to four vectors.
#[inline(always)]
pub unsafe fn load_four<S: Simd>(simd: S, from: *const f32) -> [S::Vector; 4] {
    let mut vectors = [simd.splat(0.0); 4];
    // SAFETY: passed on to the caller.
    unroll!(i < 4, { vectors[i] = unsafe { simd.load(from.add(i * S::LANES)) } });
    vectors
}

/// Loads `count` floats, with no mask where that is all of the lanes.
///
/// # Safety
/// `from` must point to `count` floats.
#[inline(always)]
pub unsafe fn load<S: Simd>(simd: S, from: *const f32, count: usize) -> S::Vector {
    // SAFETY: passed on to the caller.
    unsafe { if count == S::LANES { simd.load(from) } else { simd.load_first(from, count) } }
}

/// `vector`, with `fill` in the lanes from `count` on.
#[inline(always)]
pub fn keep_first<S: Simd>(simd: S, vector: S::Vector, count: usize, fill: f32) -> S::Vector {
    const PLACES: [f32; MAX_LANES] =
        [0., 1., 2., 3., 4., 5., 6., 7., 8., 9., 10., 11., 12., 13., 14., 15.];
    if count == S::LANES {
        return vector;
    }
    // SAFETY: the table is as long as any vector.
    let places = unsafe { simd.load(PLACES.as_ptr()) };
    simd.if_less(places, simd.splat(count as f32), [vector, simd.splat(fill)])
}

/// Writes `function(vector, count)` of `input`, or of the output itself if there is none.
#[inline(always)]
pub fn map<S: Simd>(
    simd: S,
    input: Option<&[f32]>,
    output: &mut [f32],
    mut function: impl FnMut(S::Vector, usize) -> S::Vector,
) {
    let (len, to) = (output.len(), output.as_mut_ptr());
    let from = input.map_or(to.cast_const(), |input| input[..len].as_ptr());
    for_vectors::<S>(
        len,
        #[inline(always)]
        // SAFETY: both slices have `len` elements.
        |at, count| unsafe {
            simd.store_first(to.add(at), function(load(simd, from.add(at), count), count), count);
        },
    );
}

/// Folds `function(state, vector, count)` over the values, in two interleaved chains that hide its
/// latency. Gives the state of both.
#[inline(always)]
pub fn fold<S: Simd>(
    simd: S,
    values: &[f32],
    start: f32,
    function: impl Fn(S::Vector, S::Vector, usize) -> S::Vector,
) -> [S::Vector; 2] {
    let mut states = [simd.splat(start); 2];
    for_vectors::<S>(
        values.len(),
        #[inline(always)]
        |at, count| {
            // SAFETY: the steps stay inside the slice.
            let vector = unsafe { load(simd, values.as_ptr().add(at), count) };
            states = [states[1], function(states[0], vector, count)];
        },
    );
    states
}

/// Stores the first `count` lanes, whole or as their low bytes.
///
/// # Safety
/// `to` must have room for `count` elements.
#[inline(always)]
pub unsafe fn store_lanes<S: Simd, const BYTES: bool>(
    simd: S,
    to: *mut u8,
    vector: S::Vector,
    count: usize,
) {
    // SAFETY: passed on to the caller.
    unsafe {
        if BYTES {
            simd.store_bytes(to, vector, count)
        } else {
            simd.store_first(to.cast(), vector, count)
        }
    }
}

/// The low bytes of up to four vectors, at the start of one.
#[inline(always)]
pub fn gather_bytes<S: Simd, const N: usize>(simd: S, vectors: [S::Vector; N]) -> S::Vector {
    simd.low_bytes([vectors[0], vectors[1 % N], vectors[2 % N], vectors[3 % N]])
}

/// Stores `count` lanes of each of the first `height` vectors. Without masks a partial store is a
/// lot of code, so it is left to a loop that all tiles share.
///
/// # Safety
/// Each of the first `height` addresses must have room for `count` elements.
#[inline(always)]
pub unsafe fn store_column<S: Simd, const BYTES: bool, const N: usize>(
    simd: S,
    column: [(*mut u8, S::Vector); N],
    height: usize,
    count: usize,
) {
    // SAFETY: passed on to the caller.
    unsafe {
        if S::MASKS || count == S::LANES {
            let count = if S::MASKS { count } else { S::LANES };
            unroll!(i < N, {
                if i == height {
                    return;
                }
                store_lanes::<S, BYTES>(simd, column[i].0, column[i].1, count);
            });
        } else {
            // Spilling a copy lets the vectors stay in registers on the other branch.
            let mut spilled = [column[0]; N];
            unroll!(i < N, { spilled[i] = column[i] });
            store_partly::<S, BYTES>(simd, &spilled[..height.min(N)], count);
        }
    }
}

#[inline(never)]
unsafe fn store_partly<S: Simd, const BYTES: bool>(
    simd: S,
    column: &[(*mut u8, S::Vector)],
    count: usize,
) {
    simd.vectorize(
        #[inline(always)]
        move || {
            for &(to, vector) in column {
                // SAFETY: passed on to the caller.
                unsafe { store_lanes::<S, BYTES>(simd, to, vector, count) };
            }
        },
    );
}
