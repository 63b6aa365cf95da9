//! A tensor that a session keeps from run to run, wherever the plans that use it want it.
//!
//! It may have a copy on the host and one on a device. A run that reads it brings up to date the
//! copies that its plan needs, and a run that writes it leaves the others stale.

mod host;

use std::sync::{Arc, Mutex};

use host::HostMemory;
pub(super) use host::HostNeeds;
use tenon_abi::Void;
use tenon_graph::{Tensor, TensorInfo};
use tenon_plugin::ErrorKind;

use crate::backend::{Acquisition, BackendNetwork, Handle, Outcome};
use crate::sync::lock;
use crate::{Error, Result};

pub(crate) struct StateTensor {
    info: TensorInfo,
    copies: Mutex<Copies>,
}

/// What a run does with a state.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Access {
    Read,
    Overwrite,
    Update,
}

struct Copies {
    host: Option<HostMemory>,
    device: Option<DeviceMemory>,
    current: Current,
}

/// Which copies hold the value.
#[derive(Clone, PartialEq)]
enum Current {
    /// None yet. It is zero, except for these leading bytes of each of its lines.
    Pending {
        heads: Option<Arc<Tensor>>,
        lines: usize,
    },
    Host,
    Device,
    Both,
    /// None, for this reason.
    Lost(String),
}

/// The handle is dropped first, since it must not outlive the acquisition.
struct DeviceMemory {
    handle: Handle,
    acquisition: Acquisition,
}

impl StateTensor {
    /// Takes no memory until a run uses it.
    pub fn zeros(info: TensorInfo) -> Self {
        Self::new(info, None, Current::Pending { heads: None, lines: 0 })
    }

    /// A copy of `tensor`, which takes no memory yet if it is all zeros.
    pub fn copy_of(tensor: &Tensor) -> Self {
        if host::is_zero(tensor.bytes()) {
            Self::zeros(tensor.info().clone())
        } else {
            tensor.clone().into()
        }
    }

    /// `rows`, followed along `axis` by as many zeros as `info` has room for. It is laid out only
    /// once a run says where, so that nobody has to look at the zeros.
    pub fn padded(info: TensorInfo, rows: Tensor, axis: usize) -> Self {
        let lines = info.shape()[..axis].iter().product();
        Self::new(info, None, Current::Pending { heads: Some(rows.into()), lines })
    }

    /// A state that a device updates in somebody else's `memory`, if the device imports that.
    ///
    /// # Safety
    ///
    /// The memory must outlive the state.
    pub unsafe fn import(
        network: &Arc<BackendNetwork>,
        info: &TensorInfo,
        memory: *mut [u8],
    ) -> Outcome<Option<Self>> {
        if !network.backend.capabilities().imports.host_pointer || memory.len() < info.byte_size() {
            return Ok(None);
        }
        let acquisition = network.acquire()?;
        // SAFETY: the caller's promise, and the tensor fits.
        let handle = match unsafe { Handle::import_host(network, info, memory) } {
            Err(error) if error.kind() == ErrorKind::Unsupported => return Ok(None),
            imported => imported?,
        };
        let state = Self::new(info.clone(), None, Current::Device);
        lock(&state.copies).device = Some(DeviceMemory { handle, acquisition });
        Ok(Some(state))
    }

    fn new(info: TensorInfo, host: Option<HostMemory>, current: Current) -> Self {
        Self { info, copies: Mutex::new(Copies { host, device: None, current }) }
    }

    pub fn info(&self) -> &TensorInfo {
        &self.info
    }

    pub fn is_on_device(&self) -> bool {
        lock(&self.copies).device.is_some()
    }

    /// A copy of the value. The state stays where it is.
    pub fn to_tensor(&self) -> Result<Tensor> {
        let mut tensor = Tensor::zeros(self.info.clone())?;
        lock(&self.copies).copy_over_zeros(tensor.bytes_mut())?;
        Ok(tensor)
    }

    /// Makes sure that the host has the value too, so that it outlasts a device.
    pub fn back_up(&self) -> Result<()> {
        let mut copies = lock(&self.copies);
        if copies.current == Current::Device {
            copies.bring_to_host(&self.info, HostNeeds::NONE)?;
        }
        Ok(())
    }

    /// Moves the value to the host, and frees the handle. If that fails, the value is lost.
    pub fn leave_device(&self) {
        let mut copies = lock(&self.copies);
        if copies.device.is_some() {
            copies.current = match copies.bring_to_host(&self.info, HostNeeds::NONE) {
                Ok(_) => Current::Host,
                Err(error) => Current::Lost(reason_of(error)),
            };
            copies.device = None;
        }
    }

    /// Notes that `backend` has lost its device, with everything on it.
    pub fn note_loss(&self, backend: &str, cause: &tenon_plugin::Error) {
        let mut copies = lock(&self.copies);
        if copies.device.take_if(|device| *device.handle.backend().id == *backend).is_some() {
            match copies.current {
                Current::Both => copies.current = Current::Host,
                Current::Device => copies.current = Current::Lost(lost_with(backend, cause)),
                _ => {}
            }
        }
    }

    /// Makes it ready for a run that uses it on `device`, on the host, or on both. An update is made
    /// on the device if there is one.
    pub(super) fn settle(
        &self,
        access: Access,
        device: Option<&Arc<BackendNetwork>>,
        host: Option<HostNeeds<'_>>,
    ) -> Result<()> {
        let (copies, info) = (&mut *lock(&self.copies), &self.info);
        match device {
            Some(network) if access == Access::Overwrite => _ = copies.handle_on(network, info)?,
            Some(network) => copies.bring_to_device(network, info)?,
            None => {}
        }
        let is_read_on_host =
            access == Access::Read || (access == Access::Update && device.is_none());
        match host {
            Some(needs) if is_read_on_host => _ = copies.bring_to_host(info, needs)?,
            Some(needs) => _ = copies.room_on_host(info, needs)?,
            None => {}
        }
        if access == Access::Read {
            return Ok(());
        }
        let written = match (device, host) {
            (None, _) => Current::Host,
            (Some(_), Some(_)) if access == Access::Overwrite => Current::Both,
            (Some(_), _) => Current::Device,
        };
        // A copy that nobody has asked for since the last write has been left behind for good.
        if copies.current == written {
            copies.host.take_if(|_| host.is_none());
            copies.device.take_if(|_| device.is_none());
        }
        copies.current = written;
        Ok(())
    }

    /// The host's copy and the handle, or null. They last until it is settled again.
    pub(super) fn addresses(&self) -> (*mut u8, *mut Void) {
        let Copies { host, device, .. } = &*lock(&self.copies);
        (
            host.as_ref().map_or(std::ptr::null_mut(), HostMemory::start),
            device.as_ref().map_or(std::ptr::null_mut(), |device| device.handle.raw()),
        )
    }

    /// Calls `visit` with the handle, which a run has settled.
    pub(super) fn with_handle<T>(&self, visit: impl FnOnce(&Handle) -> T) -> T {
        visit(&lock(&self.copies).device.as_ref().expect("it is settled on a device").handle)
    }
}

impl From<Tensor> for StateTensor {
    fn from(tensor: Tensor) -> Self {
        Self::new(tensor.info().clone(), Some(tensor.into()), Current::Host)
    }
}

/// The clone is on the host. If the value cannot be fetched, the clone's is lost.
impl Clone for StateTensor {
    fn clone(&self) -> Self {
        let (copies, info) = (lock(&self.copies), self.info.clone());
        if let Current::Pending { .. } | Current::Lost(_) = copies.current {
            return Self::new(info, None, copies.current.clone());
        }
        let copy = HostMemory::zeros(info.byte_size(), HostNeeds::NONE)
            .and_then(|mut memory| copies.copy_over_zeros(memory.bytes_mut()).map(|()| memory));
        match copy {
            Ok(memory) => Self::new(info, Some(memory), Current::Host),
            Err(error) => Self::new(info, None, Current::Lost(reason_of(error))),
        }
    }
}

impl Copies {
    fn copy_over_zeros(&self, destination: &mut [u8]) -> Result<()> {
        match (&self.current, &self.host, &self.device) {
            (Current::Lost(reason), ..) => Err(Error::StateLost(reason.clone())),
            (Current::Host | Current::Both, Some(host), _) => host.copy_over_zeros(destination),
            (Current::Device, _, Some(device)) => device.download(destination),
            (Current::Pending { heads: Some(heads), lines }, ..) if !heads.bytes().is_empty() => {
                let heads = heads.bytes().chunks(heads.bytes().len() / lines);
                for (head, line) in heads.zip(destination.chunks_mut(destination.len() / lines)) {
                    line[..head.len()].copy_from_slice(head);
                }
                Ok(())
            }
            _ => Ok(()),
        }
    }

    /// Host memory that meets `needs`. If it replaces the current copy, it has the value.
    fn room_on_host(&mut self, info: &TensorInfo, needs: HostNeeds<'_>) -> Result<&mut HostMemory> {
        match &self.host {
            Some(memory) if memory.meets(needs)? => {}
            Some(old) => {
                let mut memory = HostMemory::zeros(info.byte_size(), old.keeping_up(needs))?;
                if matches!(self.current, Current::Host | Current::Both) {
                    old.copy_over_zeros(memory.bytes_mut())?;
                }
                self.host = Some(memory);
            }
            None => self.host = Some(HostMemory::zeros(info.byte_size(), needs)?),
        }
        Ok(self.host.as_mut().expect("it has just been made"))
    }

    fn bring_to_host(&mut self, info: &TensorInfo, needs: HostNeeds<'_>) -> Result<*mut u8> {
        if matches!(self.current, Current::Host | Current::Both) {
            return Ok(self.room_on_host(info, needs)?.start());
        }
        // A stale copy is overwritten by a download, and otherwise there is none.
        self.room_on_host(info, needs)?;
        let mut memory = self.host.take().expect("it has just been made");
        self.copy_over_zeros(memory.bytes_mut())?;
        self.current = if self.current == Current::Device { Current::Both } else { Current::Host };
        Ok(self.host.insert(memory).start())
    }

    fn bring_to_device(&mut self, network: &Arc<BackendNetwork>, info: &TensorInfo) -> Result<()> {
        if matches!(self.current, Current::Device | Current::Both) && self.is_on(network) {
            return Ok(());
        }
        let source = self.bring_to_host(info, HostNeeds::NONE)?;
        self.current = Current::Host;
        let handle = self.handle_on(network, info)?;
        // SAFETY: the host's copy has the tensor's size.
        unsafe { handle.write(source) }.map_err(|cause| network.backend.error(cause))?;
        self.current = Current::Both;
        Ok(())
    }

    fn is_on(&self, network: &Arc<BackendNetwork>) -> bool {
        self.device.as_ref().is_some_and(|device| device.acquisition.is_of(network))
    }

    /// A handle of that backend's. Any other is dropped, with what it holds.
    fn handle_on(&mut self, network: &Arc<BackendNetwork>, info: &TensorInfo) -> Result<&Handle> {
        if !self.is_on(network) {
            let blame = |cause| network.backend.error(cause);
            let acquisition = network.acquire().map_err(blame)?;
            let handle = Handle::create(network, info).map_err(blame)?;
            self.device = Some(DeviceMemory { handle, acquisition });
        }
        Ok(&self.device.as_ref().expect("it has just been made").handle)
    }
}

impl DeviceMemory {
    /// `destination` must have the tensor's size.
    fn download(&self, destination: &mut [u8]) -> Result<()> {
        let backend = self.handle.backend();
        assert_eq!(destination.len(), self.handle.size());
        // SAFETY: there is room for the tensor.
        let read = || unsafe { self.handle.read(destination.as_mut_ptr()) };
        backend.loss().map_or_else(read, Err).map_err(|cause| match cause.kind() {
            ErrorKind::DeviceLost => Error::StateLost(lost_with(&backend.id, &cause)),
            _ => backend.error(cause),
        })
    }
}

fn lost_with(backend: &str, cause: &tenon_plugin::Error) -> String {
    format!("it was on the device of {backend}: {cause}")
}

fn reason_of(error: Error) -> String {
    match error {
        Error::StateLost(reason) => reason,
        error => format!("it could not be copied: {error}"),
    }
}
