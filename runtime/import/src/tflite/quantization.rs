//! What the scales and zero points of a tensor mean, wherever they were stored.

use tenon_graph::{ConstantTensor, DataType, Granularity, Quantization, TensorInfo, ZeroPoints};

use super::description::Declared;
use crate::Result;
use crate::budget::{Budget, Effort, try_collect};
use crate::error::{bail, ensure};
use crate::lower::{
    BYTES_PER_SCALE, stored_scales, to_f32s, to_f64s, to_i64s, to_size, zero_points_for,
};

impl Declared {
    /// Gives it one scale, or one for each index along `axis`.
    pub fn quantize(&mut self, scales: Vec<f32>, zero_points: &[i64], axis: i32) -> Result<()> {
        let granularity = match scales[..] {
            // A scale of zero is how converters write "not quantized".
            [] | [0.0] => return Ok(()),
            [_] => Granularity::Tensor,
            // Old converters give a bias the axis of its weights.
            _ if self.shape.len() == 1 => Granularity::Axis(0),
            _ => Granularity::Axis(to_size(axis.into())?),
        };
        self.adopt(granularity, scales, zero_points)
    }

    /// Gives it the scales and zero points that two other tensors hold.
    pub(super) fn quantize_blocks(
        &mut self,
        blocks: Granularity,
        scales: &Self,
        zero_points: Option<&Self>,
        budget: &Budget,
    ) -> Result<()> {
        let scale_type = scales.data_type()?;
        ensure!(scale_type.is_float(), "the scales of its blocks are {scale_type}, not floats");
        if let Some(quantization) = self.stored_blocks(blocks, scales, zero_points) {
            self.quantization = Some(quantization);
            return Ok(());
        }
        for part in zero_points.into_iter().chain([scales]) {
            budget.keep(part.element_count().saturating_mul(BYTES_PER_SCALE / 2))?;
        }
        let Some(scales) = scales.value()? else {
            bail!("the scales of its blocks are not constant")
        };
        let zero_points = match zero_points.map(Self::value).transpose()? {
            None => Vec::new(),
            Some(Some(zero_points)) => to_f64s(&zero_points)?,
            Some(None) => bail!("the zero points of its blocks are not constant"),
        };
        if zero_points.iter().all(|zero| zero.fract() == 0.0) {
            let whole = try_collect(zero_points.iter().map(|&zero| zero as i64))?;
            return self.adopt(blocks, to_f32s(&scales)?, &whole);
        }
        self.adopt(blocks, to_f32s(&scales)?, &[])?;
        self.dequantize(&zero_points, budget)
    }

    /// A valid quantization whose parameters stay in the file, if their types allow that.
    fn stored_blocks(
        &self,
        blocks: Granularity,
        scales: &Self,
        zero_points: Option<&Self>,
    ) -> Option<Quantization> {
        let plain = |tensor: &Self| Some(TensorInfo::new(tensor.data_type().ok()?, &tensor.shape));
        let constant = |it: &Self| ConstantTensor::new(plain(it)?, it.data.clone()?).ok();
        let zero_points = match zero_points {
            Some(zero_points) => ZeroPoints::Stored(constant(zero_points)?),
            None => ZeroPoints::Shared(0),
        };
        let quantization = stored_scales(blocks, constant(scales)?, zero_points).ok()?;
        let info = plain(self)?.with_quantization(quantization.clone());
        info.validate().is_ok().then_some(quantization)
    }

    /// Dequantizes a block-quantized constant at load. This is for fractional zero points, which
    /// layers do not support.
    fn dequantize(&mut self, zero_points: &[f64], budget: &Budget) -> Result<()> {
        let (Some(stored), Some(quantization)) = (self.value()?, &self.quantization) else {
            bail!("its zero points are fractions, which only constant weights can have")
        };
        let (Granularity::Block { axis, size }, true) =
            (quantization.granularity(), self.is_quantized())
        else {
            bail!("its zero points are fractions, which only integers in blocks can have")
        };
        let (scales, found) = (quantization.scales(), zero_points.len());
        ensure!(
            found == 1 || found == scales.len(),
            "it has {} scales, but {found} zero points",
            scales.len()
        );
        budget.spend(Effort::Copy, self.element_count())?;
        let mut real = budget.zeros(&self.name, TensorInfo::new(DataType::Float32, &self.shape))?;
        let (length, inner) = (self.shape[axis], self.shape[axis + 1..].iter().product::<usize>());
        let values = real.as_mut_slice::<f32>()?.iter_mut().zip(to_i64s(&stored)?);
        for (index, (value, stored)) in values.enumerate() {
            let (outer, along) = (index / inner / length, index / inner % length);
            let block = (outer * length.div_ceil(size) + along / size) * inner + index % inner;
            let zero_point = zero_points[block % found];
            *value = ((stored as f64 - zero_point) * f64::from(scales[block])) as f32;
        }
        *self = Self::constant(&self.name, real);
        Ok(())
    }

    fn adopt(&mut self, groups: Granularity, scales: Vec<f32>, zero_points: &[i64]) -> Result<()> {
        let zero_points = zero_points_for(&scales, zero_points)?;
        self.quantization = Some(Quantization::new(groups, scales, zero_points));
        let Ok(info) = self.info() else { return Ok(()) };
        match info.validate() {
            // The scales of a bias are never used, so writers are careless with them.
            Err(_) if info.data_type().bits() >= 32 => self.quantization = None,
            verdict => verdict?,
        }
        Ok(())
    }
}
