//! The inner loops, each written once for every instruction set.
//!
//! A kernel checks its bounds once, on entry, and then works on pointers. The rest of the crate
//! reaches the kernels through [`Kernels`], and so is compiled only once.

mod binary;
mod convert;
mod depthwise;
mod fixed_point;
mod float_mode;
mod gemm;
mod interleave;
mod lanes;
mod layer_norm;
mod lerp;
mod math;
mod planes;
mod reduce;
mod requantize;
mod softmax;
mod sum;
#[cfg(test)]
mod tests;
mod transpose;
mod unary;
mod winograd;

pub use binary::{Binary, Operator, Side};
pub use convert::{Quant8, Quantizer, to_bfloat};
pub use depthwise::{ByteTaps, Depthwise, DepthwiseEpilogue, PlaneType};
pub use fixed_point::{CellUpdate, FixedPoint, GateSums, HiddenState, Quant16, Rescale};
pub use float_mode::FloatMode;
pub use gemm::{Epilogue, Gemm, MAX_PANEL_LANES, NO_BIAS, Row, Scaling, Span};
pub use layer_norm::LayerNorm;
pub use lerp::Lerp;
pub use planes::{Conversion, PackPlanes};
pub use reduce::{Pool, Reduction};
pub use requantize::Requantizer;
pub use softmax::{OnlineSoftmax, Softmax};
pub use transpose::transpose;
pub use unary::Function;
pub use winograd::{InputTile, OutputTile, PanelWeights, bias_point, sign_bits, tap_factors};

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
    unsafe fn product(&self, job: &Gemm);
    /// # Safety
    /// As for [`product`](Self::product).
    unsafe fn shortcut_product(&self, job: &Gemm);
    /// # Safety
    /// As for [`product`](Self::product).
    unsafe fn lengthwise_product(&self, job: &Gemm);
    /// # Safety
    /// The output must be writable, and no other thread may touch the job's channels of its pixels.
    unsafe fn depthwise(&self, job: &Depthwise);
    /// # Safety
    /// As for [`depthwise`](Self::depthwise).
    unsafe fn winograd_output(&self, job: &OutputTile) -> bool;
    /// # Safety
    /// As for [`depthwise`](Self::depthwise).
    unsafe fn winograd_direct(&self, input: &InputTile, panel: PanelWeights, job: &OutputTile);

    fn winograd_input(&self, job: &InputTile, points: &mut [f32]);
    fn stage(&self, flip: u8, input: &[u8], output: &mut [u8]);
    fn stage_bfloats(&self, input: &[u32], output: &mut [u16]);
    fn pack_planes(&self, job: &PackPlanes, planes: &mut [u32]);
    fn flip_bytes(&self, flip: u8, input: &[u8], output: &mut [u8]);
    fn dequantize(&self, bytes: Quant8, input: &[u8], output: &mut [f32]);
    fn quantize(&self, quantizer: Quantizer, input: &[f32], output: &mut [u8]);
    fn unary(&self, function: Function, input: Option<&[f32]>, output: &mut [f32]);
    fn binary(&self, job: &Binary, output: &mut [f32]);
    fn pool(&self, job: &Pool, output: &mut [f32]);
    fn reduce(&self, fold: Reduction, values: &[f32]) -> f32;
    fn sum_rows(&self, rows: &[f32], divisor: f64, errors: &mut [f32], output: &mut [f32]);
    fn softmax(&self, job: Softmax, input: Option<&[f32]>, output: &mut [f32]);
    fn online_softmax(&self, scores: &mut [f32], states: &mut [OnlineSoftmax], sums: &mut [f32]);
    fn layer_norm(&self, job: &LayerNorm, input: &[f32], output: &mut [f32]);
    fn lerp_pixels(&self, lerps: &[Lerp], channels: usize, input: &[f32], output: &mut [f32]);
    fn lerp_rows(&self, rows: [&[f32]; 2], weight: f32, output: &mut [f32]);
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

    unsafe fn product(&self, job: &Gemm) {
        // SAFETY: passed on to the caller.
        unsafe { gemm::product(*self, job) }
    }

    unsafe fn shortcut_product(&self, job: &Gemm) {
        // SAFETY: passed on to the caller.
        unsafe { gemm::shortcut_product(*self, job) }
    }

    unsafe fn lengthwise_product(&self, job: &Gemm) {
        // SAFETY: passed on to the caller.
        unsafe { gemm::lengthwise_product(self.floats(), job) }
    }

    unsafe fn depthwise(&self, job: &Depthwise) {
        // SAFETY: passed on to the caller.
        unsafe { depthwise::depthwise(*self, job) }
    }

    unsafe fn winograd_direct(&self, input: &InputTile, panel: PanelWeights, job: &OutputTile) {
        // SAFETY: passed on to the caller.
        unsafe { winograd::direct_tile(self.floats(), input, panel, job) }
    }

    unsafe fn winograd_output(&self, job: &OutputTile) -> bool {
        // SAFETY: passed on to the caller.
        unsafe { winograd::transform_output(self.floats(), job) }
    }

    fn winograd_input(&self, job: &InputTile, points: &mut [f32]) {
        winograd::transform_input(self.floats(), job, points);
    }

    fn stage(&self, flip: u8, input: &[u8], output: &mut [u8]) {
        convert::stage(*self, flip, input, output);
    }

    fn stage_bfloats(&self, input: &[u32], output: &mut [u16]) {
        convert::stage_bfloats(*self, input, output);
    }

    fn pack_planes(&self, job: &PackPlanes, planes: &mut [u32]) {
        planes::pack_planes(self.floats(), job, planes);
    }

    fn flip_bytes(&self, flip: u8, input: &[u8], output: &mut [u8]) {
        convert::flip_bytes(*self, flip, input, output);
    }

    fn dequantize(&self, bytes: Quant8, input: &[u8], output: &mut [f32]) {
        convert::dequantize(self.floats(), bytes, input, output);
    }

    fn quantize(&self, quantizer: Quantizer, input: &[f32], output: &mut [u8]) {
        convert::quantize(self.floats(), quantizer, input, output);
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

    fn reduce(&self, fold: Reduction, values: &[f32]) -> f32 {
        reduce::reduce(self.floats(), fold, values)
    }

    fn sum_rows(&self, rows: &[f32], divisor: f64, errors: &mut [f32], output: &mut [f32]) {
        sum::sum_rows(self.floats(), rows, divisor, errors, output);
    }

    fn softmax(&self, job: Softmax, input: Option<&[f32]>, output: &mut [f32]) {
        softmax::softmax(self.floats(), job, input, output);
    }

    fn online_softmax(&self, scores: &mut [f32], states: &mut [OnlineSoftmax], sums: &mut [f32]) {
        softmax::online_softmax(self.floats(), scores, states, sums);
    }

    fn layer_norm(&self, job: &LayerNorm, input: &[f32], output: &mut [f32]) {
        layer_norm::layer_norm(self.floats(), job, input, output);
    }

    fn lerp_pixels(&self, lerps: &[Lerp], channels: usize, input: &[f32], output: &mut [f32]) {
        lerp::lerp_pixels(self.floats(), lerps, channels, input, output);
    }

    fn lerp_rows(&self, rows: [&[f32]; 2], weight: f32, output: &mut [f32]) {
        lerp::lerp_rows(self.floats(), rows, weight, output);
    }
}
