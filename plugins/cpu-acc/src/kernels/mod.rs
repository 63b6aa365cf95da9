//! The inner loops, each written once for every instruction set.
//!
//! A kernel checks its bounds once, on entry, and then works on pointers. The rest of the crate
//! reaches the kernels through [`Kernels`], and so is compiled only once.

mod binary;
mod blend;
mod convert;
mod depthwise;
mod fixed_point;
mod float_mode;
mod interleave;
mod lanes;
mod layer_norm;
mod math;
mod product;
mod reduce;
mod requantize;
mod softmax;
mod spread;
mod sum;
#[cfg(test)]
mod tests;
mod transpose;
mod unary;
mod winograd;

pub use binary::{Binary, Operator, Side};
pub use blend::Blend;
pub use convert::{Bytes, Encoding, to_bfloat};
pub use depthwise::{Cells, Depthwise, Quads, Store};
pub use fixed_point::{CellUpdate, FixedPoint, GateSums, HiddenState, Rescale, Shorts};
pub use float_mode::FloatMode;
pub use layer_norm::LayerNorm;
pub use product::{Epilogue, NO_BIAS, Product, Row, Scaling, Span, WIDEST_PANEL};
pub use reduce::{Fold, Pool};
pub use requantize::Requantizer;
pub use softmax::{Softmax, Tally};
pub use spread::{Conversion, Spread};
pub use transpose::transpose;
pub use unary::Function;
pub use winograd::{InputSquare, OutputSquare, PanelWeights, bias_point, sign_bits, tap_factors};

use crate::simd::{Dot, Shortcut, Simd};

/// The kernels of one instruction set. Each is described where it is defined.
pub trait Kernels: FixedPoint + Send + Sync {
    fn lanes(&self) -> usize;
    fn dot(&self) -> Dot;
    fn shortcut(&self) -> Option<Shortcut>;
    /// The vectors of the panel that the product is quickest on.
    fn panel_vectors(&self) -> usize;

    /// # Safety
    /// The output must be writable, and no other thread may touch the job's columns of its rows,
    /// or write those of the residual. The offsets of the rows must ascend.
    unsafe fn product(&self, job: &Product);
    /// # Safety
    /// As for [`product`](Self::product).
    unsafe fn shortcut_product(&self, job: &Product);
    /// # Safety
    /// As for [`product`](Self::product).
    unsafe fn lengthwise_product(&self, job: &Product);
    /// # Safety
    /// The output must be writable, and no other thread may touch the job's channels of its pixels.
    unsafe fn depthwise(&self, job: &Depthwise);
    /// # Safety
    /// As for [`depthwise`](Self::depthwise).
    unsafe fn winograd_output(&self, job: &OutputSquare) -> bool;
    /// # Safety
    /// As for [`depthwise`](Self::depthwise).
    unsafe fn winograd_direct(&self, input: &InputSquare, panel: PanelWeights, job: &OutputSquare);

    fn winograd_input(&self, job: &InputSquare, points: &mut [f32]);
    fn stage(&self, flip: u8, input: &[u8], output: &mut [u8]);
    fn stage_bfloats(&self, input: &[u32], output: &mut [u16]);
    fn spread(&self, job: &Spread, planes: &mut [u32]);
    fn flip_bytes(&self, flip: u8, input: &[u8], output: &mut [u8]);
    fn decode(&self, bytes: Bytes, input: &[u8], output: &mut [f32]);
    fn encode(&self, encoding: Encoding, input: &[f32], output: &mut [u8]);
    fn unary(&self, function: Function, input: Option<&[f32]>, output: &mut [f32]);
    fn binary(&self, job: &Binary, output: &mut [f32]);
    fn pool(&self, job: &Pool, output: &mut [f32]);
    fn reduce(&self, fold: Fold, values: &[f32]) -> f32;
    fn sum_rows(&self, rows: &[f32], divisor: f64, errors: &mut [f32], output: &mut [f32]);
    fn softmax(&self, job: Softmax, input: Option<&[f32]>, output: &mut [f32]);
    fn weigh_scores(&self, scores: &mut [f32], tallies: &mut [Tally], sums: &mut [f32]);
    fn layer_norm(&self, job: &LayerNorm, input: &[f32], output: &mut [f32]);
    fn blend_pixels(&self, blends: &[Blend], channels: usize, input: &[f32], output: &mut [f32]);
    fn blend_rows(&self, rows: [&[f32]; 2], weight: f32, output: &mut [f32]);
}

impl<S: Simd> Kernels for S {
    fn lanes(&self) -> usize {
        S::LANES
    }

    fn dot(&self) -> Dot {
        S::DOT
    }

    fn shortcut(&self) -> Option<Shortcut> {
        S::SHORTCUT.filter(|_| self.has_shortcut())
    }

    fn panel_vectors(&self) -> usize {
        if S::REGISTERS >= 32 { 4 } else { 2 }
    }

    unsafe fn product(&self, job: &Product) {
        // SAFETY: passed on to the caller.
        unsafe { product::product(*self, job) }
    }

    unsafe fn shortcut_product(&self, job: &Product) {
        // SAFETY: passed on to the caller.
        unsafe { product::shortcut_product(*self, job) }
    }

    unsafe fn lengthwise_product(&self, job: &Product) {
        // SAFETY: passed on to the caller.
        unsafe { product::lengthwise_product(self.floats(), job) }
    }

    unsafe fn depthwise(&self, job: &Depthwise) {
        // SAFETY: passed on to the caller.
        unsafe { depthwise::depthwise(*self, job) }
    }

    unsafe fn winograd_direct(&self, input: &InputSquare, panel: PanelWeights, job: &OutputSquare) {
        // SAFETY: passed on to the caller.
        unsafe { winograd::direct_square(self.floats(), input, panel, job) }
    }

    unsafe fn winograd_output(&self, job: &OutputSquare) -> bool {
        // SAFETY: passed on to the caller.
        unsafe { winograd::transform_output(self.floats(), job) }
    }

    fn winograd_input(&self, job: &InputSquare, points: &mut [f32]) {
        winograd::transform_input(self.floats(), job, points);
    }

    fn stage(&self, flip: u8, input: &[u8], output: &mut [u8]) {
        convert::stage(*self, flip, input, output);
    }

    fn stage_bfloats(&self, input: &[u32], output: &mut [u16]) {
        convert::stage_bfloats(*self, input, output);
    }

    fn spread(&self, job: &Spread, planes: &mut [u32]) {
        spread::spread(self.floats(), job, planes);
    }

    fn flip_bytes(&self, flip: u8, input: &[u8], output: &mut [u8]) {
        convert::flip_bytes(*self, flip, input, output);
    }

    fn decode(&self, bytes: Bytes, input: &[u8], output: &mut [f32]) {
        convert::decode(self.floats(), bytes, input, output);
    }

    fn encode(&self, encoding: Encoding, input: &[f32], output: &mut [u8]) {
        convert::encode(self.floats(), encoding, input, output);
    }

    fn unary(&self, function: Function, input: Option<&[f32]>, output: &mut [f32]) {
        unary::unary(self.floats(), function, input, output);
    }

    fn binary(&self, job: &Binary, output: &mut [f32]) {
        binary::binary(self.floats(), job, output);
    }

    fn pool(&self, job: &Pool, output: &mut [f32]) {
        reduce::pool(self.floats(), job, output);
    }

    fn reduce(&self, fold: Fold, values: &[f32]) -> f32 {
        reduce::reduce(self.floats(), fold, values)
    }

    fn sum_rows(&self, rows: &[f32], divisor: f64, errors: &mut [f32], output: &mut [f32]) {
        sum::sum_rows(self.floats(), rows, divisor, errors, output);
    }

    fn softmax(&self, job: Softmax, input: Option<&[f32]>, output: &mut [f32]) {
        softmax::softmax(self.floats(), job, input, output);
    }

    fn weigh_scores(&self, scores: &mut [f32], tallies: &mut [Tally], sums: &mut [f32]) {
        softmax::weigh_scores(self.floats(), scores, tallies, sums);
    }

    fn layer_norm(&self, job: &LayerNorm, input: &[f32], output: &mut [f32]) {
        layer_norm::layer_norm(self.floats(), job, input, output);
    }

    fn blend_pixels(&self, blends: &[Blend], channels: usize, input: &[f32], output: &mut [f32]) {
        blend::blend_pixels(self.floats(), blends, channels, input, output);
    }

    fn blend_rows(&self, rows: [&[f32]; 2], weight: f32, output: &mut [f32]) {
        blend::blend_rows(self.floats(), rows, weight, output);
    }
}
