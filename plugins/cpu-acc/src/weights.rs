//! A layer's weights, as they are stored.

use std::borrow::Cow;
use std::ops::Range;

use half::slice::HalfFloatSliceExt;
use half::{bf16, f16};
use tenon_plugin::graph::{Constant, DataType, Granularity, TensorInfo};

use crate::kernels::transpose_bytes;

/// A constant tensor, or a view of one.
#[derive(Debug, Clone)]
pub struct Weights {
    pub info: TensorInfo,
    pub data: Constant,
    pub view: View,
}

/// Where the elements of each filter lie in a constant.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum View {
    /// Each filter is contiguous.
    Rows,
    /// Each filter is a column of a matrix. The shape in `info` is that of its transpose.
    Columns,
    /// Each filter is these taps of `[filters, height, width, depth]`.
    Taps(Vec<usize>),
}

impl Weights {
    /// The bytes of some filters, one after another.
    pub fn filters(&self, filters: Range<usize>) -> Cow<'_, [u8]> {
        let (data, shape) = (loaded(&self.data), self.info.shape());
        let size = data.len() / shape[0];
        match &self.view {
            View::Rows => data[filters.start * size..filters.end * size].into(),
            View::Columns => {
                let mut gathered = vec![0; filters.len() * size];
                let element = self.element_size();
                let matrix = (&data[filters.start * element..], shape[0] * element);
                transpose_bytes(
                    element,
                    matrix,
                    (&mut gathered, size),
                    [size / element, filters.len()],
                );
                gathered.into()
            }
            View::Taps(taps) => {
                let depth = size / (shape[1] * shape[2]);
                let tap = |filter: usize, tap: usize| &data[filter * size + tap * depth..][..depth];
                let pieces = filters.flat_map(|filter| taps.iter().map(move |&it| (filter, it)));
                pieces.map(|(filter, it)| tap(filter, it)).collect::<Vec<_>>().concat().into()
            }
        }
    }

    /// The real values of `stored`, which [`filters`](Self::filters) gave for these filters.
    pub fn floats<'a>(&self, filters: Range<usize>, stored: &'a [u8]) -> Cow<'a, [f32]> {
        let data_type = self.info.data_type();
        if data_type == DataType::Float32 {
            return aligned(stored);
        }
        let mut floats = vec![0.0; stored.len() / self.element_size()];
        match data_type {
            DataType::Float16 => aligned::<f16>(stored).convert_to_f32_slice(&mut floats),
            DataType::BFloat16 => aligned::<bf16>(stored).convert_to_f32_slice(&mut floats),
            _ => {
                let (length, flip) = (stored.len() / filters.len(), self.flip());
                for (filter, (to, from)) in
                    filters.zip(floats.chunks_mut(length).zip(stored.chunks(length)))
                {
                    let (scale, zero_point) = self.quantization(filter);
                    let zero = zero_point + i32::from(flip);
                    for (real, byte) in to.iter_mut().zip(from) {
                        *real = scale * (i32::from(byte ^ flip) - zero) as f32;
                    }
                }
            }
        }
        floats.into()
    }

    /// The bytes of a stored weight.
    pub fn element_size(&self) -> usize {
        self.info.data_type().alignment()
    }

    fn is_signed(&self) -> bool {
        self.info.data_type() == DataType::Int8
    }

    /// XOR with this makes an 8-bit weight unsigned.
    pub fn flip(&self) -> u8 {
        if self.is_signed() { 0x80 } else { 0 }
    }

    /// What is subtracted from an 8-bit weight to make it signed.
    pub fn signed_offset(&self) -> i32 {
        if self.is_signed() { 0 } else { 128 }
    }

    /// The scale and zero point of an output channel.
    pub fn quantization(&self, channel: usize) -> (f32, i32) {
        self.info.quantization().map_or((1.0, 0), |quantization| {
            let group = if quantization.granularity() == Granularity::Tensor { 0 } else { channel };
            (quantization.scales()[group], quantization.zero_points()[group])
        })
    }

    /// The stored value of one of the bytes of 8-bit weights.
    pub fn value(&self, byte: u8) -> i32 {
        if self.is_signed() { byte.cast_signed().into() } else { byte.into() }
    }
}

/// Gathered bytes need not be aligned for their type.
fn aligned<T: bytemuck::Pod>(bytes: &[u8]) -> Cow<'_, [T]> {
    bytemuck::try_cast_slice(bytes)
        .map_or_else(|_| bytemuck::pod_collect_to_vec(bytes).into(), Cow::Borrowed)
}

/// The bytes of weights that a [`WeightCache`](crate::weight_cache::WeightCache) is packing.
pub fn loaded(constant: &Constant) -> &[u8] {
    constant.bytes().expect("a constant is loaded before it is packed")
}
