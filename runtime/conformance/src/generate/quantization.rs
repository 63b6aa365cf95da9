//! The quantization of a case's tensors, and the weights of its sums.
//!
//! Real values span about ±4, and weights keep them there, so that few results saturate.

use tenon::graph::{Granularity, Quantization, Result, TensorId, ZeroPoints};
use tenon::{DataType, TensorInfo};

use super::builder::{CaseBuilder, unusable};
use super::fill::{Fill, Values, specials};
use crate::numbers::from_stored;
use crate::recipe::Elements;

/// Which scales a layer is tried with.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Scales {
    /// Also tiny and huge ones, and ratios far from 1.
    Extreme,
    Moderate,
    /// Powers of two, so that a function with jumps has the same arguments in any precision.
    Dyadic,
}

/// With more terms than this, a sum of products of 8 bits might not fit in 32.
const MOST_TERMS: usize = 1 << 15;
/// The scale of a channel that training has killed is up to this many powers of two too small.
pub(crate) const FAINTEST: usize = 30;

fn limits(data_type: DataType) -> [i64; 3] {
    let (least, most) = data_type.integer_range().map_or((0, 1), |range| range.into_inner());
    [least, (least + most + 1) / 2, most].map(|limit| limit as i64)
}

impl CaseBuilder {
    /// A tensor of the case's elements, with a scale and zero point of its own.
    pub fn tensor(&mut self, role: &str, shape: &[usize]) -> TensorInfo {
        self.tensor_of(self.elements, role, shape)
    }

    pub fn tensor_of(&mut self, elements: Elements, role: &str, shape: &[usize]) -> TensorInfo {
        let info = TensorInfo::new(elements.data_type, shape);
        if !elements.quantized {
            return info;
        }
        let name = format!("{role}_scale");
        let mut factor = match self.scales {
            Scales::Dyadic => self.sampler.pick(&name, &[1.0, 0.5, 2.0]),
            _ => self.sampler.pick(&name, &[1.0, 0.73, 1.37, 0.5, 2.1, 0.9, 1.11, 3.0]),
        };
        let [least, middle, most] = limits(elements.data_type);
        let near = |share: i64| middle + (most - middle) * share / 128;
        let name = format!("{role}_zero");
        let zero_point = match elements.data_type.bits() {
            32.. => 0,
            16 => self.sampler.seldom(4, &name, &[middle, near(3), near(-41), least, most]),
            _ if self.is_chain => self.sampler.pick(&name, &[middle, near(3), near(-41), least]),
            _ => self.sampler.pick(&name, &[middle, near(3), near(-41), near(77), least, most]),
        };
        if self.scales == Scales::Extreme {
            factor *= self.sampler.seldom(8, "magnitude", &[1.0, 3e-4, 1e-9, 700.0, 1e9]);
            factor *= self.sampler.seldom(10, &format!("{role}_ratio"), &[1.0, 0.07, 13.0, 40.0]);
        }
        let scale = factor * 8.0 / (most - least + 1) as f32;
        info.with_quantization(Quantization::per_tensor(scale, zero_point as i32))
    }

    /// `info` with a scale for each index along `axis`, or for each block along it. A tensor
    /// that is too large is left as it is, and is refused when it is added.
    pub fn in_groups(&mut self, info: TensorInfo, axis: usize, block: Option<usize>) -> TensorInfo {
        if self.afford_tensor(&info).is_err() {
            return info;
        }
        let Some((scale, zero_point)) = info.uniform_quantization() else { return info };
        let along = info.shape()[axis];
        let (granularity, count) = match block {
            None => (Granularity::Axis(axis), along),
            Some(size) => (
                Granularity::Block { axis, size },
                info.element_count().checked_div(along).unwrap_or(0) * along.div_ceil(size),
            ),
        };
        let factors: &[f32] = match self.scales {
            Scales::Dyadic => &[0.5, 1.0, 2.0],
            _ => &[0.3, 0.55, 0.8, 1.0, 1.15, 1.4],
        };
        let scales =
            (0..count).map(|_| scale * factors[self.data.usize(..factors.len())]).collect();
        let [least, _, most] = limits(info.data_type());
        let spread = if self.sampler.one_in(4, "zero_per_group") { 3 } else { 0 };
        let zero = |_| (i64::from(zero_point) + self.data.i64(-spread..=spread)).clamp(least, most);
        let zero_points = (0..count).map(zero).map(|zero| zero as i32).collect();
        info.with_quantization(Quantization::new(granularity, scales, zero_points))
    }

    /// A matrix with scales by row or by block, which half of the time are stored in constants.
    pub fn in_any_form(&mut self, info: TensorInfo) -> TensorInfo {
        use DataType::{BFloat16, Float16, Float32};
        let Some(lists) = info.quantization().filter(|it| it.uniform().is_none()) else {
            return info;
        };
        let types = [None, None, None, Some(Float32), Some(Float16), Some(BFloat16)];
        let Some(scale_type) = self.sampler.pick("stored_scales", &types) else { return info };
        let rows = info.shape()[0];
        let count = lists.group_count().checked_div(rows).unwrap_or(0);
        let scales = Vec::from_iter(lists.scales().iter().map(|&scale| scale.into()));
        let scales = from_stored(&TensorInfo::new(scale_type, [rows, count]), &scales);
        let zero_points = lists.shared_zero_point().map_or_else(
            || {
                let padded = count + usize::from(self.sampler.flag("padded_zero_points"));
                let mut values = vec![0.0; rows * padded];
                for (group, &zero_point) in lists.zero_points().iter().enumerate() {
                    values[group / count * padded + group % count] = zero_point.into();
                }
                let zeros = TensorInfo::new(info.data_type(), [rows, padded]);
                ZeroPoints::Stored(from_stored(&zeros, &values).into())
            },
            ZeroPoints::Shared,
        );
        let stored = Quantization::stored(lists.granularity(), scales.into(), zero_points);
        info.with_quantization(stored)
    }

    /// The values of the input of a weighted sum.
    pub fn summands(&mut self, specials: &[f64]) -> Fill {
        if self.has_ends() { Values::Ends.into() } else { self.spiced(Values::Any, specials) }
    }

    fn has_ends(&mut self) -> bool {
        self.elements.quantized && !self.is_chain && self.sampler.one_in(8, "ends")
    }

    /// The weights of sums of `terms` terms with their results along `axis`, and perhaps a bias.
    pub fn weights(
        &mut self,
        input: TensorId,
        shape: &[usize],
        axis: usize,
        terms: usize,
    ) -> Result<Vec<TensorId>> {
        if terms > MOST_TERMS {
            return Err(unusable("too many terms"));
        }
        let reach = 1.5 / (terms.max(1) as f64).sqrt();
        let (info, fill) = if self.elements.quantized {
            // Terms of one sign make a sum grow with their number, and not with its root.
            let is_one_sided = !self.is_chain && self.sampler.one_in(12, "one_sided");
            let reach = if is_one_sided { 1.0 / terms.max(1) as f64 } else { reach };
            let (info, fill) = self.quantized_weights(shape, axis, reach);
            let [_, middle, most] = limits(info.data_type()).map(i128::from);
            let upper = Values::Stored((middle + most) / 2, most).into();
            (self.fainter(info), if is_one_sided { upper } else { fill })
        } else {
            let fill = self.spiced(Values::Within(-reach, reach), specials::TINY);
            (self.tensor("weights", shape), fill)
        };
        let weights = self.parameter("weights", info, fill)?;
        let mut operands = vec![input, weights];
        if self.sampler.number("bias", 0..=1, |rng| usize::from(rng.u8(..4) > 0)) == 1 {
            operands.push(self.bias(input, weights, shape[axis], terms)?);
        }
        Ok(operands)
    }

    pub fn quantized_weights(
        &mut self,
        shape: &[usize],
        axis: usize,
        reach: f64,
    ) -> (TensorInfo, Fill) {
        let is_unsigned =
            (self.elements.data_type == DataType::Uint8) != self.sampler.one_in(6, "mixed_signs");
        let data_type = if is_unsigned { DataType::Uint8 } else { DataType::Int8 };
        let [least, middle, most] = limits(data_type);
        let offset = self.sampler.seldom(3, "weights_zero", &[0, 5, -23, -128, 127]);
        let quantization = Quantization::per_tensor(reach as f32 / 127.0, (middle + offset) as i32);
        let mut info = TensorInfo::new(data_type, shape).with_quantization(quantization);
        if self.sampler.flag("per_channel") {
            info = self.in_groups(info, axis, None);
        }
        // Symmetric weights usually leave out the least value.
        let usual = Values::Stored((least + i64::from(offset == 0)).into(), most.into());
        (info, if self.has_ends() { Values::Ends } else { usual }.into())
    }

    /// Weights with tiny scales, as dead channels have. Their biases keep their real size, and so
    /// are huge as stored, and their multipliers may fall below 2^-31.
    fn fainter(&mut self, info: TensorInfo) -> TensorInfo {
        let Some(old) = info.quantization().filter(|_| !self.is_chain) else { return info };
        let draw =
            |rng: &mut fastrand::Rng| if rng.u8(..8) == 0 { rng.usize(..=FAINTEST) } else { 0 };
        let most = self.sampler.number("faint", 0..=FAINTEST, draw);
        if most == 0 {
            return info;
        }
        let is_uniform = old.uniform().is_some();
        let lower = |scale: &f32| {
            let shift = if is_uniform { most } else { self.data.usize(..=most) };
            scale / (shift as f32).exp2()
        };
        let scales = old.scales().iter().map(lower).collect();
        let new = Quantization::new(old.granularity(), scales, old.zero_points().to_vec());
        info.with_quantization(new)
    }

    fn bias(
        &mut self,
        x: TensorId,
        weights: TensorId,
        count: usize,
        terms: usize,
    ) -> Result<TensorId> {
        let (x, weights) = (self.builder.info(x).clone(), self.builder.info(weights).clone());
        let (Some((scale, _)), Some(theirs)) = (x.uniform_quantization(), weights.quantization())
        else {
            return self.parameter("bias", x.with_shape([count]), Values::Within(-1.0, 1.0));
        };
        let is_wide = (x.data_type().bits() > 8) != self.sampler.one_in(6, "other_bias_type");
        let granularity = theirs.uniform().map_or(Granularity::Axis(0), |_| Granularity::Tensor);
        let scales = Vec::from_iter(theirs.scales().iter().map(|weight| weight * scale));
        let zero_points = vec![0; scales.len()];
        let quantization = Quantization::new(granularity, scales, zero_points);
        let info =
            TensorInfo::new(if is_wide { DataType::Int64 } else { DataType::Int32 }, [count])
                .with_quantization((!self.sampler.one_in(6, "plain_bias")).then_some(quantization));
        // Room is left for the sum, so that 32 bits hold the total.
        let room = f64::from(i32::MAX) - terms as f64 * 255.0 * 255.0;
        let most = if is_wide && x.data_type().bits() > 8 { 47f64.exp2() } else { room };
        let steps = f64::from(x.data_type().bits() as u32 - 3).exp2();
        let draw =
            |scale: &f32| (steps / f64::from(*scale)).min(most) * (2.0 * self.data.f64() - 1.0);
        let values = Vec::from_iter(theirs.scales().iter().cycle().take(count).map(draw));
        self.parameter("bias", info.clone(), Values::Given(from_stored(&info, &values)))
    }
}
