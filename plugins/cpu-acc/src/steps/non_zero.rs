//! The coordinates of the elements that are not real zero.

use tenon_plugin::Result;
use tenon_plugin::graph::TensorInfo;

use super::generic::ComputeType;
use super::{Buffers, Step};
use crate::machine::Machine;
use crate::memory::elements_mut;

/// The elements that are converted at a time.
const PIECE: usize = 256;

/// Holds the description of its input.
pub struct NonZero(pub TensorInfo);

impl NonZero {
    /// Moves `coordinates` on by `count` elements. It divides only where an axis wraps.
    fn advance(&self, coordinates: &mut [i64], mut count: usize) {
        for (coordinate, &size) in coordinates.iter_mut().zip(self.0.shape()).rev() {
            let moved = *coordinate as usize + count;
            if moved < size {
                *coordinate = moved as i64;
                return;
            }
            (*coordinate, count) = ((moved % size) as i64, moved / size);
        }
    }
}

impl Step for NonZero {
    fn run(&self, _: &Machine, buffers: Buffers) -> Result<()> {
        let Buffers { inputs, output, more_outputs: [count, ..], .. } = buffers;
        let (data_type, rank, rows) =
            (self.0.data_type(), self.0.rank(), elements_mut::<i64>(output));
        let (size, mut buffer) = (data_type.alignment(), [0.0; PIECE]);
        let (mut found, mut previous) = (0, 0);
        let zero = self.0.uniform_quantization().map_or(0.0, |(_, zero)| f64::from(zero));
        rows.fill(0);
        for (first, piece) in (0..).step_by(PIECE).zip(inputs(0).chunks(PIECE * size)) {
            let values = &mut buffer[..piece.len() / size];
            f64::load(data_type, piece, values);
            for (index, _) in (first..).zip(&*values).filter(|(_, value)| **value != zero) {
                if found > 0 {
                    rows.copy_within((found - 1) * rank..found * rank, found * rank);
                }
                self.advance(&mut rows[found * rank..][..rank], index - previous);
                (found, previous) = (found + 1, index);
            }
        }
        elements_mut(count)[0] = found as i64;
        Ok(())
    }
}
