//! A tensor in a backend's own memory.

use std::sync::Arc;

use tenon_abi::{self as abi, TenonExternalMemory, TenonMessage, TenonStatus, TenonTensor, Void};
use tenon_graph::TensorInfo;
use tenon_plugin::__private::wire::EncodedTensor;

use super::limits::Reservation;
use super::{Backend, BackendNetwork, Object, Outcome, required};

pub(crate) struct Handle {
    network: Arc<BackendNetwork>,
    object: Object,
    size: usize,
    _reservation: Option<Reservation>,
}

impl Handle {
    pub fn create(network: &Arc<BackendNetwork>, info: &TensorInfo) -> Outcome<Self> {
        let create = required(network.backend.table().handles.create_handle)?;
        let reservation = network.backend.budget.reserve(info.byte_size() as u64)?;
        Self::make(network, info, Some(reservation), |tensor, handle, message| {
            // SAFETY: the network is alive.
            unsafe { create(network.object.0, tensor, handle, message) }
        })
    }

    /// # Safety
    ///
    /// The memory must hold such a tensor, and outlive the handle.
    pub unsafe fn import(
        network: &Arc<BackendNetwork>,
        info: &TensorInfo,
        memory: &TenonExternalMemory,
    ) -> Outcome<Self> {
        let import = required(network.backend.table().handles.import_memory)?;
        Self::make(network, info, None, |tensor, handle, message| {
            // SAFETY: the caller's promise.
            unsafe { import(network.object.0, tensor, memory, handle, message) }
        })
    }

    /// Imports a dense tensor at the start of `memory`.
    ///
    /// # Safety
    ///
    /// As for [`import`](Self::import).
    pub unsafe fn import_host(
        network: &Arc<BackendNetwork>,
        info: &TensorInfo,
        memory: *mut [u8],
    ) -> Outcome<Self> {
        let external = TenonExternalMemory {
            source: abi::TENON_SOURCE_HOST_POINTER,
            file_descriptor: -1,
            pointer: memory.cast(),
            offset: 0,
            capacity: memory.len() as u64,
            strides: std::ptr::null(),
        };
        // SAFETY: the caller's promise.
        unsafe { Self::import(network, info, &external) }
    }

    /// # Safety
    ///
    /// The part must lie within this tensor, and be dropped before it.
    pub unsafe fn sub_tensor(&self, info: &TensorInfo, offset: usize) -> Outcome<Self> {
        let create = required(self.backend().table().handles.create_sub_tensor)?;
        Self::make(&self.network, info, None, |tensor, handle, message| {
            // SAFETY: the caller's promise.
            unsafe { create(self.object.0, tensor, offset as u64, handle, message) }
        })
    }

    fn make(
        network: &Arc<BackendNetwork>,
        info: &TensorInfo,
        reservation: Option<Reservation>,
        entry: impl Fn(&TenonTensor, &mut *mut Void, *const TenonMessage) -> TenonStatus,
    ) -> Outcome<Self> {
        let tensor = EncodedTensor::new("", info, network.backend.description.level)?;
        let mut object = Object(std::ptr::null_mut());
        network.backend.caller.try_call(|message| entry(&tensor.raw(), &mut object.0, message))?;
        Ok(Self {
            network: network.clone(),
            object,
            size: info.byte_size(),
            _reservation: reservation,
        })
    }

    pub fn backend(&self) -> &Backend {
        &self.network.backend
    }

    pub fn size(&self) -> usize {
        self.size
    }

    pub fn raw(&self) -> *mut Void {
        self.object.0
    }

    /// Where the tensor is, as one of `TENON_SOURCE_*`, for as long as this handle lives.
    pub fn export(&self, source: u32) -> Outcome<TenonExternalMemory> {
        let export = required(self.backend().table().handles.export_memory)?;
        // SAFETY: zero is valid for every field.
        let mut memory: TenonExternalMemory = unsafe { std::mem::zeroed() };
        self.backend().caller.try_call(|message| {
            // SAFETY: the handle is alive.
            unsafe { export(self.object.0, source, &mut memory, message) }
        })?;
        let end = memory.offset.checked_add(self.size as u64);
        let is_null = source == abi::TENON_SOURCE_HOST_POINTER && memory.pointer.is_null();
        if memory.source != source
            || is_null
            || !memory.strides.is_null()
            || end.is_none_or(|end| end > memory.capacity)
        {
            return Err(tenon_plugin::Error::failed(
                "the memory that it exports does not hold the tensor",
            ));
        }
        Ok(memory)
    }

    /// # Safety
    ///
    /// `destination` must be valid to write for the tensor's size.
    pub unsafe fn read(&self, destination: *mut u8) -> Outcome {
        let (backend, size) = (self.backend(), self.size);
        // SAFETY: the caller's promise; a mapping has the tensor's size too.
        unsafe {
            match backend.table().handles.read {
                Some(read) => backend
                    .caller
                    .try_call(|message| read(self.raw(), destination, size as u64, message)),
                None => {
                    self.mapped(abi::TENON_MAP_READ, |mapped| destination.copy_from(mapped, size))
                }
            }
        }
    }

    /// # Safety
    ///
    /// `source` must be valid to read for the tensor's size.
    pub unsafe fn write(&self, source: *const u8) -> Outcome {
        let (backend, size) = (self.backend(), self.size);
        // SAFETY: the caller's promise; a mapping has the tensor's size too.
        unsafe {
            match backend.table().handles.write {
                Some(write) => backend
                    .caller
                    .try_call(|message| write(self.raw(), source, size as u64, message)),
                None => self.mapped(abi::TENON_MAP_WRITE, |mapped| mapped.copy_from(source, size)),
            }
        }
    }

    fn mapped(&self, access: u32, visit: impl FnOnce(*mut u8)) -> Outcome {
        let (block, caller) = (self.backend().table().handles, &self.backend().caller);
        let (map, unmap, mut data) =
            (required(block.map)?, required(block.unmap)?, std::ptr::null_mut());
        // SAFETY: the handle is alive, and is used by this run alone.
        caller.try_call(|message| unsafe { map(self.raw(), access, &mut data, message) })?;
        let visited = match (data.is_null(), self.size) {
            (_, 0) => Ok(()),
            (true, _) => Err(tenon_plugin::Error::failed("it maps a tensor to a null pointer")),
            (false, _) => {
                visit(data);
                Ok(())
            }
        };
        // SAFETY: it is mapped.
        visited.and(caller.try_call(|message| unsafe { unmap(self.raw(), message) }))
    }
}

impl Drop for Handle {
    fn drop(&mut self) {
        if let Some(destroy) = self.backend().table().handles.destroy_handle {
            // SAFETY: runs borrow the handle, so none is left.
            self.backend().caller.call(|| unsafe { destroy(self.raw()) });
        }
    }
}
