//! A caller's tensor, for the length of one run.

use tenon_graph::{Tensor, TensorInfo, TensorView, TensorViewMut};

use super::state::{Access, HostNeeds};
use super::{SharedBuffer, StateTensor};
use crate::Result;

/// Dense memory that holds a tensor, and is borrowed for `'a`.
#[derive(Clone, Copy)]
pub(crate) struct Binding<'a> {
    info: &'a TensorInfo,
    /// Null for a state, whose place depends on the plan.
    data: *mut u8,
    /// The bytes that can be read past the tensor.
    padding: u32,
    writable: bool,
    owner: Owner<'a>,
}

#[derive(Clone, Copy)]
enum Owner<'a> {
    Caller,
    Registered(&'a SharedBuffer),
    Session(&'a StateTensor),
}

impl<'a> Binding<'a> {
    fn new(info: &'a TensorInfo, data: *mut u8, writable: bool) -> Self {
        Self { info, data, padding: 0, writable, owner: Owner::Caller }
    }

    pub fn read(view: &'a TensorView<'_>) -> Self {
        Self::new(view.info(), view.bytes().as_ptr().cast_mut(), false)
    }

    pub fn read_tensor(tensor: &'a Tensor) -> Self {
        Self::new(tensor.info(), tensor.bytes().as_ptr().cast_mut(), false)
    }

    pub fn write(view: &'a mut TensorViewMut<'_>) -> Self {
        let data = view.bytes_mut().as_mut_ptr();
        Self::new(view.info(), data, true)
    }

    pub fn write_tensor(tensor: &'a mut Tensor) -> Self {
        let data = tensor.bytes_mut().as_mut_ptr();
        Self::new(tensor.info(), data, true)
    }

    /// Binds the start of `bytes`. Panics if the tensor does not fit.
    pub fn read_bytes(info: &'a TensorInfo, bytes: &'a [u8]) -> Self {
        Self::new(info, bytes[..info.byte_size()].as_ptr().cast_mut(), false)
    }

    /// Like [`read_bytes`](Self::read_bytes), for an output.
    pub fn write_bytes(info: &'a TensorInfo, bytes: &'a mut [u8]) -> Self {
        Self::new(info, bytes[..info.byte_size()].as_mut_ptr(), true)
    }

    /// Binds the start of `memory`, whose rest is padding. `None` if the tensor does not fit.
    ///
    /// # Safety
    ///
    /// The memory must be valid for `'a`, and aligned for the elements. If the run writes it,
    /// nothing else may use it, except as the data that the run updates in place.
    pub unsafe fn raw(info: &'a TensorInfo, memory: *mut [u8]) -> Option<Self> {
        let padding = memory.len().checked_sub(info.byte_size())?.try_into().unwrap_or(u32::MAX);
        Some(Self { padding, ..Self::new(info, memory.cast(), true) })
    }

    pub fn shared(buffer: &'a mut SharedBuffer) -> Self {
        let plain = Self::new(buffer.info(), buffer.dense(), buffer.is_writable());
        Self { owner: Owner::Registered(buffer), ..plain }
    }

    /// No other run may use the state meanwhile. This one may bind it to both an output and
    /// [that output's twin](super::Executable::twin_of).
    pub fn of_state(state: &'a StateTensor) -> Self {
        Self { owner: Owner::Session(state), ..Self::new(state.info(), std::ptr::null_mut(), true) }
    }

    /// The same binding, for a list that also borrows from something shorter-lived.
    pub fn shorten<'b>(self) -> Binding<'b>
    where
        'a: 'b,
    {
        self
    }

    pub fn info(&self) -> &'a TensorInfo {
        self.info
    }

    /// Whether it has this type and shape. A caller need not repeat the model's quantization.
    pub fn matches(&self, info: &TensorInfo) -> bool {
        self.info.data_type() == info.data_type() && self.info.shape() == info.shape()
    }

    /// An input's value, between the runs of two plans.
    pub fn bytes(&self) -> Result<&[u8]> {
        let mut data = self.data;
        match self.owner {
            Owner::Caller => {}
            Owner::Registered(buffer) => buffer.gather(),
            Owner::Session(state) => {
                state.settle(Access::Read, None, Some(HostNeeds::NONE))?;
                (data, _) = state.addresses();
            }
        }
        // SAFETY: the memory is borrowed, and no step is running.
        Ok(unsafe { std::slice::from_raw_parts(data, self.info.byte_size()) })
    }

    /// A copy of an input's value.
    pub fn to_tensor(self) -> Result<Tensor> {
        match self.owner {
            Owner::Session(state) => state.to_tensor(),
            _ => Ok(Tensor::from_bytes(self.info.clone(), self.bytes()?)?),
        }
    }

    pub fn is_writable(&self) -> bool {
        self.writable
    }

    pub(super) fn data(&self) -> *mut u8 {
        self.data
    }

    pub(super) fn padding(&self) -> usize {
        self.padding as usize
    }

    pub(super) fn buffer(&self) -> Option<&'a SharedBuffer> {
        if let Owner::Registered(buffer) = self.owner { Some(buffer) } else { None }
    }

    pub(super) fn state(&self) -> Option<&'a StateTensor> {
        if let Owner::Session(state) = self.owner { Some(state) } else { None }
    }

    pub(super) fn is_same_state(&self, other: &Self) -> bool {
        self.state().zip(other.state()).is_some_and(|(one, other)| std::ptr::eq(one, other))
    }
}
