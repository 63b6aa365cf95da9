//! Pooling.
//!
//! A quantized pool's output has its input's scale and zero point, so nothing is rescaled:
//!
//! - `Max` gives the greatest stored integer of the window. Padding never wins.
//! - `Average` gives the mean of the stored integers, rounded to the nearest. `CpuRef` takes ties
//!   away from stored 0, as TFLite does. With `count_padding`, a cell of padding holds real zero,
//!   which is the zero point. Without it, a window that holds only padding gives real zero.
//! - The result is then clamped to `activation`, as a convolution's is.

use super::convolution::slide;
use super::rule::{Inferred, Rule, Work, dimensions, exactly, numeric, real};
use super::{Bounds, Window};
use crate::TensorInfo;
use crate::declare::{choice, layer};

choice! {
    /// The function that a pool applies to each window.
    PoolFunction {
        /// The greatest element. Padding never wins.
        Max = 1 @ 1,
        /// The mean.
        Average = 2 @ 1,
        /// The square root of the mean of the squares.
        L2 = 3 @ 1,
    }
}

layer! {
    /// Pools each channel of an input `[N, H, W, C]`.
    Pool2d = 5 @ 1 {
        /// The function that is applied to each window.
        1 @ 1 => function: PoolFunction = PoolFunction::Max,
        /// The window's height and width.
        2 @ 1 => window: [usize; 2] = [1; 2],
        /// The distance between windows.
        3 @ 1 => strides: [usize; 2] = [1; 2],
        /// The distance between taps.
        4 @ 1 => dilations: [usize; 2] = [1; 2],
        /// Top, left.
        5 @ 1 => pads_before: [usize; 2] = [0; 2],
        /// Bottom, right.
        6 @ 1 => pads_after: [usize; 2] = [0; 2],
        /// Whether a mean counts padding, as zeros. Cells beyond the padding never count.
        7 @ 1 => count_padding: bool = false,
        /// Whether a last window may overhang the padding, if it starts before the input ends.
        8 @ 1 => ceil_mode: bool = false,
        /// The least and greatest result.
        9 @ 1 => activation: Bounds = Bounds::NONE,
    }
}

layer! {
    /// Pools each channel of an input `[N, D, H, W, C]`.
    Pool3d = 6 @ 1 {
        /// The function that is applied to each window.
        1 @ 1 => function: PoolFunction = PoolFunction::Max,
        /// The window's depth, height and width.
        2 @ 1 => window: [usize; 3] = [1; 3],
        /// The distance between windows.
        3 @ 1 => strides: [usize; 3] = [1; 3],
        /// The distance between taps.
        4 @ 1 => dilations: [usize; 3] = [1; 3],
        /// Front, top, left.
        5 @ 1 => pads_before: [usize; 3] = [0; 3],
        /// Back, bottom, right.
        6 @ 1 => pads_after: [usize; 3] = [0; 3],
        /// Whether a mean counts padding, as zeros. Cells beyond the padding never count.
        7 @ 1 => count_padding: bool = false,
        /// Whether a last window may overhang the padding, if it starts before the input ends.
        8 @ 1 => ceil_mode: bool = false,
        /// The least and greatest result.
        9 @ 1 => activation: Bounds = Bounds::NONE,
    }
}

impl Pool2d {
    /// The geometry along each axis.
    pub fn windows(&self) -> [Window; 2] {
        Window::per_axis(
            self.window,
            self.strides,
            self.dilations,
            self.pads_before,
            self.pads_after,
        )
    }
}

impl Pool3d {
    /// The geometry along each axis.
    pub fn windows(&self) -> [Window; 3] {
        Window::per_axis(
            self.window,
            self.strides,
            self.dilations,
            self.pads_before,
            self.pads_after,
        )
    }
}

impl PoolFunction {
    fn check(self, input: &TensorInfo) -> Result<(), String> {
        if self == Self::Max { numeric(input) } else { real(input) }
    }
}

impl Rule for Pool2d {
    const WORK: Work<Self> =
        Work::Combines(|pool, inputs, results| [results, most_taps(&pool.window, inputs[0])]);
    const HAS_WEIGHTS: bool = false;

    fn infer(&self, inputs: &[&TensorInfo]) -> Inferred {
        let [input] = exactly(inputs)?;
        let [.., channels] = dimensions::<4>("input", input)?;
        self.function.check(input)?;
        self.activation.check()?;
        slide(input, &self.windows(), self.ceil_mode, channels)
    }
}

impl Rule for Pool3d {
    const WORK: Work<Self> =
        Work::Combines(|pool, inputs, results| [results, most_taps(&pool.window, inputs[0])]);
    const HAS_WEIGHTS: bool = false;

    fn infer(&self, inputs: &[&TensorInfo]) -> Inferred {
        let [input] = exactly(inputs)?;
        let [.., channels] = dimensions::<5>("input", input)?;
        self.function.check(input)?;
        self.activation.check()?;
        slide(input, &self.windows(), self.ceil_mode, channels)
    }
}

/// The most elements of `input` that one window can hold.
fn most_taps(window: &[usize], input: &TensorInfo) -> usize {
    window.iter().zip(&input.shape()[1..]).map(|(taps, size)| taps.min(size)).product()
}
