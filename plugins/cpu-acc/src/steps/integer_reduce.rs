//! Sums, products and extremes of plain integers and booleans, such as the length of a mask.

use tenon_plugin::graph::layers::{Reduce, ReduceFunction};
use tenon_plugin::graph::{DataType, TensorInfo};
use tenon_plugin::{Error, Result};

use super::generic::ComputeType;
use super::no_kernel;
use super::reduce::around_axes;
use super::rows::{Chunk, Extent, Rows};

/// The elements that are converted at a time.
const PIECE: usize = 256;

/// Replaces each of the first values by its combination with the second's.
type Combine = fn(&mut [i64], &[i64]);

/// Reduces the middle axis of `[outer, length, inner]`. Sums and products wrap.
pub struct IntegerReduce {
    combine: Combine,
    identity: i64,
    data_type: DataType,
    shape: [usize; 3],
}

impl IntegerReduce {
    pub fn new(input: &TensorInfo, op: &Reduce) -> Result<Self> {
        fn each(results: &mut [i64], values: &[i64], function: impl Fn(i64, i64) -> i64) {
            results.iter_mut().zip(values).for_each(|(a, &b)| *a = function(*a, b));
        }
        let (combine, identity): (Combine, _) = match op.function {
            _ if input.data_type() == DataType::Uint64 => {
                return Err(Error::unsupported("it does not compute in uint64"));
            }
            ReduceFunction::Sum => (|a, b| each(a, b, i64::wrapping_add), 0),
            ReduceFunction::Product => (|a, b| each(a, b, i64::wrapping_mul), 1),
            ReduceFunction::Max => (|a, b| each(a, b, i64::max), i64::MIN),
            ReduceFunction::Min => (|a, b| each(a, b, i64::min), i64::MAX),
            other => return Err(no_kernel(other)),
        };
        Ok(Self {
            combine,
            identity,
            data_type: input.data_type(),
            shape: around_axes(input, &op.axes)?,
        })
    }

    /// Reduces one `[length, inner]` matrix. A piece is several whole rows, or part of one row.
    fn reduce(&self, input: &[u8], output: &mut [u8]) {
        let ([_, length, inner], size) = (self.shape, self.data_type.alignment());
        let (height, mut buffer) = ((PIECE / inner).clamp(1, length), [0; PIECE]);
        for left in (0..inner).step_by(PIECE) {
            let (width, mut partial) = (PIECE.min(inner - left), [self.identity; PIECE]);
            for top in (0..length).step_by(height) {
                let values = &mut buffer[..height.min(length - top) * width];
                i64::load(self.data_type, &input[(top * inner + left) * size..], values);
                (self.combine)(&mut partial, values);
            }
            let (results, others) = partial[..height * width].split_at_mut(width);
            others.chunks(width).for_each(|row| (self.combine)(results, row));
            i64::store(self.data_type, results, &mut output[left * size..][..width * size]);
        }
    }
}

impl Rows for IntegerReduce {
    fn extent(&self) -> Extent {
        let [rows, length, inner] = self.shape;
        let (row_size, operations) =
            (inner * self.data_type.alignment(), 8 * rows * length * inner);
        Extent { rows, row_size, operations, least_rows: 1, scratch_size: 0 }
    }

    fn write(&self, Chunk { inputs, first, .. }: Chunk, output: &mut [u8]) {
        let size = self.extent().row_size;
        let matrices = inputs(0).chunks(size * self.shape[1]).skip(first);
        matrices.zip(output.chunks_mut(size)).for_each(|(input, row)| self.reduce(input, row));
    }
}
