//! The index of the greatest or least element along an axis.

use tenon_plugin::Result;
use tenon_plugin::graph::{Graph, Layer, layers};

use super::rows::{Chunk, Extent, Rows};
use crate::codec::Codec;
use crate::memory::{elements, elements_mut};

/// Along the middle axis of `[outer, length, inner]`.
pub struct ArgReduce {
    op: layers::ArgReduce,
    shape: [usize; 3],
    input: Codec,
    /// The bytes of an index.
    index_size: usize,
}

impl ArgReduce {
    pub fn new(graph: &Graph, layer: &Layer, op: &layers::ArgReduce) -> Result<Self> {
        let (info, output) = (graph.info(layer.inputs[0]), graph.info(layer.outputs[0]));
        let (outer, rest) = info.shape().split_at(op.axis);
        let shape = [outer.iter().product(), rest[0], rest[1..].iter().product()];
        Ok(Self {
            op: op.clone(),
            shape,
            input: Codec::of(info)?,
            index_size: output.data_type().alignment(),
        })
    }

    /// `key` orders the elements.
    fn search<T: Copy>(
        &self,
        input: &[T],
        first: usize,
        output: &mut [u8],
        key: impl Fn(T) -> u32,
    ) {
        let [_, length, inner] = self.shape;
        let (flip, lanes) =
            (if self.op.smallest { u32::MAX } else { 0 }, output.len() / self.index_size);
        let slabs = input[first * length * inner..].chunks(length * inner);
        for (place, lane) in
            slabs.flat_map(|slab| (0..inner).map(|lane| &slab[lane..])).take(lanes).enumerate()
        {
            let (mut best, mut found) = (-1, 0);
            for index in 0..length {
                let key = i64::from(key(lane[index * inner]) ^ flip);
                let is_better = key + i64::from(self.op.last) > best;
                (best, found) =
                    std::hint::select_unpredictable(is_better, (key, index), (best, found));
            }
            match self.index_size {
                4 => elements_mut(output)[place] = found as i32,
                _ => elements_mut(output)[place] = found as i64,
            }
        }
    }
}

/// Orders floats as numbers, with NaN above them all.
fn float_key(bits: u32) -> u32 {
    const SIGN: u32 = 1 << 31;
    match bits & !SIGN {
        magnitude if magnitude > f32::INFINITY.to_bits() => u32::MAX,
        magnitude if bits & SIGN == 0 => SIGN + magnitude,
        magnitude => SIGN - magnitude,
    }
}

impl Rows for ArgReduce {
    fn extent(&self) -> Extent {
        let [rows, length, inner] = self.shape;
        let operations = 16 * rows * length * inner;
        Extent {
            rows,
            row_size: inner * self.index_size,
            operations,
            least_rows: 1,
            scratch_size: 0,
        }
    }

    fn write(&self, Chunk { inputs, first, .. }: Chunk, output: &mut [u8]) {
        match self.input.bytes().map(|bytes| bytes.flip()) {
            None => self.search(elements(inputs(0)), first, output, float_key),
            Some(flip) => self.search(inputs(0), first, output, |byte| (byte ^ flip).into()),
        }
    }
}
