//! Scales and zero points as constants, in the types that a model's file has them in.

use std::ops::RangeInclusive;
use std::sync::{Arc, OnceLock};

use super::listed::check_zero_point;
use crate::tensor::constant_tensor::id_from;
use crate::{Constant, ConstantTensor, DataType, Error, Result, TensorInfo};

/// The zero points that go with stored scales.
#[derive(Debug, Clone)]
pub enum ZeroPoints {
    /// One for all groups.
    Shared(i32),
    /// Integers in the shape of the scales, in a type whose values all fit the tensor's type and
    /// `i32`. The last axis may be longer, since files start each packed row at a whole byte. The
    /// extra elements are ignored.
    Stored(ConstantTensor),
}

#[derive(Debug)]
pub(super) struct Stored {
    pub scales: ConstantTensor,
    pub zero_points: ZeroPoints,
    /// Set once the scales have been found finite.
    pub checked: OnceLock<()>,
    /// Made only for those who ask for lists.
    pub scale_list: OnceLock<Vec<f32>>,
    pub zero_point_list: OnceLock<Vec<i32>>,
    /// Why a list could not be made, and the lists that were given out instead.
    pub failure: OnceLock<(Error, Vec<f32>, Vec<i32>)>,
}

impl Stored {
    pub fn new(scales: ConstantTensor, zero_points: ZeroPoints) -> Self {
        let (checked, scale_list, zero_point_list, failure) = Default::default();
        Self { scales, zero_points, checked, scale_list, zero_point_list, failure }
    }

    /// Takes finite scales without a copy. Equal lists get equal ids.
    pub fn from_list(scales: Vec<f32>, zero_point: i32) -> Self {
        struct Floats(Vec<f32>);

        impl AsRef<[u8]> for Floats {
            fn as_ref(&self) -> &[u8] {
                bytemuck::cast_slice(&self.0)
            }
        }

        let (info, scales) = (TensorInfo::new(DataType::Float32, [scales.len()]), Floats(scales));
        let data = Constant::with_id(id_from(scales.as_ref()), Arc::new(scales));
        let stored = Self::new(ConstantTensor { info, data }, ZeroPoints::Shared(zero_point));
        Self { checked: ().into(), ..stored }
    }

    pub fn count(&self) -> usize {
        self.scales.info().element_count()
    }

    /// How many scales a row has, and how far apart the rows of zero points start.
    pub fn rows(&self) -> [usize; 2] {
        let length = |tensor: &ConstantTensor| tensor.info().shape().last().copied().unwrap_or(1);
        match &self.zero_points {
            ZeroPoints::Stored(zeros) if length(zeros) != length(&self.scales) => {
                [length(&self.scales), length(zeros)]
            }
            _ => [1, 1],
        }
    }

    /// Checks all but the values of the constants, which it does not read.
    pub fn check(&self, groups: usize, range: RangeInclusive<i128>) -> Result<(), String> {
        use DataType::{BFloat16, Float16, Float32};
        let scales = self.scales.info();
        if !matches!(scales.data_type(), Float32 | Float16 | BFloat16) || self.count() != groups {
            return Err(format!("it needs {groups} scales of at most 32 bits, but has {scales}"));
        }
        let zeros = match &self.zero_points {
            ZeroPoints::Shared(zero_point) => return check_zero_point(*zero_point, &range),
            ZeroPoints::Stored(zeros) => zeros.info(),
        };
        let fits = |limit: &i128| range.contains(limit) && i32::try_from(*limit).is_ok();
        let is_inside = |own: RangeInclusive<i128>| fits(own.start()) && fits(own.end());
        let has_room = match (zeros.shape().split_last(), scales.shape().split_last()) {
            (Some((room, outer)), Some((needed, rows))) => outer == rows && room >= needed,
            _ => false,
        };
        let is_plain = zeros.quantization().is_none();
        if is_plain && has_room && zeros.data_type().integer_range().is_some_and(is_inside) {
            return Ok(());
        }
        Err(format!("{zeros} cannot be its zero points, with the scales {scales}"))
    }
}
