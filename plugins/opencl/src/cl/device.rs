//! Finds the machine's devices, and chooses one.

use std::fmt;

use cl3::device as api;
use cl3::error_codes::CL_PLATFORM_NOT_FOUND_KHR;
use cl3::platform::{CL_PLATFORM_NAME, get_platform_data, get_platform_ids};
use cl3::types::{cl_device_id, cl_platform_id};
use tenon_plugin::{Error, ErrorKind, Result};

use super::{FORKED, Outcome, describe, has_forked, text};

/// What a device says of itself.
#[derive(Clone)]
pub struct Device {
    pub(super) id: cl_device_id,
    pub(super) platform: cl_platform_id,
    pub name: String,
    /// The platform, and the versions of OpenCL and of the driver.
    pub driver: String,
    /// `gpu`, `accelerator` or `cpu`.
    pub kind: &'static str,
    pub memory: u64,
    pub largest_buffer: u64,
    /// What a buffer's address should be a multiple of, in bytes.
    pub alignment: u32,
    pub shares_host_memory: bool,
    pub largest_group: usize,
    /// How many floats it likes to have in a vector.
    pub vector_width: u32,
    /// Whether it can round quotients and square roots correctly.
    pub divides_exactly: bool,
    /// Why it cannot be used.
    flaw: Option<&'static str>,
}

// SAFETY: the ids of platforms and root devices are valid on any thread, for ever.
unsafe impl Send for Device {}
// SAFETY: as above.
unsafe impl Sync for Device {}

/// Kernels count a buffer's floats in 32 bits.
const ADDRESSABLE: u64 = 4 * u32::MAX as u64;

/// In the order of preference.
const KINDS: [&str; 3] = ["gpu", "accelerator", "cpu"];

impl Device {
    /// Opens the OpenCL library. A driver that fails does not hide those that work.
    pub fn all() -> Result<Vec<Self>> {
        if has_forked() {
            return Err(unavailable(FORKED.into()));
        }
        if let Err(error) = cl3::load_library() {
            return Err(unavailable(format!(
                "no OpenCL library ({error}); install an OpenCL driver and its loader"
            )));
        }
        let platforms = get_platform_ids().map_err(|code| match code {
            CL_PLATFORM_NOT_FOUND_KHR => unavailable("no OpenCL driver is installed".into()),
            code => unavailable(describe("clGetPlatformIDs", code)),
        })?;
        let (mut devices, mut reason) = (Vec::new(), "no OpenCL driver has a device".to_owned());
        for platform in platforms {
            let ids = api::get_device_ids(platform, api::CL_DEVICE_TYPE_ALL);
            match ids.and_then(|ids| ids.into_iter().map(|id| Self::new(platform, id)).collect()) {
                Ok(found) => devices.extend::<Vec<_>>(found),
                Err(code) => reason = describe("listing the OpenCL devices", code),
            }
        }
        if devices.is_empty() { Err(unavailable(reason)) } else { Ok(devices) }
    }

    /// The index of the device that `wish` means: `auto`, a kind, an index or a part of a name.
    pub fn choose(devices: &[Self], wish: &str) -> Result<usize> {
        let lower = wish.to_lowercase();
        let fits = |&index: &usize| match (&*lower, lower.parse::<usize>()) {
            ("auto", _) => true,
            (_, Ok(wanted)) => index == wanted,
            (kind, _) if KINDS.contains(&kind) => devices[index].kind == kind,
            (part, _) => devices[index].name.to_lowercase().contains(part),
        };
        // A GPU with memory of its own is usually the faster of two.
        let rank = |&index: &usize| {
            let Self { kind, shares_host_memory, .. } = devices[index];
            (KINDS.iter().position(|&other| other == kind), shares_host_memory)
        };
        let usable = (0..devices.len()).filter(|&index| devices[index].flaw.is_none());
        usable.filter(fits).min_by_key(rank).ok_or_else(|| {
            let list = devices.iter().enumerate().map(|(index, it)| format!("{index}: {it}"));
            let list = Vec::from_iter(list).join("; ");
            unavailable(format!("no usable OpenCL device matches `{wish}`; the devices are {list}"))
        })
    }

    fn new(platform: cl_platform_id, id: cl_device_id) -> Outcome<Self> {
        let string = |name| api::get_device_data(id, name).map(|bytes| text(&bytes));
        let info = |name| api::get_device_info(id, name);
        let is = |name| info(name).map(|value| value.to_uint() != 0);
        let (version, bits) =
            (string(api::CL_DEVICE_VERSION)?, info(api::CL_DEVICE_TYPE)?.to_ulong());
        let language = string(api::CL_DEVICE_OPENCL_C_VERSION).unwrap_or_default();
        let flaws = [
            (language.as_str() < "OpenCL C 1.2", "it lacks OpenCL 1.2"),
            (!is(api::CL_DEVICE_AVAILABLE)?, "it is not available"),
            (!is(api::CL_DEVICE_COMPILER_AVAILABLE)?, "it has no compiler"),
            (!is(api::CL_DEVICE_ENDIAN_LITTLE)?, "it is big-endian"),
        ];
        let first_axis = info(api::CL_DEVICE_MAX_WORK_ITEM_SIZES)?.to_vec_size().first().copied();
        let largest_group = info(api::CL_DEVICE_MAX_WORK_GROUP_SIZE)?.to_size();
        Ok(Self {
            id,
            platform,
            name: string(api::CL_DEVICE_NAME)?,
            driver: format!(
                "{} {}, {version}",
                text(&get_platform_data(platform, CL_PLATFORM_NAME)?),
                string(api::CL_DRIVER_VERSION)?
            ),
            kind: match bits {
                _ if bits & api::CL_DEVICE_TYPE_GPU != 0 => "gpu",
                _ if bits & api::CL_DEVICE_TYPE_CPU != 0 => "cpu",
                _ => "accelerator",
            },
            memory: info(api::CL_DEVICE_GLOBAL_MEM_SIZE)?.to_ulong(),
            largest_buffer: info(api::CL_DEVICE_MAX_MEM_ALLOC_SIZE)?.to_ulong().min(ADDRESSABLE),
            alignment: info(api::CL_DEVICE_MEM_BASE_ADDR_ALIGN)?.to_uint() / 8,
            // Later versions deprecate the question.
            shares_host_memory: is(api::CL_DEVICE_HOST_UNIFIED_MEMORY).unwrap_or(false),
            largest_group: largest_group.min(first_axis.unwrap_or(1)).max(1),
            vector_width: info(api::CL_DEVICE_PREFERRED_VECTOR_WIDTH_FLOAT)?.to_uint(),
            divides_exactly: info(api::CL_DEVICE_SINGLE_FP_CONFIG)?.to_ulong()
                & api::CL_FP_CORRECTLY_ROUNDED_DIVIDE_SQRT
                != 0,
            flaw: flaws.into_iter().find_map(|(has, flaw)| has.then_some(flaw)),
        })
    }
}

impl fmt::Display for Device {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} ({}, {} MiB)", self.name, self.kind, self.memory >> 20)?;
        self.flaw.map_or(Ok(()), |flaw| write!(f, ", unusable because {flaw}"))
    }
}

fn unavailable(reason: String) -> Error {
    Error::new(ErrorKind::Unavailable, reason)
}
