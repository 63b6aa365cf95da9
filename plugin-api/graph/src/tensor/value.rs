//! Tensors with their data, owned or borrowed.

use std::fmt;
use std::ops::Range;

use super::{DataType, Element, TensorInfo};
use crate::{Error, Result};

const ALIGNMENT: usize = 64;

/// A tensor that owns its data, which is aligned to 64 bytes.
///
/// Making one fails if memory runs out. Only `clone` aborts then, as a `Vec`'s does;
/// [`TensorView::to_tensor`] is the copy that can fail.
pub struct Tensor {
    info: TensorInfo,
    /// Over-allocated, and aligned by an offset. Asking the allocator for aligned, zeroed memory is
    /// slower: it clears even fresh pages, and glibc cannot reuse the freed block for the next
    /// aligned request of the same size.
    storage: Vec<u8>,
    data: Range<usize>,
}

impl Clone for Tensor {
    fn clone(&self) -> Self {
        let mut clone = Self::within(self.info.clone(), vec![0; self.storage.len()]);
        clone.bytes_mut().copy_from_slice(self.bytes());
        clone
    }
}

impl Tensor {
    /// A tensor whose bytes are all zero.
    pub fn zeros(info: TensorInfo) -> Result<Self> {
        info.validate()?;
        let byte_size = info.byte_size();
        let storage = bytemuck::allocation::try_zeroed_vec(byte_size.saturating_add(ALIGNMENT));
        Ok(Self::within(info, storage.map_err(|()| Error::OutOfMemory(byte_size))?))
    }

    fn within(info: TensorInfo, storage: Vec<u8>) -> Self {
        let start = storage.as_ptr().addr().wrapping_neg() % ALIGNMENT;
        Self { data: start..start + storage.len() - ALIGNMENT, info, storage }
    }

    /// Copies `bytes`, which need no alignment.
    pub fn from_bytes(info: TensorInfo, bytes: &[u8]) -> Result<Self> {
        if bytes.len() != info.byte_size() {
            info.check_data(bytes)?;
        }
        let mut tensor = Self::zeros(info)?;
        tensor.bytes_mut().copy_from_slice(bytes);
        Ok(tensor)
    }

    /// Copies `values`, given in row-major order.
    pub fn from_slice<T: Element>(shape: impl AsRef<[usize]>, values: &[T]) -> Result<Self> {
        Self::from_bytes(TensorInfo::new(T::DATA_TYPE, shape), bytemuck::cast_slice(values))
    }

    /// The same bytes under another description of the same size.
    pub fn with_info(self, info: TensorInfo) -> Result<Self> {
        info.check_data(self.bytes())?;
        Ok(Self { info, ..self })
    }

    /// The description.
    pub fn info(&self) -> &TensorInfo {
        &self.info
    }

    /// The data.
    pub fn bytes(&self) -> &[u8] {
        &self.storage[self.data.clone()]
    }

    /// The data, to be written.
    pub fn bytes_mut(&mut self) -> &mut [u8] {
        &mut self.storage[self.data.clone()]
    }

    /// The elements, if they are of type `T`.
    pub fn as_slice<T: Element>(&self) -> Result<&[T]> {
        self.view().as_slice()
    }

    /// The elements, to be written, if they are of type `T`.
    pub fn as_mut_slice<T: Element>(&mut self) -> Result<&mut [T]> {
        check_element::<T>(&self.info)?;
        Ok(bytemuck::cast_slice_mut(self.bytes_mut()))
    }

    /// Borrows the tensor.
    pub fn view(&self) -> TensorView<'_> {
        TensorView { info: self.info.clone(), bytes: self.bytes() }
    }

    /// Borrows the tensor, to be written.
    pub fn view_mut(&mut self) -> TensorViewMut<'_> {
        TensorViewMut { info: self.info.clone(), bytes: self.bytes_mut() }
    }
}

impl AsRef<[u8]> for Tensor {
    fn as_ref(&self) -> &[u8] {
        self.bytes()
    }
}

/// Tensors are equal when their descriptions and their bits are.
impl PartialEq for Tensor {
    fn eq(&self, other: &Self) -> bool {
        self.info == other.info && self.bytes() == other.bytes()
    }
}

impl fmt::Debug for Tensor {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Tensor({})", self.info)
    }
}

/// A tensor over borrowed data.
#[derive(Clone)]
pub struct TensorView<'a> {
    info: TensorInfo,
    bytes: &'a [u8],
}

impl<'a> TensorView<'a> {
    /// Borrows `bytes`, which must have the tensor's size and its elements' alignment.
    pub fn from_bytes(info: TensorInfo, bytes: &'a [u8]) -> Result<Self> {
        info.check_data(bytes)?;
        Ok(Self { info, bytes })
    }

    /// Borrows `values`, given in row-major order.
    pub fn from_slice<T: Element>(shape: impl AsRef<[usize]>, values: &'a [T]) -> Result<Self> {
        Self::from_bytes(TensorInfo::new(T::DATA_TYPE, shape), bytemuck::cast_slice(values))
    }

    /// The description.
    pub fn info(&self) -> &TensorInfo {
        &self.info
    }

    /// The data.
    pub fn bytes(&self) -> &'a [u8] {
        self.bytes
    }

    /// The elements, if they are of type `T`.
    pub fn as_slice<T: Element>(&self) -> Result<&'a [T]> {
        check_element::<T>(&self.info)?;
        // Only an empty slice can be misaligned.
        Ok(bytemuck::try_cast_slice(self.bytes).unwrap_or_default())
    }

    /// Copies the tensor.
    pub fn to_tensor(&self) -> Result<Tensor> {
        Tensor::from_bytes(self.info.clone(), self.bytes)
    }
}

impl fmt::Debug for TensorView<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "TensorView({})", self.info)
    }
}

/// A tensor over borrowed data that may be written.
pub struct TensorViewMut<'a> {
    info: TensorInfo,
    bytes: &'a mut [u8],
}

impl<'a> TensorViewMut<'a> {
    /// Borrows `bytes`, which must have the tensor's size and its elements' alignment.
    pub fn from_bytes(info: TensorInfo, bytes: &'a mut [u8]) -> Result<Self> {
        info.check_data(bytes)?;
        Ok(Self { info, bytes })
    }

    /// Borrows `values`, in row-major order.
    pub fn from_slice<T: Element>(shape: impl AsRef<[usize]>, values: &'a mut [T]) -> Result<Self> {
        Self::from_bytes(TensorInfo::new(T::DATA_TYPE, shape), bytemuck::cast_slice_mut(values))
    }

    /// The description.
    pub fn info(&self) -> &TensorInfo {
        &self.info
    }

    /// The data.
    pub fn bytes_mut(&mut self) -> &mut [u8] {
        self.bytes
    }
}

impl fmt::Debug for TensorViewMut<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "TensorViewMut({})", self.info)
    }
}

fn check_element<T: Element>(info: &TensorInfo) -> Result<()> {
    match (info.data_type(), T::DATA_TYPE) {
        (held, asked) if held == asked => Ok(()),
        (DataType::Bool, DataType::Uint8) => Ok(()),
        (_, asked) => Err(Error::Tensor(format!("cannot read {info} as {asked}"))),
    }
}
