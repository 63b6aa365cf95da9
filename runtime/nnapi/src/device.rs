//! A backend, as the API describes a device.

use std::ffi::CString;

use tenon::BackendDescription;

use crate::error::{Result, ensure};
use crate::setup::Setup;

#[derive(Clone, Copy, PartialEq, Eq)]
#[repr(i32)]
pub enum DeviceType {
    Unknown = 0,
    Cpu = 2,
    Gpu = 3,
    Accelerator = 4,
}

pub struct Device {
    pub id: String,
    /// The API wants `vendor-device`.
    pub name: CString,
    pub version: CString,
    pub kind: DeviceType,
    /// Whether it has compiled bytes to cache.
    pub compiles: bool,
}

impl Device {
    pub fn new(backend: &BackendDescription) -> Self {
        let BackendDescription { id, version, capabilities, .. } = backend;
        let is_remote = capabilities.tensor_handles || capabilities.compiles || capabilities.queues;
        let kind = match &**id {
            "CpuAcc" | "CpuRef" => DeviceType::Cpu,
            "GpuCl" => DeviceType::Gpu,
            _ if is_remote => DeviceType::Accelerator,
            _ => DeviceType::Unknown,
        };
        // Both came from C strings.
        let [name, version] = [format!("tenon-{id}"), version.clone()].map(CString::new);
        let (name, version) = (name.unwrap_or_default(), version.unwrap_or_default());
        Self { id: id.clone(), name, version, kind, compiles: capabilities.compiles }
    }

    /// Its time relative to Android's own CPU kernels, by which Android chooses among devices.
    /// Nothing is measured: this only ranks the backends as Tenon does.
    pub fn relative_time(&self) -> f32 {
        match &*self.id {
            "CpuRef" => 10.0,
            "CpuAcc" => 0.5,
            _ => 0.1,
        }
    }
}

/// The devices that a caller has listed, in Tenon's order of preference. The API gives the order of
/// the list no meaning.
pub fn chosen(listed: &[&Device]) -> Result<Vec<&'static Device>> {
    let is_listed = |device: &&Device| listed.iter().any(|&other| std::ptr::eq(other, *device));
    let chosen = Vec::from_iter(Setup::get()?.devices().iter().filter(is_listed));
    ensure!(!listed.is_empty(), "the list of devices is empty");
    ensure!(chosen.len() == listed.len(), "a device is listed twice, or is not this library's");
    Ok(chosen)
}
