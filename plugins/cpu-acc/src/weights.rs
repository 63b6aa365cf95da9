//! A layer's weights, as they are stored.

use std::borrow::Cow;
use std::ops::Range;

use tenon_plugin::graph::{Constant, DataType, Granularity, TensorInfo};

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
    /// Each filter is a column of a matrix of bytes.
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
                for (place, row) in data.chunks(shape[0]).enumerate() {
                    let column = gathered[place..].iter_mut().step_by(size);
                    column.zip(&row[filters.clone()]).for_each(|(to, from)| *to = *from);
                }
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

/// The bytes of weights that a [`WeightCache`](crate::weight_cache::WeightCache) is packing.
pub fn loaded(constant: &Constant) -> &[u8] {
    constant.bytes().expect("a constant is loaded before it is packed")
}
