//! Transposition of 32-bit words.

use crate::simd::unroll;

/// A cache line of words.
const BLOCK: usize = 16;

/// Sets `output[c * output_pitch + r]` to `input[r * input_pitch + c]`.
///
/// It moves 4 by 4 squares, with shuffles that every target has. On the side with the longer rows it
/// finishes a cache line before going on, since lines that are far apart may evict each other.
pub fn transpose(
    (input, input_pitch): (&[u32], usize),
    (output, output_pitch): (&mut [u32], usize),
    [rows, columns]: [usize; 2],
) {
    if rows == 0 || columns == 0 {
        return;
    }
    assert!((rows - 1) * input_pitch + columns <= input.len());
    assert!((columns - 1) * output_pitch + rows <= output.len());
    let [square_rows, square_columns] = [rows, columns].map(|size| size - size % 4);
    let (from, to) = (input.as_ptr(), output.as_mut_ptr());
    if rows > columns {
        for block in (0..square_rows).step_by(BLOCK) {
            for c in (0..square_columns).step_by(4) {
                for r in (block..square_rows.min(block + BLOCK)).step_by(4) {
                    // SAFETY: the assertions cover the square's rows and columns.
                    unsafe { square((from, input_pitch), (to, output_pitch), [r, c]) };
                }
            }
        }
    } else {
        for block in (0..square_columns).step_by(BLOCK) {
            for r in (0..square_rows).step_by(4) {
                for c in (block..square_columns.min(block + BLOCK)).step_by(4) {
                    // SAFETY: as above.
                    unsafe { square((from, input_pitch), (to, output_pitch), [r, c]) };
                }
            }
        }
    }
    let mut copy = |r: usize, c: usize| output[c * output_pitch + r] = input[r * input_pitch + c];
    for c in square_columns..columns {
        (0..square_rows).for_each(|r| copy(r, c));
    }
    // The leftover rows also go in blocks, since an RGB image has only these three rows.
    for block in (0..columns).step_by(16 * BLOCK) {
        for r in square_rows..rows {
            (block..columns.min(block + 16 * BLOCK)).for_each(|c| copy(r, c));
        }
    }
}

/// Moves the square whose first row and column in the input are `r` and `c`.
///
/// # Safety
/// The square must lie inside both matrices.
#[inline(always)]
unsafe fn square(
    (input, input_pitch): (*const u32, usize),
    (output, output_pitch): (*mut u32, usize),
    [r, c]: [usize; 2],
) {
    let mut words = [[0; 4]; 4];
    // SAFETY: passed on to the caller.
    unsafe {
        unroll!(i < 4, { words[i] = *input.add((r + i) * input_pitch + c).cast() });
        words = flip(words);
        unroll!(i < 4, { *output.add((c + i) * output_pitch + r).cast() = words[i] });
    }
}

#[cfg(target_arch = "x86_64")]
#[inline(always)]
fn flip(square: [[u32; 4]; 4]) -> [[u32; 4]; 4] {
    let [mut a, mut b, mut c, mut d] = bytemuck::cast(square);
    // SAFETY: every x86-64 processor has SSE.
    unsafe { std::arch::x86_64::_MM_TRANSPOSE4_PS(&mut a, &mut b, &mut c, &mut d) };
    bytemuck::cast([a, b, c, d])
}

#[cfg(not(target_arch = "x86_64"))]
#[inline(always)]
fn flip(square: [[u32; 4]; 4]) -> [[u32; 4]; 4] {
    std::array::from_fn(|column| square.map(|row| row[column]))
}
