//! The OpenCL C programs. Each has one kernel, to which a layer's sizes are arguments, so a device
//! builds it once for every layer, shape and network.

use std::ffi::CStr;

use crate::cl::Device;

/// One program.
pub struct Source {
    /// Its kernel.
    pub name: &'static CStr,
    files: &'static [&'static str],
}

const LINES: &str = include_str!("lines.cl");

pub const BINARY: &Source = &Source { name: c"binary", files: &[include_str!("binary.cl")] };
pub const CONVOLVE: &Source = &Source { name: c"convolve", files: &[include_str!("convolve.cl")] };
pub const COPY: &Source = &Source { name: c"copy", files: &[include_str!("copy.cl")] };
pub const MIX: &Source = &Source { name: c"mix_values", files: &[include_str!("mix.cl")] };
pub const MULTIPLY: &Source = &Source { name: c"multiply", files: &[include_str!("multiply.cl")] };
pub const NORMALIZE: &Source =
    &Source { name: c"normalize_layer", files: &[LINES, include_str!("normalize.cl")] };
pub const PAD: &Source = &Source { name: c"pad", files: &[include_str!("pad.cl")] };
pub const REDUCE: &Source = &Source { name: c"reduce", files: &[LINES, include_str!("reduce.cl")] };
pub const RESIZE: &Source = &Source { name: c"resize", files: &[include_str!("resize.cl")] };
pub const SCORE: &Source = &Source { name: c"score", files: &[include_str!("score.cl")] };
pub const SLIDE: &Source = &Source { name: c"slide", files: &[include_str!("slide.cl")] };
pub const SOFTMAX: &Source =
    &Source { name: c"softmax", files: &[LINES, include_str!("softmax.cl")] };
pub const UNARY: &Source = &Source { name: c"unary", files: &[include_str!("unary.cl")] };

pub const ALL: [&Source; 13] = [
    BINARY, CONVOLVE, COPY, MIX, MULTIPLY, NORMALIZE, PAD, REDUCE, RESIZE, SCORE, SLIDE, SOFTMAX,
    UNARY,
];

/// The pixels or rows in one work-item's tile of a GEMM.
pub const ROWS: usize = 4;
/// The most work-items in a group: a whole number of every GPU's warps or wavefronts.
pub const GROUP: usize = 64;

/// The lanes of the kernels' vectors. A tile of 16 fills half the registers of a processor with
/// wide SIMD; a GPU has registers for more work-items at once with 8.
pub fn vector_width(device: &Device) -> usize {
    if device.vector_width >= 8 { 16 } else { 8 }
}

impl Source {
    pub fn text(&self, width: usize) -> String {
        let (common, own) = (include_str!("common.cl"), self.files.concat());
        format!("#define WIDTH {width}\n#define ROWS {ROWS}\n#define GROUP {GROUP}\n{common}{own}")
    }
}
