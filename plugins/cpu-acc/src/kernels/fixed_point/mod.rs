//! Arithmetic on 16-bit integers. These loops are plain Rust without branches, which the compiler
//! vectorizes for each instruction set, so every level gives the same bits.

mod convert;
mod logistic;
mod lstm;

pub use self::convert::Quant16;
pub use self::lstm::{CellUpdate, GateSums, HiddenState, Rescale};
use crate::simd::Simd;

/// The fixed-point kernels of one instruction set. Each is described where it is defined.
pub trait FixedPoint {
    fn sigmoid16(&self, whole_bits: u32, values: &mut [i32]);
    fn tanh16(&self, whole_bits: u32, values: &mut [i32]);
    fn gate_sums(&self, job: &GateSums, sums: &mut [i32]);
    fn update_cell(&self, job: &CellUpdate, cell: &mut [i16]);
    fn hidden_state(&self, job: &HiddenState, hidden: &mut [u8]);
    fn dequantize16(&self, format: Quant16, input: &[i16], output: &mut [f32]);
    fn quantize16(&self, format: Quant16, to_even: bool, input: &[f32], output: &mut [i16]);
}

impl<S: Simd> FixedPoint for S {
    fn sigmoid16(&self, whole_bits: u32, values: &mut [i32]) {
        logistic::sigmoid(self.floats(), whole_bits, values);
    }

    fn tanh16(&self, whole_bits: u32, values: &mut [i32]) {
        logistic::tanh(self.floats(), whole_bits, values);
    }

    fn gate_sums(&self, job: &GateSums, sums: &mut [i32]) {
        lstm::gate_sums(self.floats(), job, sums);
    }

    fn update_cell(&self, job: &CellUpdate, cell: &mut [i16]) {
        lstm::update_cell(self.floats(), job, cell);
    }

    fn hidden_state(&self, job: &HiddenState, hidden: &mut [u8]) {
        lstm::hidden_state(self.floats(), job, hidden);
    }

    fn dequantize16(&self, format: Quant16, input: &[i16], output: &mut [f32]) {
        convert::dequantize(self.floats(), format, input, output);
    }

    fn quantize16(&self, format: Quant16, to_even: bool, input: &[f32], output: &mut [i16]) {
        convert::quantize(self.floats(), format, to_even, input, output);
    }
}
