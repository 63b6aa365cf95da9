//! The fast Fourier transform, by RustFFT. A real signal takes a transform of half its length.

use std::sync::Arc;

use num_complex::Complex32;
use realfft::{ComplexToReal, RealFftPlanner, RealToComplex};
use rustfft::{FftDirection, FftPlanner};
use tenon_plugin::graph::{TensorInfo, layers};

use super::rows::{Chunk, Extent, Rows};
use crate::memory::{elements, elements_mut, split_scratch, total_scratch};

const SIZES_FIT: &str = "the buffers have the sizes that the plan asked for";

pub struct Fft {
    op: layers::Fft,
    plan: Plan,
    rows: usize,
    /// The floats in a row of the input, and in each of its numbers.
    input_row: usize,
    parts: usize,
}

enum Plan {
    FromReal(Arc<dyn RealToComplex<f32>>),
    ToReal(Arc<dyn ComplexToReal<f32>>),
    Complex(Arc<dyn rustfft::Fft<f32>>),
}

impl Fft {
    /// This computes the transform's tables, so it is not for deciding on support.
    pub fn new(input: &TensorInfo, op: &layers::Fft) -> Self {
        let [size, parts] = [2, 1].map(|back| input.shape()[input.rank() - back]);
        let direction = if op.inverse { FftDirection::Inverse } else { FftDirection::Forward };
        let plan = match (op.inverse && op.one_sided, parts) {
            (true, _) => Plan::ToReal(RealFftPlanner::new().plan_fft_inverse(op.length)),
            (false, 1) => Plan::FromReal(RealFftPlanner::new().plan_fft_forward(op.length)),
            (false, _) => Plan::Complex(FftPlanner::new().plan_fft(op.length, direction)),
        };
        let input_row = size * parts;
        Self { op: op.clone(), plan, rows: input.element_count() / input_row, input_row, parts }
    }

    /// The bytes of a copy of the signal, which the transforms overwrite, and of their own scratch.
    fn scratch_parts(&self) -> [usize; 2] {
        let [signal, spare] = match &self.plan {
            Plan::FromReal(plan) => [self.op.length.div_ceil(2), plan.get_scratch_len()],
            Plan::ToReal(plan) => [self.op.input_length(), plan.get_scratch_len()],
            Plan::Complex(plan) => [self.op.length, plan.get_inplace_scratch_len()],
        };
        [signal, spare].map(|count| count * size_of::<Complex32>())
    }

    fn transform(&self, input: &[f32], output: &mut [f32], [signal, spare]: [&mut [Complex32]; 2]) {
        let length = self.op.length;
        match &self.plan {
            Plan::FromReal(plan) => {
                let signal = &mut bytemuck::cast_slice_mut(signal)[..length];
                fit(input, signal);
                let spectrum: &mut [Complex32] = bytemuck::cast_slice_mut(output);
                let (half, rest) = spectrum.split_at_mut(length / 2 + 1);
                plan.process_with_scratch(signal, half, spare).expect(SIZES_FIT);
                if self.op.inverse {
                    half.iter_mut().for_each(|y| *y = y.conj());
                }
                make_ends_real(half, length);
                rest.iter_mut().rev().zip(&half[1..]).for_each(|(to, from)| *to = from.conj());
            }
            Plan::ToReal(plan) => {
                self.load(input, signal);
                make_ends_real(signal, length);
                plan.process_with_scratch(signal, output, spare).expect(SIZES_FIT);
            }
            Plan::Complex(plan) => {
                self.load(input, signal);
                plan.process_with_scratch(signal, spare);
                output.copy_from_slice(&bytemuck::cast_slice(signal)[..output.len()]);
            }
        }
        if self.op.inverse {
            output.iter_mut().for_each(|y| *y /= length as f32);
        }
    }

    /// Copies a row of real or complex numbers.
    fn load(&self, input: &[f32], signal: &mut [Complex32]) {
        if self.parts == 2 {
            return fit(input, bytemuck::cast_slice_mut(signal));
        }
        signal.fill(Complex32::ZERO);
        signal.iter_mut().zip(input).for_each(|(to, &from)| to.re = from);
    }
}

/// Copies `from`, cut or padded with zeros.
fn fit(from: &[f32], to: &mut [f32]) {
    let (copied, padding) = to.split_at_mut(from.len().min(to.len()));
    copied.copy_from_slice(&from[..copied.len()]);
    padding.fill(0.0);
}

/// The bins that are their own mirror images have no imaginary part.
fn make_ends_real(half: &mut [Complex32], length: usize) {
    half[0].im = 0.0;
    if length.is_multiple_of(2) {
        half[length / 2].im = 0.0;
    }
}

impl Rows for Fft {
    fn extent(&self) -> Extent {
        let (length, [written, parts]) = (self.op.length, self.op.output_sizes());
        Extent {
            rows: self.rows,
            row_size: 4 * written * parts,
            operations: (self.rows * length).saturating_mul(4 * length.ilog2() as usize + 8),
            least_rows: 1,
            scratch_size: total_scratch(self.scratch_parts()),
        }
    }

    fn write(&self, Chunk { inputs, first, scratch, .. }: Chunk, output: &mut [u8]) {
        let [signal, spare] = split_scratch(scratch, self.scratch_parts()).map(elements_mut);
        let rows = elements(inputs(0))[first * self.input_row..].chunks(self.input_row);
        let output_row = self.op.output_sizes().iter().product();
        for (input, output) in rows.zip(elements_mut(output).chunks_mut(output_row)) {
            self.transform(input, output, [signal, spare]);
        }
    }
}
