//! Transposition of elements that may be narrower than a word, and need no alignment.

use std::array;

use crate::memory::CACHE_LINE;

/// A row of a square, which every target can shuffle in one register.
type Line = [u8; 16];

/// Copies the element in row `r` and column `c` of `input` to row `c` and column `r` of `output`.
/// An element has 1, 2 or 4 bytes, and the pitches are in bytes.
pub fn transpose_bytes(
    element_size: usize,
    input: (&[u8], usize),
    output: (&mut [u8], usize),
    shape: [usize; 2],
) {
    match element_size {
        1 => by_squares::<1, 16>(input, output, shape),
        2 => by_squares::<2, 8>(input, output, shape),
        4 => by_squares::<4, 4>(input, output, shape),
        _ => unreachable!("an element has at most 32 bits"),
    }
}

/// A line holds `N` elements of `SIZE` bytes.
fn by_squares<const SIZE: usize, const N: usize>(
    (input, input_pitch): (&[u8], usize),
    (output, output_pitch): (&mut [u8], usize),
    [rows, columns]: [usize; 2],
) {
    let from = |r: usize, c: usize| r * input_pitch + c * SIZE;
    let to = |r: usize, c: usize| c * output_pitch + r * SIZE;
    let [square_rows, square_columns] = [rows, columns].map(|size| size - size % N);
    // Each cache line of the input is finished before the next is fetched.
    for block in (0..square_columns).step_by(CACHE_LINE / SIZE) {
        for r in (0..square_rows).step_by(N) {
            for c in (block..square_columns.min(block + CACHE_LINE / SIZE)).step_by(N) {
                let mut square = [Line::default(); N];
                for (i, line) in square.iter_mut().enumerate() {
                    line.copy_from_slice(&input[from(r + i, c)..][..size_of::<Line>()]);
                }
                for (i, line) in flip::<SIZE, N>(square).iter().enumerate() {
                    output[to(r, c + i)..][..size_of::<Line>()].copy_from_slice(line);
                }
            }
        }
    }
    for r in 0..rows {
        for c in if r < square_rows { square_columns } else { 0 }..columns {
            output[to(r, c)..][..SIZE].copy_from_slice(&input[from(r, c)..][..SIZE]);
        }
    }
}

/// Zipping the top half of a square with its bottom half, `log2(N)` times, transposes it.
#[inline(always)]
fn flip<const SIZE: usize, const N: usize>(mut square: [Line; N]) -> [Line; N] {
    for _ in 0..N.ilog2() {
        let before = square;
        for i in 0..N / 2 {
            [square[2 * i], square[2 * i + 1]] = zip::<SIZE>([before[i], before[i + N / 2]]);
        }
    }
    square
}

/// The elements of two lines in turn.
#[inline(always)]
fn zip<const SIZE: usize>(lines: [Line; 2]) -> [Line; 2] {
    #[cfg(target_arch = "x86_64")]
    if SIZE < 4 {
        use std::arch::x86_64::*;
        let [a, b] = bytemuck::cast(lines);
        // SAFETY: every x86-64 processor has SSE2.
        return bytemuck::cast(unsafe {
            match SIZE {
                1 => [_mm_unpacklo_epi8(a, b), _mm_unpackhi_epi8(a, b)],
                _ => [_mm_unpacklo_epi16(a, b), _mm_unpackhi_epi16(a, b)],
            }
        });
    }
    let byte = |at: usize| lines[at / SIZE % 2][at / SIZE / 2 * SIZE + at % SIZE];
    [array::from_fn(byte), array::from_fn(|at| byte(size_of::<Line>() + at))]
}
