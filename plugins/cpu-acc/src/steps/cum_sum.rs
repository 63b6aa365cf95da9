//! Running sums along an axis. Floats are summed in `f64`, so a long sum does not drift.

use tenon_plugin::graph::{DataType, TensorInfo, layers};
use tenon_plugin::{Error, Result};

use super::generic::ComputeType;
use super::rows::{Chunk, Extent, Rows};

/// The elements that are converted at a time.
const PIECE: usize = 256;

/// Along the middle axis of `[outer, length, inner]`.
pub struct CumSum {
    op: layers::CumSum,
    data_type: DataType,
    outer: usize,
    length: usize,
    inner: usize,
}

impl CumSum {
    pub fn new(input: &TensorInfo, op: &layers::CumSum) -> Result<Self> {
        let (data_type, shape) = (input.data_type(), input.shape());
        if input.quantization().is_some() {
            return Err(Error::unsupported("it has no running sums of quantized values"));
        }
        Ok(Self {
            op: op.clone(),
            data_type,
            outer: shape[..op.axis].iter().product(),
            length: shape[op.axis],
            inner: shape[op.axis + 1..].iter().product(),
        })
    }

    /// Sums one `[length, inner]` matrix. A piece is several whole rows, or part of one row.
    fn scan<N: ComputeType>(&self, add: impl Fn(N, N) -> N, input: &[u8], output: &mut [u8]) {
        let (size, height) = (self.data_type.alignment(), (PIECE / self.inner).max(1));
        let in_order = |index, count| if self.op.reverse { count - 1 - index } else { index };
        let (pieces, mut buffer) = (self.length.div_ceil(height), [N::zeroed(); PIECE]);
        for left in (0..self.inner).step_by(PIECE) {
            let (width, mut sums) = (PIECE.min(self.inner - left), [N::zeroed(); PIECE]);
            for top in (0..pieces).map(|piece| in_order(piece, pieces) * height) {
                let rows = height.min(self.length - top);
                let (values, start) =
                    (&mut buffer[..rows * width], (top * self.inner + left) * size);
                N::load(self.data_type, &input[start..], values);
                for row in (0..rows).map(|row| in_order(row, rows)) {
                    for (value, sum) in values[row * width..][..width].iter_mut().zip(&mut sums) {
                        let next = add(*sum, *value);
                        (*value, *sum) = (if self.op.exclusive { *sum } else { next }, next);
                    }
                }
                N::store(self.data_type, values, &mut output[start..][..values.len() * size]);
            }
        }
    }
}

impl Rows for CumSum {
    fn extent(&self) -> Extent {
        let count = self.length * self.inner;
        let (row_size, operations) = (count * self.data_type.alignment(), 16 * self.outer * count);
        Extent { rows: self.outer, row_size, operations, least_rows: 1, scratch_size: 0 }
    }

    fn write(&self, Chunk { inputs, first, .. }: Chunk, output: &mut [u8]) {
        let size = self.extent().row_size;
        for (input, output) in inputs(0)[first * size..].chunks(size).zip(output.chunks_mut(size)) {
            match self.data_type.is_float() {
                true => self.scan(|a: f64, b| a + b, input, output),
                false => self.scan(i64::wrapping_add, input, output),
            }
        }
    }
}
