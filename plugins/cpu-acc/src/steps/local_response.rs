//! Local response normalisation.

use tenon_plugin::Result;
use tenon_plugin::graph::TensorInfo;
use tenon_plugin::graph::layers::LocalResponseNorm;

use super::rows::{Chunk, Extent, Rows};
use crate::codec::Codec;
use crate::memory::{elements, elements_mut};

pub struct LocalResponse {
    op: LocalResponseNorm,
    rows: usize,
    channels: usize,
}

impl LocalResponse {
    pub fn new(input: &TensorInfo, op: &LocalResponseNorm) -> Result<Self> {
        Codec::of(input)?;
        let channels = input.shape()[input.rank() - 1];
        let op = op.clone().before(op.before.min(channels - 1)).after(op.after.min(channels - 1));
        Ok(Self { op, rows: input.element_count() / channels, channels })
    }

    /// Replaces each sum of squares by its result. The usual exponents are square roots.
    fn divide(&self, input: &[f32], sums: &mut [f32]) {
        let LocalResponseNorm { bias, alpha, beta, .. } = self.op;
        let pairs = sums.iter_mut().zip(input);
        match beta {
            0.5 => pairs.for_each(|(y, x)| *y = x / (bias + alpha * *y).sqrt()),
            0.75 => pairs.for_each(|(y, x)| {
                let root = (bias + alpha * *y).sqrt();
                *y = x / (root * root.sqrt());
            }),
            _ => pairs.for_each(|(y, x)| *y = x / (bias + alpha * *y).powf(beta)),
        }
    }
}

impl Rows for LocalResponse {
    fn extent(&self) -> Extent {
        let cost = 4 * (self.op.before + self.op.after) + 32;
        Extent {
            rows: self.rows,
            row_size: 4 * self.channels,
            operations: (self.rows * self.channels).saturating_mul(cost),
            least_rows: 1,
            scratch_size: 0,
        }
    }

    fn write(&self, Chunk { inputs, first, .. }: Chunk, output: &mut [u8]) {
        let add_squares = |sums: &mut [f32], values: &[f32]| {
            sums.iter_mut().zip(values).for_each(|(sum, x)| *sum += x * x);
        };
        let rows = elements::<f32>(inputs(0))[first * self.channels..].chunks(self.channels);
        for (input, sums) in rows.zip(elements_mut::<f32>(output).chunks_mut(self.channels)) {
            sums.fill(0.0);
            (0..=self.op.after).for_each(|distance| add_squares(sums, &input[distance..]));
            (1..=self.op.before).for_each(|distance| add_squares(&mut sums[distance..], input));
            self.divide(input, sums);
        }
    }
}
