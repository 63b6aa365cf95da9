//! Depthwise convolution over planes.
//!
//! A plane holds one vector's worth of channels for each pixel of some padded rows. So the kernel
//! meets no border, and neighbouring windows share their loads.

mod cells;
mod line;

use tenon_plugin::graph::layers::{Bounds, Window};

pub use self::cells::{ByteTaps, PlaneType};
use self::line::{ANY, rows};
use super::requantize::Requantizer;
use crate::memory::SharedSlice;
use crate::simd::Simd;

/// What becomes of the sums.
#[derive(Clone, Copy)]
pub enum DepthwiseEpilogue<'a> {
    Floats(Bounds),
    /// With a scale for each lane.
    Bytes(&'a [f32], Requantizer),
}

/// Some output rows of a few vectors of channels.
#[derive(Clone, Copy)]
pub struct Depthwise<'a> {
    pub plane_type: PlaneType,
    pub planes: &'a [u32],
    /// The words in a plane.
    pub plane_size: usize,
    /// Where in a plane each padded row starts, from the first window's top.
    pub sources: &'a [usize],
    pub windows: &'a [Window; 2],
    /// The output's rows and columns.
    pub size: [usize; 2],
    pub channels: usize,
    /// `[vector][word][lane]`, with the bias first and then each row of taps.
    pub weights: &'a [u32],
    pub epilogue: DepthwiseEpilogue<'a>,
    pub output: SharedSlice<'a>,
    /// The distance between output pixels, in bytes.
    pub pixel_pitch: usize,
}

impl Depthwise<'_> {
    /// Panics unless all that the tiles will touch lies inside the slices.
    fn check(&self, lanes: usize) {
        let ([vertical, horizontal], [rows, columns]) = (self.windows, self.size);
        assert!(rows > 0 && columns > 0);
        let vectors = self.channels.div_ceil(lanes);
        let row =
            self.plane_type.row_pixels(horizontal, columns) * self.plane_type.pixel_words(lanes);
        let sources = &self.sources[..(rows - 1) * vertical.stride + vertical.span()];
        assert!(sources.iter().all(|start| start + row <= self.plane_size));
        assert!(vectors * self.plane_size <= self.planes.len());
        assert!(vectors * self.plane_type.filter_words(self.windows) * lanes <= self.weights.len());
        let element = match self.epilogue {
            DepthwiseEpilogue::Floats(_) => 4,
            DepthwiseEpilogue::Bytes(scales, _) => {
                assert!(vectors * lanes <= scales.len());
                1
            }
        };
        let end = (rows * columns - 1) * self.pixel_pitch + self.channels * element;
        assert!(end <= self.output.len());
    }
}

/// # Safety
/// As for [`Kernels::depthwise`](crate::kernels::Kernels::depthwise).
pub unsafe fn depthwise<S: Simd>(simd: S, job: &Depthwise) {
    job.check(S::LANES);
    // SAFETY: the bounds are checked, and the rest is passed on to the caller.
    unsafe {
        match job.plane_type {
            PlaneType::Floats => on_floats(simd.floats(), job),
            PlaneType::Bytes if const { S::DOT.is_8_bit() } => on_bytes(simd, job),
            PlaneType::Bytes => unreachable!("this instruction set has no product of quads"),
        }
    }
}

unsafe fn on_floats<S: Simd>(simd: S, job: &Depthwise) {
    let Window { size, stride, dilation, .. } = job.windows[1];
    // SAFETY: each arm's constants are those of the window.
    unsafe {
        match (size, stride, dilation) {
            (3, 1, 1) => rows::<S, false, 3, 1>(simd, job),
            (3, 2, 1) => rows::<S, false, 3, 2>(simd, job),
            (5, 1, 1) => rows::<S, false, 5, 1>(simd, job),
            (5, 2, 1) => rows::<S, false, 5, 2>(simd, job),
            (_, 1, _) => rows::<S, false, 1, 1>(simd, job),
            _ => rows::<S, false, 1, ANY>(simd, job),
        }
    }
}

unsafe fn on_bytes<S: Simd>(simd: S, job: &Depthwise) {
    let horizontal = &job.windows[1];
    assert!(
        PlaneType::suit_bytes(horizontal) && matches!(job.epilogue, DepthwiseEpilogue::Bytes(..))
    );
    // SAFETY: each arm's constants are those of a window that suits.
    unsafe {
        match (ByteTaps::of(horizontal).words, horizontal.stride) {
            (1, 1) => rows::<S, true, 1, 1>(simd, job),
            (1, _) => rows::<S, true, 1, 2>(simd, job),
            (_, 1) => rows::<S, true, 2, 1>(simd, job),
            _ => rows::<S, true, 2, 2>(simd, job),
        }
    }
}
