//! The description of a tensor, without its data.

use std::fmt;

use smallvec::SmallVec;

use super::{DataType, Granularity, Quantization};
use crate::schema::Level;
use crate::{Error, Result};

/// A tensor's size along each axis, outermost first. Usual ranks need no allocation.
pub type Shape = SmallVec<[usize; 6]>;

/// Low enough that no sum of a few sizes in bytes overflows. With 32-bit addresses, it still admits
/// the embedding tables of small language models.
const MOST_ELEMENTS: usize = 1 << if usize::BITS < 64 { 27 } else { 48 };
/// A set of axes fits in a word.
const MOST_AXES: usize = 64;

/// A tensor's element type, fixed shape and quantization. Its data is dense and row-major.
#[derive(Debug, PartialEq, Eq)]
pub struct TensorInfo {
    data_type: DataType,
    shape: Shape,
    quantization: Option<Quantization>,
}

impl Clone for TensorInfo {
    /// Planning clones many of these, and a derived `clone` would copy the shape size by size.
    #[inline]
    fn clone(&self) -> Self {
        self.with_shape(&self.shape)
    }
}

impl TensorInfo {
    /// A tensor without quantization.
    pub fn new(data_type: DataType, shape: impl AsRef<[usize]>) -> Self {
        Self { data_type, shape: Shape::from_slice(shape.as_ref()), quantization: None }
    }

    /// The same tensor with this quantization, or none.
    #[must_use]
    pub fn with_quantization(self, quantization: impl Into<Option<Quantization>>) -> Self {
        Self { quantization: quantization.into(), ..self }
    }

    /// A tensor of the same elements in another shape.
    #[must_use]
    pub fn with_shape(&self, shape: impl AsRef<[usize]>) -> Self {
        let (data_type, quantization) = (self.data_type, self.quantization.clone());
        Self { data_type, shape: Shape::from_slice(shape.as_ref()), quantization }
    }

    /// How an element is stored.
    pub fn data_type(&self) -> DataType {
        self.data_type
    }

    /// The size along each axis.
    pub fn shape(&self) -> &[usize] {
        &self.shape
    }

    /// The number of axes.
    pub fn rank(&self) -> usize {
        self.shape.len()
    }

    /// What the stored integers stand for, if they are quantized.
    pub fn quantization(&self) -> Option<&Quantization> {
        self.quantization.as_ref()
    }

    /// The scale and zero point, if the tensor is quantized and all of it shares them.
    pub fn uniform_quantization(&self) -> Option<(f32, i32)> {
        self.quantization.as_ref()?.uniform()
    }

    /// The number of elements.
    pub fn element_count(&self) -> usize {
        self.shape.iter().fold(1, |count, &size| count.saturating_mul(size))
    }

    /// The number of elements if empty axes count as one, which no product of sizes exceeds.
    #[doc(hidden)]
    pub fn extent(&self) -> usize {
        self.shape.iter().fold(1, |count, &size| count.saturating_mul(size.max(1)))
    }

    /// The size of the data.
    pub fn byte_size(&self) -> usize {
        self.data_type.size_of(self.element_count())
    }

    /// Whether the two have one data type and quantization, whatever their shapes.
    #[doc(hidden)]
    pub fn has_elements_of(&self, other: &Self) -> bool {
        self.data_type == other.data_type && self.quantization == other.quantization
    }

    /// The ABI level that a backend needs to understand the data type and the quantization.
    #[doc(hidden)]
    pub fn level(&self) -> Level {
        // A new field or granularity does not compile until it has been given a level here.
        // Stored scales need none: a receiver of level 1 is sent them as lists.
        let Self { data_type, shape: _, quantization } = self;
        let quantization = match quantization.as_ref().map(Quantization::granularity) {
            None | Some(Granularity::Tensor | Granularity::Axis(_) | Granularity::Block { .. }) => {
                1
            }
        };
        data_type.level().max(quantization)
    }

    /// Checks that the rank and size are addressable and that the quantization fits the shape and type.
    pub fn validate(&self) -> Result<()> {
        let invalid = |reason: String| Error::Tensor(format!("invalid tensor {self}: {reason}"));
        if self.rank() > MOST_AXES {
            let rank = self.rank();
            return Err(Error::Tensor(format!(
                "a tensor has {rank} axes; {MOST_AXES} is the most"
            )));
        }
        if self.extent() > MOST_ELEMENTS {
            return Err(invalid("it is too large to address".into()));
        }
        match &self.quantization {
            Some(quantization) => quantization.check(self.data_type, &self.shape).map_err(invalid),
            None => Ok(()),
        }
    }

    /// Checks that `bytes` has this tensor's size and its elements' alignment.
    pub(crate) fn check_data(&self, bytes: &[u8]) -> Result<()> {
        self.validate()?;
        let (needed, found) = (self.byte_size(), bytes.len());
        if needed != found {
            return Err(Error::Tensor(format!("{self} needs {needed} bytes, but has {found}")));
        }
        if found > 0 && !bytes.as_ptr().addr().is_multiple_of(self.data_type.alignment()) {
            return Err(Error::Tensor(format!(
                "the data of {self} is not aligned to its elements"
            )));
        }
        Ok(())
    }
}

impl fmt::Display for TensorInfo {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}{:?}", self.data_type, self.shape)?;
        let Some(quantization) = &self.quantization else { return Ok(()) };
        match (quantization.uniform(), quantization.granularity()) {
            (Some((scale, zero)), _) => write!(f, " (scale {scale}, zero point {zero})"),
            (_, Granularity::Axis(axis)) => write!(f, " (quantized along axis {axis})"),
            (_, Granularity::Block { axis, size }) => {
                write!(f, " (quantized in blocks of {size} along axis {axis})")
            }
            (None, Granularity::Tensor) => write!(f, " (quantized)"),
        }
    }
}
