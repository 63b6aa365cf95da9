//! The inner loops, each written once for every instruction set.
//!
//! A kernel checks its bounds once, on entry, and then works on pointers. The rest of the crate
//! reaches the kernels through [`Kernels`], and so is compiled only once.

mod attention;
mod binary;
mod blocks;
mod convert;
mod depthwise;
mod dequantize_sums;
mod direct_depthwise;
mod fixed_point;
mod float_mode;
#[cfg_attr(not(target_arch = "x86_64"), allow(dead_code, reason = "some micro-kernels are absent"))]
mod gemm;
mod gemv;
mod interleave;
mod lanes;
mod layer_norm;
mod lerp;
mod math;
mod narrow;
#[cfg(target_arch = "aarch64")]
mod neon_bytes;
mod planes;
mod reduce;
mod regions;
mod requantize;
mod rotary;
mod softmax;
mod sum;
#[cfg(test)]
mod tests;
mod transpose;
mod transpose_bytes;
mod unary;
mod winograd;

pub use attention::{Ahead, KeyScores, Product};
pub use binary::{Binary, ByteBinary, Operator, Side};
pub use blocks::{
    BlockLayout, BlockProduct, InputGroup, STEP, ScaleType, VECTORS, interleave_weights, place,
};
pub use convert::{Quant8, Quant16, Quantizer};
pub use depthwise::{ByteTaps, Depthwise, DepthwiseEpilogue, PlaneType};
pub use dequantize_sums::RowOfSums;
pub use direct_depthwise::{ByteFormats, DepthwisePixel};
pub use fixed_point::{CellUpdate, GateSums, HiddenState, Rescale};
pub use float_mode::FloatMode;
pub use gemm::{
    Depth, Epilogue, Gemm, MAX_PANEL_LANES, Microkernel, Microkernels, NO_BIAS, PanelSource,
    Problem, Row, Scaling, Span, Spec, TILE_MULTIPLE,
};
pub use gemv::GEMV_VECTORS;
pub use layer_norm::LayerNorm;
pub use lerp::Lerp;
pub use narrow::{Narrow, NarrowPanel};
pub use planes::{Conversion, PackPlanes};
pub use reduce::{Pool, Reduction};
pub use regions::{Bin, Tap};
pub use requantize::Requantizer;
pub use rotary::Rotation;
pub use softmax::{ColumnSoftmax, OnlineSoftmax, Softmax};
pub use transpose::transpose;
pub use transpose_bytes::transpose_bytes;
pub use unary::Function;
pub use winograd::{InputTile, OutputTile, PanelWeights, bias_point, sign_bits, tap_factors};

use std::ops::Range;

use crate::simd::{Dot, Simd};

/// Declares [`Kernels`], and forwards each listed method to the generic function after its `=`.
/// That function gets [`Simd::floats`] as its token, so it is compiled once for AVX2 with or
/// without VNNI, and so on.
macro_rules! kernels {
    ($($name:ident($($arg:ident: $type:ty),*) $(-> $result:ty)? = $function:path;)*) => {
        /// The kernels of one instruction set. Each is described where it is defined.
        pub trait Kernels: Send + Sync {
            fn lanes(&self) -> usize;
            fn dot(&self) -> Dot;
            fn has_fast_bytes(&self) -> bool;
            fn microkernels(&self) -> Microkernels;
            /// # Safety
            /// The output must be writable, and no other thread may touch the job's part of it.
            unsafe fn depthwise(&self, job: &Depthwise);
            /// # Safety
            /// As for [`depthwise`](Self::depthwise).
            unsafe fn winograd_output(&self, job: &OutputTile) -> bool;
            /// # Safety
            /// As for [`depthwise`](Self::depthwise).
            unsafe fn winograd_direct(&self, x: &InputTile, w: PanelWeights, job: &OutputTile);
            fn quantize_groups(&self, layout: &BlockLayout, x: &[f32], y: &mut [InputGroup]);
            /// # Safety
            /// As for [`depthwise`](Self::depthwise).
            unsafe fn integer_product(&self, job: &BlockProduct, input: &[InputGroup]);
            /// # Safety
            /// As for [`depthwise`](Self::depthwise).
            unsafe fn float_product(&self, job: &BlockProduct, input: &[f32]);
            $(fn $name(&self, $($arg: $type),*) $(-> $result)?;)*
        }

        impl<S: Simd> Kernels for S {
            fn lanes(&self) -> usize {
                S::LANES
            }

            fn dot(&self) -> Dot {
                S::DOT
            }

            fn has_fast_bytes(&self) -> bool {
                S::FAST_BYTES
            }

            fn microkernels(&self) -> Microkernels {
                Microkernels::of(*self)
            }

            unsafe fn depthwise(&self, job: &Depthwise) {
                // SAFETY: passed on to the caller.
                unsafe { depthwise::depthwise(*self, job) }
            }

            unsafe fn winograd_output(&self, job: &OutputTile) -> bool {
                // SAFETY: passed on to the caller.
                unsafe { winograd::transform_output(self.floats(), job) }
            }

            unsafe fn winograd_direct(&self, x: &InputTile, w: PanelWeights, job: &OutputTile) {
                // SAFETY: passed on to the caller.
                unsafe { winograd::direct_tile(self.floats(), x, w, job) }
            }

            fn quantize_groups(&self, layout: &BlockLayout, x: &[f32], y: &mut [InputGroup]) {
                blocks::quantize_groups(*self, layout, x, y);
            }

            unsafe fn integer_product(&self, job: &BlockProduct, input: &[InputGroup]) {
                // SAFETY: passed on to the caller.
                unsafe { blocks::integer_product(*self, job, input) }
            }

            unsafe fn float_product(&self, job: &BlockProduct, input: &[f32]) {
                // SAFETY: passed on to the caller.
                unsafe { blocks::float_product(self.floats(), job, input) }
            }

            $(fn $name(&self, $($arg: $type),*) $(-> $result)? {
                $function(self.floats(), $($arg),*)
            })*
        }
    };
}

kernels! {
    winograd_input(job: &InputTile, points: &mut [f32]) = winograd::transform_input;
    pack_planes(job: &PackPlanes, planes: &mut [u32]) = planes::pack_planes;
    depthwise_pixel(job: &DepthwisePixel, output: &mut [u8]) = direct_depthwise::depthwise_pixel;
    flip_bytes(flip: u8, input: &[u8], output: &mut [u8]) = convert::flip_bytes;
    look_up(table: &[u8; 256], input: Option<&[u8]>, output: &mut [u8]) = convert::look_up;
    dequantize(format: Quant8, input: &[u8], output: &mut [f32]) = convert::dequantize;
    quantize(quantizer: Quantizer, input: &[f32], output: &mut [u8]) = convert::quantize;
    dequantize_sums(row: &RowOfSums, sums: &mut [i32]) = dequantize_sums::dequantize_sums;
    widen_panel(panel: &NarrowPanel, output: &mut [u32]) = narrow::widen_panel;
    narrow_gemv(panel: &NarrowPanel, row: (&[u8], &[Span]), sums: &mut [u32; MAX_PANEL_LANES])
        = narrow::narrow_gemv;
    expand_blocks(layout: &BlockLayout, panel: &[u8], groups: Range<usize>, output: &mut [f32])
        = blocks::expand_blocks;
    dequantize16(format: Quant16, input: &[i16], output: &mut [f32]) = convert::dequantize16;
    quantize16(format: Quant16, to_even: bool, x: &[f32], y: &mut [i16]) = convert::quantize16;
    unary(function: Function, input: Option<&[f32]>, output: &mut [f32]) = unary::unary;
    binary(job: &Binary, output: &mut [f32]) = binary::binary;
    byte_binary(job: &ByteBinary, output: &mut [u8]) -> usize = binary::byte_binary;
    pool(job: &Pool, output: &mut [f32]) = reduce::pool;
    reduce(reduction: Reduction, values: &[f32]) -> f32 = reduce::reduce;
    sum_rows(rows: &[f32], divisor: f64, errors: &mut [f32], output: &mut [f32]) = sum::sum_rows;
    softmax(job: Softmax, input: Option<&[f32]>, output: &mut [f32]) = softmax::softmax;
    online_softmax(scores: &mut [f32], states: &mut [OnlineSoftmax], sums: &mut [f32])
        = softmax::online_softmax;
    online_softmax_columns(job: ColumnSoftmax, scores: &mut [f32])
        = softmax::online_softmax_columns;
    panel_vectors() -> usize = attention::panel_vectors;
    panel_product(job: &Product, output: &mut [f32]) = attention::panel_product;
    key_scores(job: &KeyScores, scores: &mut [f32]) = attention::key_scores;
    mix_values(job: &Product, output: &mut [f32]) = attention::mix_values;
    rotate(job: &Rotation, output: &mut [f32]) = rotary::rotate;
    widen_floats(is_bfloat: bool, input: &[u16], output: &mut [f32]) = convert::widen_floats;
    layer_norm(job: &LayerNorm, input: &[f32], output: &mut [f32]) = layer_norm::layer_norm;
    lerp_pixels(lerps: &[Lerp], channels: usize, x: &[f32], y: &mut [f32]) = lerp::lerp_pixels;
    lerp_rows(rows: [&[f32]; 2], weight: f32, output: &mut [f32]) = lerp::lerp_rows;
    gemv(panel: &[f32], bias: &[f32], input: &[f32], output: &mut [f32]) = gemv::gemv;
    pool_bin(bin: &Bin, output: &mut [f32]) = regions::pool_bin;
    sigmoid16(whole_bits: u32, values: &mut [i32]) = fixed_point::sigmoid;
    tanh16(whole_bits: u32, values: &mut [i32]) = fixed_point::tanh;
    gate_sums(job: &GateSums, sums: &mut [i32]) = fixed_point::gate_sums;
    update_cell(job: &CellUpdate, cell: &mut [i16]) = fixed_point::update_cell;
    hidden_state(job: &HiddenState, hidden: &mut [u8]) = fixed_point::hidden_state;
}
