//! A network's packed weights, which all of its plans share.

use std::borrow::Cow;
use std::collections::HashMap;
use std::ops::Range;
use std::sync::{Arc, Mutex, PoisonError};

use bytemuck::Pod;
use tenon_plugin::Result;
use tenon_plugin::graph::{Constant, DataType, Granularity, TensorInfo};

use crate::machine::{Allocation, Machine};
use crate::memory::{elements, elements_mut};

/// A constant tensor, or a view of one.
#[derive(Debug, Clone)]
pub struct Weights {
    pub info: TensorInfo,
    pub data: Constant,
    pub view: View,
}

/// Where the elements of each filter lie in a constant.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub enum View {
    /// Together and in order.
    Rows,
    /// In a column of a matrix of bytes.
    Columns,
    /// They are these taps of `[filters, height, width, depth]`.
    Taps(Vec<usize>),
}

impl Weights {
    /// The bytes of some filters, one after another.
    pub fn filters(&self, filters: Range<usize>) -> Cow<'_, [u8]> {
        let (data, shape) = (self.data.bytes(), self.info.shape());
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

    pub fn is_signed(&self) -> bool {
        self.info.data_type() == DataType::Int8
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

/// Weights in the order in which a kernel reads them.
pub struct Packed(Allocation);

impl Packed {
    pub fn words<T: Pod>(&self) -> &[T] {
        elements(&self.0)
    }
}

/// All that a packing depends on.
#[derive(PartialEq, Eq, Hash)]
struct Key {
    constant: u64,
    data_type: u32,
    /// The bits of each scale, with its zero point.
    quantization: Vec<(u32, i32)>,
    view: View,
    form: &'static str,
    layout: Vec<usize>,
}

/// Packs each constant once for each form in which it is needed.
#[derive(Default)]
pub struct Store(Mutex<HashMap<Key, Arc<Packed>>>);

impl Store {
    /// The `words` that `pack` makes of zeros and of the weights, which are loaded only for it.
    /// `form` and `layout` must tell apart every way in which it may read and arrange them.
    pub fn get<T: Pod>(
        &self,
        machine: &Machine,
        weights: &Weights,
        (form, layout): (&'static str, &[usize]),
        words: usize,
        pack: impl FnOnce(&Weights, &mut [T]),
    ) -> Result<Arc<Packed>> {
        let groups = weights.info.quantization().map_or(0, |q| q.scales().len());
        let quantization = (0..groups).map(|group| weights.quantization(group));
        let key = Key {
            constant: weights.data.id(),
            data_type: weights.info.data_type() as u32,
            quantization: quantization.map(|(scale, zero)| (scale.to_bits(), zero)).collect(),
            view: weights.view.clone(),
            form,
            layout: layout.to_vec(),
        };
        let mut packings = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some(packed) = packings.get(&key) {
            return Ok(packed.clone());
        }
        let loaded = Weights { data: weights.data.load()?, ..weights.clone() };
        let mut memory = machine.services.allocate(words * size_of::<T>())?;
        pack(&loaded, elements_mut(&mut memory));
        let packed = Arc::new(Packed(memory));
        packings.insert(key, packed.clone());
        Ok(packed)
    }
}
