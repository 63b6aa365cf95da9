//! Resizing of pictures.

use super::rule::{Inferred, Rule, Work, dimensions, ensure, exactly, numeric};
use crate::TensorInfo;
use crate::declare::{choice, layer};

choice! {
    /// How a value between samples is found.
    Interpolation {
        /// One sample.
        Nearest = 1 @ 1,
        /// Linear along both axes, with the source position clamped to the picture.
        Bilinear = 2 @ 1,
    }
}

choice! {
    /// Where output index `i` lies in the input, with `s` the input size over the output size.
    Sampling {
        /// At `i * s`. The nearest sample is found by rounding down.
        Asymmetric = 1 @ 1,
        /// At `(i + 0.5) * s - 0.5`. The nearest sample is `floor((i + 0.5) * s)`.
        HalfPixel = 2 @ 1,
        /// At `i * (input - 1) / (output - 1)`, or 0 for one output. Ties round up.
        AlignCorners = 3 @ 1,
    }
}

layer! {
    /// Resizes an input `[N, H, W, C]`, keeping its quantization.
    Resize = 7 @ 1 {
        /// The output's height and width.
        1 @ 1 => size: [usize; 2] = [1; 2],
        /// How a value between samples is found.
        2 @ 1 => interpolation: Interpolation = Interpolation::Nearest,
        /// Where an output lies in the input.
        3 @ 1 => sampling: Sampling = Sampling::Asymmetric,
    }
}

impl Rule for Resize {
    const WORK: Work<Self> = Work::Linear;
    const HAS_WEIGHTS: bool = false;

    fn infer(&self, inputs: &[&TensorInfo]) -> Inferred {
        let [input] = exactly(inputs)?;
        let [batch, height, width, channels] = dimensions("input", input)?;
        numeric(input)?;
        ensure!(height > 0 && width > 0, "it cannot sample the empty picture {input}");
        Ok(vec![input.with_shape([batch, self.size[0], self.size[1], channels])])
    }
}
