//! A caller's tensor, for the length of one run.

use smallvec::SmallVec;
use tenon_graph::{Tensor, TensorInfo, TensorView, TensorViewMut};

use super::SharedBuffer;
use crate::Result;

/// Large enough that a run of any usual model needs no allocation for its lists.
pub(crate) type Bindings<'a> = SmallVec<[Binding<'a>; 64]>;

/// Dense memory that holds a tensor, and is borrowed for `'a`.
#[derive(Clone, Copy)]
pub(crate) struct Binding<'a> {
    info: &'a TensorInfo,
    data: *mut u8,
    writable: bool,
    shared: Option<&'a SharedBuffer>,
}

impl<'a> Binding<'a> {
    pub fn read(view: &'a TensorView<'_>) -> Self {
        Self {
            info: view.info(),
            data: view.bytes().as_ptr().cast_mut(),
            writable: false,
            shared: None,
        }
    }

    pub fn read_tensor(tensor: &'a Tensor) -> Self {
        Self {
            info: tensor.info(),
            data: tensor.bytes().as_ptr().cast_mut(),
            writable: false,
            shared: None,
        }
    }

    pub fn write(view: &'a mut TensorViewMut<'_>) -> Self {
        Self {
            data: view.bytes_mut().as_mut_ptr(),
            info: view.info(),
            writable: true,
            shared: None,
        }
    }

    pub fn write_tensor(tensor: &'a mut Tensor) -> Self {
        Self {
            data: tensor.bytes_mut().as_mut_ptr(),
            info: tensor.info(),
            writable: true,
            shared: None,
        }
    }

    /// Binds the start of `bytes`. Panics if the tensor does not fit.
    pub fn read_bytes(info: &'a TensorInfo, bytes: &'a [u8]) -> Self {
        let data = bytes[..info.byte_size()].as_ptr().cast_mut();
        Self { info, data, writable: false, shared: None }
    }

    /// Like [`read_bytes`](Self::read_bytes), for an output.
    pub fn write_bytes(info: &'a TensorInfo, bytes: &'a mut [u8]) -> Self {
        Self { info, data: bytes[..info.byte_size()].as_mut_ptr(), writable: true, shared: None }
    }

    pub fn shared(buffer: &'a mut SharedBuffer) -> Self {
        Self { info: buffer.info(), data: buffer.dense(), writable: true, shared: Some(buffer) }
    }

    pub fn info(&self) -> &'a TensorInfo {
        self.info
    }

    /// Whether it has this type and shape. A caller need not repeat the model's quantization.
    pub fn matches(&self, info: &TensorInfo) -> bool {
        self.info.data_type() == info.data_type() && self.info.shape() == info.shape()
    }

    /// An input's value, between the runs of two plans.
    pub fn bytes(&self) -> &[u8] {
        self.shared.inspect(|buffer| buffer.gather());
        // SAFETY: the memory is borrowed, and no step is running.
        unsafe { std::slice::from_raw_parts(self.data, self.info.byte_size()) }
    }

    /// A copy of an input's value.
    pub fn to_tensor(self) -> Result<Tensor> {
        Ok(Tensor::from_bytes(self.info.clone(), self.bytes())?)
    }

    pub(super) fn is_writable(&self) -> bool {
        self.writable
    }

    pub(super) fn data(&self) -> *mut u8 {
        self.data
    }

    pub(super) fn buffer(&self) -> Option<&'a SharedBuffer> {
        self.shared
    }
}
