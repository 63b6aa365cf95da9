//! Transposition of 32-bit words.

use std::array;

/// A cache line of words.
const BLOCK: usize = 16;

/// Sets `output[c * output_pitch + r]` to `input[r * input_pitch + c]`.
///
/// It moves 4 by 4 squares, with shuffles that every target has. It finishes a cache line of each
/// row before going on, so that no line is fetched twice.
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
    for block in (0..square_columns).step_by(BLOCK) {
        for r in (0..square_rows).step_by(4) {
            for c in (block..square_columns.min(block + BLOCK)).step_by(4) {
                // SAFETY: the square lies inside the rows and columns that the assertions cover.
                unsafe {
                    let from = input.as_ptr().add(r * input_pitch + c);
                    let to = output.as_mut_ptr().add(c * output_pitch + r);
                    let square: [[u32; 4]; 4] =
                        array::from_fn(|i| *from.add(i * input_pitch).cast());
                    for (i, column) in flip(square).into_iter().enumerate() {
                        *to.add(i * output_pitch).cast() = column;
                    }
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
    array::from_fn(|column| square.map(|row| row[column]))
}
