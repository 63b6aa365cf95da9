//! How stored integers stand for real numbers.

use std::sync::{Arc, OnceLock};

use super::DataType;

const LONGEST_BLOCK: usize = i32::MAX as usize;

/// Which elements share a scale and a zero point.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Granularity {
    /// All of them.
    Tensor,
    /// Those at one index along this axis.
    Axis(usize),
    /// Blocks of `size` consecutive elements along `axis`. The scales form a tensor of the same
    /// shape, except that the size of that axis is divided by `size`, rounding up.
    Block {
        /// The axis that the blocks lie along.
        axis: usize,
        /// The length of a block.
        size: usize,
    },
}

/// An affine quantization: `real = scale * (stored - zero_point)`. Cheap to clone.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Quantization(Arc<Parameters>);

#[derive(Debug)]
struct Parameters {
    granularity: Granularity,
    scales: Vec<f32>,
    zero_points: Vec<i32>,
    // Found once, since a language model's millions of scales are validated at every new shape.
    invalid_scale: Option<f32>,
    extreme_zero_points: [i32; 2],
    digest: OnceLock<[u8; 32]>,
}

impl PartialEq for Parameters {
    fn eq(&self, other: &Self) -> bool {
        (self.granularity, &self.scales, &self.zero_points)
            == (other.granularity, &other.scales, &other.zero_points)
    }
}

// Validated scales are never NaN. `Eq` lets the `Arc` compare by address first.
impl Eq for Parameters {}

impl Quantization {
    /// One scale and one zero point for each group of elements.
    pub fn new(granularity: Granularity, scales: Vec<f32>, zero_points: Vec<i32>) -> Self {
        // Block quantizers use the sign of a scale, and pruned channels have a scale of zero.
        let positive = granularity == Granularity::Tensor;
        let invalid_scale =
            scales.iter().copied().find(|s| !s.is_finite() || (positive && *s <= 0.0));
        let extreme_zero_points =
            zero_points.iter().fold([0, 0], |[least, most], &z| [z.min(least), z.max(most)]);
        Self(Arc::new(Parameters {
            granularity,
            scales,
            zero_points,
            invalid_scale,
            extreme_zero_points,
            digest: OnceLock::new(),
        }))
    }

    /// One scale and zero point for the whole tensor.
    pub fn per_tensor(scale: f32, zero_point: i32) -> Self {
        Self::new(Granularity::Tensor, vec![scale], vec![zero_point])
    }

    /// Which elements share a scale.
    pub fn granularity(&self) -> Granularity {
        self.0.granularity
    }

    /// The scale of each group.
    pub fn scales(&self) -> &[f32] {
        &self.0.scales
    }

    /// The zero point of each group.
    pub fn zero_points(&self) -> &[i32] {
        &self.0.zero_points
    }

    /// The scale and zero point, if the whole tensor shares them.
    pub fn uniform(&self) -> Option<(f32, i32)> {
        match (self.granularity(), self.scales(), self.zero_points()) {
            (Granularity::Tensor, &[scale], &[zero_point]) => Some((scale, zero_point)),
            _ => None,
        }
    }

    /// A hash of the scales and zero points. `hash` runs once, and its result is kept for all clones.
    #[doc(hidden)]
    pub fn digest(&self, hash: impl FnOnce() -> [u8; 32]) -> &[u8; 32] {
        self.0.digest.get_or_init(hash)
    }

    pub(super) fn check(&self, data_type: DataType, shape: &[usize]) -> Result<(), String> {
        let range = data_type.integer_range().ok_or("only integers can be quantized")?;
        if let Granularity::Block { size, .. } = self.granularity()
            && !(1..=LONGEST_BLOCK).contains(&size)
        {
            return Err(format!("blocks of {size} elements are out of range"));
        }
        let groups = self.group_count(shape).ok_or("its quantization has no such axis")?;
        let (scales, zero_points) = (self.scales(), self.zero_points());
        if scales.len() != groups || zero_points.len() != groups {
            return Err(format!(
                "it needs {groups} scales and zero points, but has {} and {}",
                scales.len(),
                zero_points.len()
            ));
        }
        if let Some(scale) = self.0.invalid_scale {
            return Err(format!("{scale} is no valid scale"));
        }
        match self.0.extreme_zero_points.into_iter().find(|&zero| !range.contains(&zero.into())) {
            Some(zero_point) => Err(format!("the zero point {zero_point} is out of range")),
            None => Ok(()),
        }
    }

    fn group_count(&self, shape: &[usize]) -> Option<usize> {
        match self.granularity() {
            Granularity::Tensor => Some(1),
            Granularity::Axis(axis) => shape.get(axis).copied(),
            Granularity::Block { axis, size } => (axis < shape.len()).then(|| {
                let blocks =
                    |(i, &n): (usize, &usize)| if i == axis { n.div_ceil(size) } else { n };
                shape.iter().enumerate().map(blocks).product()
            }),
        }
    }
}
