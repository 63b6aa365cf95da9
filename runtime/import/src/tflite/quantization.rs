//! What the scales and zero points of a tensor mean, wherever they were stored.

use tenon_graph::{Granularity, Quantization};

use super::description::Declared;
use crate::Result;
use crate::lower::{bail, to_f64s, to_i64s, to_size};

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
        self.adopt(with_zero_points(granularity, scales, zero_points)?)
    }

    /// Gives it the scales and zero points that two other tensors hold.
    pub fn quantize_blocks(
        &mut self,
        blocks: Granularity,
        scales: &Self,
        zero_points: Option<&Self>,
    ) -> Result<()> {
        let Some(scales) = scales.value() else {
            bail!("the scales of its blocks are not constant")
        };
        let zero_points = match zero_points.map(Self::value) {
            None => Vec::new(),
            Some(Some(zero_points)) => to_i64s(&zero_points)?,
            Some(None) => bail!("the zero points of its blocks are not constant"),
        };
        let scales = to_f64s(&scales)?.into_iter().map(|scale| scale as f32).collect();
        self.adopt(with_zero_points(blocks, scales, &zero_points)?)
    }

    fn adopt(&mut self, quantization: Quantization) -> Result<()> {
        self.quantization = Some(quantization);
        let Ok(info) = self.info() else { return Ok(()) };
        match info.validate() {
            // The scales of a bias are never used, so writers are careless with them.
            Err(_) if info.data_type().bits() >= 32 => self.quantization = None,
            verdict => verdict?,
        }
        Ok(())
    }
}

/// One zero point stands for all groups, and none for zero.
fn with_zero_points(
    granularity: Granularity,
    scales: Vec<f32>,
    zero_points: &[i64],
) -> Result<Quantization> {
    let narrow = |&zero: &i64| {
        i32::try_from(zero).or_else(|_| bail!("the zero point {zero} is out of range"))
    };
    let mut zero_points = zero_points.iter().map(narrow).collect::<Result<Vec<_>>>()?;
    if zero_points.len() <= 1 {
        zero_points.resize(scales.len(), zero_points.first().copied().unwrap_or(0));
    }
    Ok(Quantization::new(granularity, scales, zero_points))
}
