//! Constants on the device, each packed and uploaded once for a network.

use std::collections::HashMap;
use std::sync::{Arc, Mutex, Weak};

use bytemuck::{Pod, cast_slice};
use tenon_plugin::graph::{Constant, DataType, Granularity, Quantization, Tensor, TensorInfo};
use tenon_plugin::graph::{bf16, f16, read_integer};
use tenon_plugin::{Error, Result};

use crate::cl::{Buffer, Queue};
use crate::kernels::{Format, WIDTH};
use crate::lock;

/// What a kernel wants of a constant. `packed.cl` and `sums.cl` describe the packed forms.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum Layout {
    Plain,
    /// Float32 as float16.
    Narrowed,
    /// The weights, packed. Signed integers are raised by half their range, to be unsigned.
    Values(Filters, Format),
    Scales(Filters, Format),
    /// Raised as the weights are.
    ZeroPoints(Filters),
}

/// Weights `[groups][count][length]`, which kernels want in blocks of [`WIDTH`] filters.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Filters {
    pub groups: usize,
    pub count: usize,
    pub length: usize,
    /// How many consecutive weights share a scale.
    pub span: usize,
    /// They are stored `[length][count]` instead.
    pub is_depth_major: bool,
}

/// A constant that a subgraph needs on the device.
pub struct Upload {
    pub constant: Constant,
    pub info: TensorInfo,
    pub layout: Layout,
}

/// A constant's id, its type, its quantization's identity, and its layout.
type Key = (u64, DataType, Option<u64>, Layout);

/// The buffers that some workload still uses.
#[derive(Default)]
pub struct Weights(Mutex<HashMap<Key, Weak<Buffer>>>);

impl Weights {
    /// The buffer, and whether it is new.
    pub fn get(&self, queue: &Queue, upload: &Upload) -> Result<(Arc<Buffer>, bool)> {
        let Upload { constant, info, layout } = upload;
        let key = (
            constant.id(),
            info.data_type(),
            info.quantization().map(Quantization::identity),
            *layout,
        );
        let mut buffers = lock(&self.0);
        if let Some(buffer) = buffers.get(&key).and_then(Weak::upgrade) {
            return Ok((buffer, false));
        }
        let loaded = upload.arrange()?.load()?;
        let buffer = Arc::new(queue.context.allocate(loaded.size())?);
        // Written now, so that a driver that allocates late fails while the layers can still move.
        queue.upload(&buffer, 0, loaded.bytes()?)?;
        buffers.insert(key, Arc::downgrade(&buffer));
        Ok((buffer, true))
    }

    pub fn forget_unused(&self) {
        lock(&self.0).retain(|_, buffer| buffer.strong_count() > 0);
    }
}

impl Upload {
    fn arrange(&self) -> Result<Constant> {
        let arranged = match self.layout {
            Layout::Plain => return Ok(self.constant.clone()),
            Layout::Narrowed => {
                let mut halves =
                    Tensor::zeros(TensorInfo::new(DataType::Float16, self.info.shape()))?;
                let loaded = self.constant.load()?;
                let pairs =
                    halves.as_mut_slice::<f16>()?.iter_mut().zip(cast_slice(loaded.bytes()?));
                pairs.for_each(|(half, &value)| *half = f16::from_f32(value));
                halves
            }
            Layout::Values(filters, format) => self.values(filters, format)?,
            Layout::Scales(filters, format) => {
                let (loaded, group) = (self.quantization()?.load()?, self.groups(filters)?);
                filters.pack_floats(filters.spans(), format, |filter, span| {
                    loaded.scale(group(filter, span))
                })?
            }
            Layout::ZeroPoints(filters) => {
                let (loaded, group) = (self.quantization()?.load()?, self.groups(filters)?);
                let shared = self.quantization()?.shared_zero_point();
                let zero_point =
                    |filter, span| shared.unwrap_or_else(|| loaded.zero_point(group(filter, span)));
                filters.pack(
                    filters.spans(),
                    |filter, span| self.raised(zero_point(filter, span).into()),
                    |row| row,
                )?
            }
        };
        Ok(arranged.into())
    }

    fn values(&self, filters: Filters, format: Format) -> Result<Tensor> {
        let (loaded, data_type) = (self.constant.load()?, self.info.data_type());
        let (bytes, rows) = (loaded.bytes()?, filters.length);
        let at = |filter: usize, row: usize| match filters.is_depth_major {
            true => row * filters.count + filter,
            false => filter * rows + row,
        };
        let integer = |filter, row| self.raised(read_integer(data_type, bytes, at(filter, row)));
        let nibbles =
            |row: [u8; WIDTH]| row.iter().rfold(0u32, |word, &lane| word << 4 | u32::from(lane));
        match (format, data_type) {
            (Format::Uint4, _) => filters.pack(rows, integer, nibbles),
            (Format::Uint8, _) => filters.pack(rows, integer, |row| row),
            (_, DataType::Float16) => {
                let values: &[f16] = cast_slice(bytes);
                filters.pack(rows, |filter, row| values[at(filter, row)], |row| row)
            }
            (_, DataType::BFloat16) => {
                let values: &[bf16] = cast_slice(bytes);
                filters.pack_floats(rows, format, |filter, row| values[at(filter, row)].into())
            }
            _ => {
                let values: &[f32] = cast_slice(bytes);
                filters.pack_floats(rows, format, |filter, row| values[at(filter, row)])
            }
        }
    }

    fn raised(&self, stored: i64) -> u8 {
        let data_type = self.info.data_type();
        (stored + (i64::from(data_type.is_signed_integer()) << (data_type.bits() - 1))) as u8
    }

    fn quantization(&self) -> Result<&Quantization> {
        self.info.quantization().ok_or_else(|| Error::failed("the weights have no scales"))
    }

    /// Finds the number of the scale that a span of a filter has.
    fn groups(&self, filters: Filters) -> Result<impl Fn(usize, usize) -> usize> {
        let is_shared = self.quantization()?.granularity() == Granularity::Tensor;
        Ok(move |filter, span| if is_shared { 0 } else { filter * filters.spans() + span })
    }
}

impl Filters {
    /// `[count][length]`, with one scale for each filter.
    pub const fn matrix(count: usize, length: usize) -> Self {
        Self { groups: 1, count, length, span: length, is_depth_major: false }
    }

    /// The blocks of all groups.
    pub fn block_count(self) -> usize {
        self.groups * self.count.div_ceil(WIDTH)
    }

    fn spans(self) -> usize {
        self.length.div_ceil(self.span)
    }

    fn pack_floats(
        self,
        rows: usize,
        format: Format,
        value: impl Fn(usize, usize) -> f32,
    ) -> Result<Tensor> {
        match format {
            Format::Float16 => self.pack(rows, value, |row| row.map(f16::from_f32)),
            _ => self.pack(rows, value, |row| row),
        }
    }

    /// Gives each block so many rows, each of which `encode` makes from a `value` of every filter.
    /// The filters that a group's last block lacks are zeros.
    fn pack<T: Default, Row: Pod>(
        self,
        rows: usize,
        value: impl Fn(usize, usize) -> T,
        encode: impl Fn([T; WIDTH]) -> Row,
    ) -> Result<Tensor> {
        let shape = [self.block_count(), rows, size_of::<Row>() / size_of::<u32>()];
        let mut packed = Tensor::zeros(TensorInfo::new(DataType::Uint32, shape))?;
        let mut targets = bytemuck::cast_slice_mut::<u8, Row>(packed.bytes_mut()).chunks_mut(rows);
        for end in (1..=self.groups).map(|group| group * self.count) {
            for (first, block) in (end - self.count..end).step_by(WIDTH).zip(&mut targets) {
                for (row, target) in block.iter_mut().enumerate() {
                    let lane = |lane| {
                        if first + lane < end { value(first + lane, row) } else { T::default() }
                    };
                    *target = encode(std::array::from_fn(lane));
                }
            }
        }
        Ok(packed)
    }
}
