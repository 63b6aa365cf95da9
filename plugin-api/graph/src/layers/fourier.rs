//! The discrete Fourier transform.

use std::f64::consts::TAU;

use super::rule::{Inferred, Rule, Work, ensure, exactly, float};
use super::widen::in_float32;
use super::{FullyConnected, Slice};
use crate::declare::layer;
use crate::{DataType, GraphBuilder, Result, Tensor, TensorId, TensorInfo};

layer! {
    /// The discrete Fourier transform of floats `[.., S, P]` along the axis of `S`. The last axis
    /// holds a real number, or the real and the imaginary part of a complex number. With `N` for
    /// `length`, the input is cut or padded with zeros to `N` numbers, and the output `[.., N, 2]`
    /// is `y[k] = sum(x[n] * exp(-2 * pi * i * k * n / N))`.
    ///
    /// In the transform of finite real numbers, the imaginary parts of `y[0]` and, for an even `N`,
    /// of `y[N / 2]` are exactly +0.
    Fft = 47 @ 2 {
        /// The number of points, from 1 to 2^24. It may have any factors.
        1 @ 2 => length: usize = 1,
        /// Whether the exponent is positive, and the sum is divided by `N`.
        2 @ 2 => inverse: bool = false,
        /// Whether only the first `N / 2 + 1` numbers of the spectrum are stored. The forward
        /// transform then gives `[.., N / 2 + 1, 2]`. The inverse reads that many, takes the rest
        /// to be their conjugates, and gives the real parts `[.., N, 1]`.
        3 @ 2 => one_sided: bool = false,
    }
}

/// The most elements in a decomposition's matrix, which is enough for 4,096 complex points.
const LARGEST_MATRIX: usize = 1 << 26;

impl Fft {
    /// How many numbers of each signal the transform reads, if the input has that many.
    pub fn input_length(&self) -> usize {
        if self.one_sided && self.inverse { self.length / 2 + 1 } else { self.length }
    }

    /// The last two sizes of the output.
    pub fn output_sizes(&self) -> [usize; 2] {
        match (self.one_sided, self.inverse) {
            (true, true) => [self.length, 1],
            (true, false) => [self.length / 2 + 1, 2],
            (false, _) => [self.length, 2],
        }
    }

    /// The weights that take `read` numbers of `parts` parts to one whole output.
    fn matrix(&self, b: &GraphBuilder, [read, parts]: [usize; 2]) -> Result<Tensor> {
        let (length, [written, written_parts]) = (self.length, self.output_sizes());
        let info = TensorInfo::new(DataType::Float32, [written * written_parts, read * parts]);
        b.limits().check_tensor(&info, "Fourier matrix")?;
        // A half turn is exact, so that a real signal's middle bin is real.
        let turns = Vec::from_iter((0..length).map(|step| match 2 * step == length {
            true => (0.0, -1.0),
            false => (TAU * step as f64 / length as f64).sin_cos(),
        }));
        let (sign, scale) = if self.inverse { (1.0, 1.0 / length as f64) } else { (-1.0, 1.0) };
        let mut matrix = Tensor::zeros(info)?;
        for (row, weights) in matrix.as_mut_slice::<f32>()?.chunks_mut(read * parts).enumerate() {
            for (input, weights) in weights.chunks_mut(parts).enumerate() {
                let (sin, cos) = turns[row / written_parts * input % length];
                let has_mirror = self.one_sided && self.inverse && 2 * input % length != 0;
                let scale = if has_mirror { 2.0 * scale } else { scale };
                let factors = [[cos, -sign * sin], [sign * sin, cos]][row % written_parts];
                weights.iter_mut().zip(factors).for_each(|(to, it)| *to = (it * scale) as f32);
            }
        }
        Ok(matrix)
    }
}

impl Rule for Fft {
    const WORK: Work<Self> =
        Work::Combines(|layer, _, results| [results, 4 * layer.length.ilog2() as usize]);
    const HAS_WEIGHTS: bool = false;

    fn infer(&self, inputs: &[&TensorInfo]) -> Inferred {
        let [input] = exactly(inputs)?;
        float(input)?;
        let Some((batch, [_, 1 | 2])) = input.shape().split_last_chunk() else {
            return Err(format!("{input} holds signals of neither real nor complex numbers"));
        };
        let length = self.length;
        ensure!((1..=1 << 24).contains(&length), "its length must be from 1 to 2^24, not {length}");
        Ok(vec![input.with_shape([batch, &self.output_sizes()].concat())])
    }

    fn decompose(
        &self,
        b: &mut GraphBuilder,
        inputs: &[TensorId],
    ) -> Result<Option<Vec<TensorId>>> {
        let shape = b.info(inputs[0]).shape().to_vec();
        let Some((batch, &[size, parts])) = shape.split_last_chunk() else { return Ok(None) };
        let (read, [written, written_parts]) = (size.min(self.input_length()), self.output_sizes());
        if read == 0 || (written * written_parts).saturating_mul(read * parts) > LARGEST_MATRIX {
            return Ok(None);
        }
        in_float32(b, inputs, |b, inputs| {
            let mut x = inputs[0];
            if read < size {
                let cut = Slice::new().starts(vec![0; shape.len()]).steps(vec![1; shape.len()]);
                x = b.add(cut.sizes([batch, &[read, parts]].concat()), &[x])?;
            }
            let rows = b.reshape(x, [batch, &[read * parts]].concat())?;
            let matrix = self.matrix(b, [read, parts])?;
            let matrix = b.constant(matrix)?;
            let y = b.add(FullyConnected::new(), &[rows, matrix])?;
            Ok(vec![b.reshape(y, [batch, &[written, written_parts]].concat())?])
        })
    }
}
