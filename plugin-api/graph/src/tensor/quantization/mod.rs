//! How stored integers stand for real numbers.

mod as_lists;
mod listed;
mod loaded;
mod rearranged;
mod stored;

use std::sync::{Arc, OnceLock};

use listed::Listed;
pub use loaded::LoadedQuantization;
use stored::Stored;
pub use stored::ZeroPoints;

use super::constant_tensor::id_from;
use super::{Constant, ConstantTensor, DataType};
use crate::Result;

const LONGEST_BLOCK: usize = i32::MAX as usize;

/// More scales than this become a constant, so that a new shape does not copy them across the ABI.
const LONGEST_LIST: usize = 256;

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
///
/// Its parameters are either lists, or [stored](Self::stored) in constants that may still lie in
/// the model's file. [`load`](Self::load) reads both forms.
#[derive(Debug, Clone)]
pub struct Quantization(Arc<Parameters>);

// Stored scales hide their source behind a trait, but no panic can leave them half changed.
impl std::panic::UnwindSafe for Quantization {}
impl std::panic::RefUnwindSafe for Quantization {}

#[derive(Debug)]
struct Parameters {
    granularity: Granularity,
    form: Form,
    identity: OnceLock<u64>,
}

#[derive(Debug)]
enum Form {
    Listed(Listed),
    Stored(Arc<Stored>),
}

/// Compares the values, whatever their form. It reads constants only if their ids differ.
impl PartialEq for Quantization {
    fn eq(&self, other: &Self) -> bool {
        if Arc::ptr_eq(&self.0, &other.0) {
            return true;
        }
        if (self.granularity(), self.group_count()) != (other.granularity(), other.group_count()) {
            return false;
        }
        if let (Form::Listed(a), Form::Listed(b)) = (&self.0.form, &other.0.form) {
            return a.scales == b.scales && a.zero_points == b.zero_points;
        }
        let are_equal = |a: LoadedQuantization, b: LoadedQuantization| {
            let is_same = |at| (a.scale(at), a.zero_point(at)) == (b.scale(at), b.zero_point(at));
            (0..a.group_count()).all(is_same)
        };
        self.identity() == other.identity()
            || (self.has_whole_lists() && other.has_whole_lists())
                && self.load().is_ok_and(|a| other.load().is_ok_and(|b| are_equal(a, b)))
    }
}

// Validated scales are never NaN.
impl Eq for Quantization {}

impl Quantization {
    /// One scale and one zero point for each group of elements.
    pub fn new(granularity: Granularity, scales: Vec<f32>, zero_points: Vec<i32>) -> Self {
        let listed = Listed::new(granularity, scales, zero_points);
        let count = listed.scales.len();
        let is_valid = listed.invalid_scale.is_none() && listed.zero_points.len() == count;
        let form = match listed.shared_zero_point() {
            Some(zero_point) if is_valid && count > LONGEST_LIST => {
                Form::Stored(Stored::from_list(listed.scales, zero_point).into())
            }
            _ => Form::Listed(listed),
        };
        Self::of(granularity, form)
    }

    /// One scale and zero point for the whole tensor.
    pub fn per_tensor(scale: f32, zero_point: i32) -> Self {
        Self::new(Granularity::Tensor, vec![scale], vec![zero_point])
    }

    /// Parameters by axis or by block that stay in constants, which are not read until they are
    /// loaded. The scales are `Float32`, `Float16` or `BFloat16`, one for each group, in any shape.
    pub fn stored(
        granularity: Granularity,
        scales: ConstantTensor,
        zero_points: ZeroPoints,
    ) -> Self {
        Self::of(granularity, Form::Stored(Stored::new(scales, zero_points).into()))
    }

    fn of(granularity: Granularity, form: Form) -> Self {
        Self(Arc::new(Parameters { granularity, form, identity: OnceLock::new() }))
    }

    /// Which elements share a scale.
    pub fn granularity(&self) -> Granularity {
        self.0.granularity
    }

    /// The number of scales.
    pub fn group_count(&self) -> usize {
        match &self.0.form {
            Form::Listed(listed) => listed.scales.len(),
            Form::Stored(stored) => stored.count(),
        }
    }

    /// Equal identities mean equal granularities, scales and zero points. A tensor's identity is the
    /// same at every shape of a network, so a backend can key its packed weights by it and by
    /// [`Constant::id`]. It reads no constant.
    pub fn identity(&self) -> u64 {
        *self.0.identity.get_or_init(|| match &self.0.form {
            Form::Listed(Listed { scales, zero_points, .. }) => {
                id_from((self.granularity(), bytemuck::cast_slice::<_, u32>(scales), zero_points))
            }
            Form::Stored(stored) => {
                let key = |it: &ConstantTensor| (it.data().id(), it.info().data_type() as u32);
                let zero_points = match &stored.zero_points {
                    ZeroPoints::Shared(zero_point) => Err(zero_point),
                    ZeroPoints::Stored(zeros) => Ok((key(zeros), stored.rows())),
                };
                id_from((self.granularity(), key(&stored.scales), zero_points))
            }
        })
    }

    /// The scales and zero points, which stay in memory for as long as the result. It fails only
    /// for stored ones: if memory runs out, the model's file has changed, or a scale is not finite.
    pub fn load(&self) -> Result<LoadedQuantization> {
        LoadedQuantization::new(self)
    }

    /// The scale and zero point, if the whole tensor shares them.
    pub fn uniform(&self) -> Option<(f32, i32)> {
        let Form::Listed(listed) = &self.0.form else { return None };
        match (self.granularity(), &listed.scales[..], &listed.zero_points[..]) {
            (Granularity::Tensor, &[scale], &[zero_point]) => Some((scale, zero_point)),
            _ => None,
        }
    }

    /// The zero point of all groups, if it is known without reading a constant that they share one.
    pub fn shared_zero_point(&self) -> Option<i32> {
        match &self.0.form {
            Form::Listed(listed) => listed.shared_zero_point(),
            Form::Stored(stored) => match stored.zero_points {
                ZeroPoints::Shared(zero_point) => Some(zero_point),
                ZeroPoints::Stored(_) => None,
            },
        }
    }

    /// The scales and the zero points, if they are stored.
    pub fn as_stored(&self) -> Option<(&ConstantTensor, &ZeroPoints)> {
        let Form::Stored(stored) = &self.0.form else { return None };
        Some((&stored.scales, &stored.zero_points))
    }

    /// The constants that hold stored parameters.
    #[doc(hidden)]
    pub fn constants(&self) -> impl Iterator<Item = &Constant> {
        let tensors = match self.as_stored() {
            Some((scales, ZeroPoints::Stored(zeros))) => [Some(scales), Some(zeros)],
            stored => [stored.map(|(scales, _)| scales), None],
        };
        tensors.into_iter().flatten().map(ConstantTensor::data)
    }

    /// Lists that have not been validated may differ in length.
    fn has_whole_lists(&self) -> bool {
        !matches!(&self.0.form, Form::Listed(it) if it.scales.len() != it.zero_points.len())
    }

    pub(super) fn check(&self, data_type: DataType, shape: &[usize]) -> Result<(), String> {
        let range = data_type.integer_range().ok_or("only integers can be quantized")?;
        if let Granularity::Block { size, .. } = self.granularity()
            && !(1..=LONGEST_BLOCK).contains(&size)
        {
            return Err(format!("blocks of {size} elements are out of range"));
        }
        let groups = self.groups_in(shape).ok_or("its quantization has no such axis")?;
        match &self.0.form {
            Form::Listed(listed) => listed.check(groups, range),
            Form::Stored(_) if self.granularity() == Granularity::Tensor => {
                Err("a scale for the whole tensor must be a list of one".into())
            }
            Form::Stored(stored) => stored.check(groups, range),
        }
    }

    fn groups_in(&self, shape: &[usize]) -> Option<usize> {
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
