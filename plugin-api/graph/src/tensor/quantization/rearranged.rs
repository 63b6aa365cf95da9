//! The parameters of a quantized tensor in other arrangements. Nothing is read until it is loaded.

use super::{Form, Granularity, Quantization, ZeroPoints};
use crate::tensor::packing::write_bits;
use crate::{ConstantTensor, DataType, Result, TensorInfo};

impl Quantization {
    /// The same scales and zero points, one for each index along `axis`.
    #[doc(hidden)]
    #[must_use]
    pub fn along(&self, axis: usize) -> Self {
        let granularity = Granularity::Axis(axis);
        match &self.0.form {
            _ if self.granularity() == granularity => self.clone(),
            Form::Stored(stored) => Self::of(granularity, Form::Stored(stored.clone())),
            Form::Listed(it) => Self::new(granularity, it.scales.clone(), it.zero_points.clone()),
        }
    }

    /// The quantization of the transpose of `matrix`, which is valid and has this one.
    pub(crate) fn transposed(&self, matrix: &TensorInfo) -> Result<Self> {
        let (axis, size) = match self.granularity() {
            Granularity::Tensor => return Ok(self.clone()),
            Granularity::Axis(axis) => return Ok(self.along(1 - axis)),
            Granularity::Block { axis, size } => (axis, size),
        };
        let mut grid = [matrix.shape()[0], matrix.shape()[1]];
        grid[axis] = grid[axis].div_ceil(size);
        let scales = self.scale_tensor(&grid)?.transposed_as(grid);
        let zero_points = match self.zero_point_tensor(matrix.data_type(), &grid) {
            ZeroPoints::Stored(zeros) => ZeroPoints::Stored(zeros.transposed_as(grid)),
            shared => shared,
        };
        Ok(Self::stored(Granularity::Block { axis: 1 - axis, size }, scales, zero_points))
    }

    /// The scales as a constant of `shape`, which has an element for each group.
    pub(crate) fn scale_tensor(&self, shape: &[usize]) -> Result<ConstantTensor> {
        if let Form::Stored(stored) = &self.0.form {
            let scales = &stored.scales;
            return ConstantTensor::new(scales.info().with_shape(shape), scales.data().clone());
        }
        let (lists, info) = (self.clone(), TensorInfo::new(DataType::Float32, shape));
        Ok(ConstantTensor::derived(("scales", self.identity()), info, move |bytes| {
            bytes.copy_from_slice(bytemuck::cast_slice(lists.scales()));
            Ok(())
        }))
    }

    /// The zero points, if they may differ, as a constant of `shape` in a type that holds them.
    pub(crate) fn zero_point_tensor(&self, data_type: DataType, shape: &[usize]) -> ZeroPoints {
        if let Some(zero_point) = self.shared_zero_point() {
            return ZeroPoints::Shared(zero_point);
        }
        let (source, info) = (self.clone(), TensorInfo::new(data_type, shape));
        let fill = move |bytes: &mut [u8]| {
            let source = source.load()?;
            for group in 0..source.group_count() {
                write_bits(bytes, data_type.bits(), group, source.zero_point(group) as u64);
            }
            Ok(())
        };
        ZeroPoints::Stored(ConstantTensor::derived(("zero points", self.identity()), info, fill))
    }
}
