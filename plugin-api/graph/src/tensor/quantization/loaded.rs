//! Reads the scales and zero points of either form.

use half::{bf16, f16};

use super::{Form, Quantization, ZeroPoints};
use crate::tensor::packing::read_integer;
use crate::{Constant, DataType, Error, Result};

/// The scales and zero points of a [`Quantization`], which stay in memory for as long as this.
///
/// A *group* is the elements that share a scale. Groups are numbered in row-major order, and a
/// number that is out of range panics.
#[derive(Debug, Clone)]
pub struct LoadedQuantization {
    count: usize,
    values: Values,
}

#[derive(Debug, Clone)]
enum Values {
    Listed(Quantization),
    Stored { scale_type: DataType, scales: Constant, zero_points: ZeroPoints, rows: [usize; 2] },
}

impl LoadedQuantization {
    pub(super) fn new(quantization: &Quantization) -> Result<Self> {
        let count = quantization.group_count();
        let Form::Stored(stored) = &quantization.0.form else {
            return Ok(Self { count, values: Values::Listed(quantization.clone()) });
        };
        stored.check(count, i128::MIN..=i128::MAX).map_err(Error::Tensor)?;
        let zero_points = match &stored.zero_points {
            ZeroPoints::Stored(zeros) => ZeroPoints::Stored(zeros.load()?),
            shared => shared.clone(),
        };
        let (scale_type, scales) = (stored.scales.info().data_type(), stored.scales.data().load()?);
        if stored.checked.get().is_none() {
            check_finite(scale_type, scales.bytes()?)?;
            stored.checked.get_or_init(|| ());
        }
        let values = Values::Stored { scale_type, scales, zero_points, rows: stored.rows() };
        Ok(Self { count, values })
    }

    /// The number of groups.
    pub fn group_count(&self) -> usize {
        self.count
    }

    /// A type that holds every scale exactly: the one that they are stored in.
    pub fn scale_type(&self) -> DataType {
        match self.values {
            Values::Listed(_) => DataType::Float32,
            Values::Stored { scale_type, .. } => scale_type,
        }
    }

    /// The scale of a group, which is finite.
    #[inline]
    pub fn scale(&self, group: usize) -> f32 {
        match &self.values {
            Values::Listed(lists) => lists.scales()[group],
            Values::Stored { scale_type, scales, .. } => {
                read_scale(*scale_type, at_hand(scales), group)
            }
        }
    }

    /// The zero point of a group.
    #[inline]
    pub fn zero_point(&self, group: usize) -> i32 {
        match &self.values {
            Values::Listed(lists) => lists.zero_points()[group],
            Values::Stored { zero_points: ZeroPoints::Shared(zero_point), .. } => *zero_point,
            Values::Stored { zero_points: ZeroPoints::Stored(zeros), rows, .. } => {
                let &[length, stride] = rows;
                let at = if stride == 1 { group } else { group / length * stride + group % length };
                read_integer(zeros.info().data_type(), at_hand(zeros.data()), at) as i32
            }
        }
    }

    /// The zero point, if all groups have the same. It may have to compare them all.
    pub fn shared_zero_point(&self) -> Option<i32> {
        match &self.values {
            Values::Listed(lists) => lists.shared_zero_point(),
            Values::Stored { zero_points: ZeroPoints::Shared(zero_point), .. } => Some(*zero_point),
            Values::Stored { .. } => {
                let mut zero_points = (0..self.count).map(|group| self.zero_point(group));
                let first = zero_points.next().unwrap_or(0);
                zero_points.all(|zero_point| zero_point == first).then_some(first)
            }
        }
    }
}

/// The bytes of a constant that has been loaded, which cannot fail.
#[inline]
fn at_hand(constant: &Constant) -> &[u8] {
    constant.bytes().unwrap_or_default()
}

#[inline]
fn read_scale(scale_type: DataType, bytes: &[u8], index: usize) -> f32 {
    match scale_type {
        DataType::Float16 => f16::from_le_bytes(bytes.as_chunks().0[index]).to_f32(),
        DataType::BFloat16 => bf16::from_le_bytes(bytes.as_chunks().0[index]).to_f32(),
        _ => f32::from_le_bytes(bytes.as_chunks().0[index]),
    }
}

fn check_finite(scale_type: DataType, bytes: &[u8]) -> Result<()> {
    let (pairs, words) = (bytes.as_chunks().0, bytes.as_chunks().0);
    let invalid = match scale_type {
        DataType::Float16 => pairs.iter().position(|&it| !f16::from_le_bytes(it).is_finite()),
        DataType::BFloat16 => pairs.iter().position(|&it| !bf16::from_le_bytes(it).is_finite()),
        _ => words.iter().position(|&it| !f32::from_le_bytes(it).is_finite()),
    };
    let Some(index) = invalid else { return Ok(()) };
    Err(Error::Tensor(format!("{} is no valid scale", read_scale(scale_type, bytes, index))))
}
