//! Finds the machine's devices, and chooses one.

use std::fmt;
use std::ptr::null_mut;

use tenon_plugin::{Error, ErrorKind, Result};

use super::api::{self, Api, Raw};
use super::status::{self, Outcome, describe, outcome};
use super::{FORKED, Property, has_forked, property};

const PLATFORM_NAME: u32 = 0x0902;

// A device's properties.
const TYPE: u32 = 0x1000;
const MAX_WORK_GROUP_SIZE: u32 = 0x1004;
const MAX_WORK_ITEM_SIZES: u32 = 0x1005;
const MAX_MEM_ALLOC_SIZE: u32 = 0x1010;
const MEM_BASE_ADDR_ALIGN: u32 = 0x1019;
const SINGLE_FP_CONFIG: u32 = 0x101b;
const GLOBAL_MEM_SIZE: u32 = 0x101f;
const ENDIAN_LITTLE: u32 = 0x1026;
const AVAILABLE: u32 = 0x1027;
const COMPILER_AVAILABLE: u32 = 0x1028;
const NAME: u32 = 0x102b;
const DRIVER_VERSION: u32 = 0x102d;
const VERSION: u32 = 0x102f;
const EXTENSIONS: u32 = 0x1030;
const HOST_UNIFIED_MEMORY: u32 = 0x1035;
const OPENCL_C_VERSION: u32 = 0x103d;

// Bits of `TYPE`, and of `SINGLE_FP_CONFIG`.
const CPU: u64 = 1 << 1;
const GPU: u64 = 1 << 2;
const ANY_TYPE: u64 = 0xffff_ffff;
const CORRECTLY_ROUNDED_DIVIDE_SQRT: u64 = 1 << 7;

/// What a device says of itself.
#[derive(Clone)]
pub struct Device {
    pub(super) api: &'static Api,
    pub(super) id: Raw,
    pub(super) platform: Raw,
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
    pub computes_float16: bool,
    /// Whether it can round quotients and square roots correctly.
    pub divides_exactly: bool,
    /// Why it cannot be used.
    flaw: Option<&'static str>,
}

// SAFETY: the ids of platforms and root devices are valid on any thread, for ever.
unsafe impl Send for Device {}
// SAFETY: as above.
unsafe impl Sync for Device {}

/// Kernels count a buffer's bytes in 32 bits.
const ADDRESSABLE: u64 = u32::MAX as u64;

/// In the order of preference.
const KINDS: [&str; 3] = ["gpu", "accelerator", "cpu"];

impl Device {
    /// Opens the OpenCL library. A driver that fails does not hide those that work.
    pub fn all() -> Result<Vec<Self>> {
        if has_forked() {
            return Err(unavailable(FORKED.into()));
        }
        let api = api::load().map_err(|tried| {
            unavailable(format!(
                "no OpenCL library ({tried}); install an OpenCL driver and its loader"
            ))
        })?;
        // SAFETY: `list` passes only as much room as it has.
        let platforms = list(|room, ids, count| unsafe { (api.platforms)(room, ids, count) });
        let platforms = platforms.map_err(|code| match code {
            status::PLATFORM_NOT_FOUND_KHR => unavailable("no OpenCL driver is installed".into()),
            code => unavailable(describe("clGetPlatformIDs", code)),
        })?;
        let (mut devices, mut reason) = (Vec::new(), "no OpenCL driver has a device".to_owned());
        for platform in platforms {
            // SAFETY: as above.
            let ids = list(|room, ids, count| unsafe {
                (api.devices)(platform, ANY_TYPE, room, ids, count)
            });
            let open = |id| Self::new(api, platform, id);
            match ids.and_then(|ids| ids.into_iter().map(open).collect()) {
                Ok(found) => devices.extend::<Vec<_>>(found),
                Err(status::DEVICE_NOT_FOUND) => {}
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

    fn new(api: &'static Api, platform: Raw, id: Raw) -> Outcome<Self> {
        // SAFETY: the driver has given both ids, which last for ever.
        let (info, platform_name) = unsafe {
            (
                |name| property(api.device_info, id, name),
                property(api.platform_info, platform, PLATFORM_NAME),
            )
        };
        let is = |name| info(name).value::<u32>().map(|value| value != 0);
        let (version, bits) = (info(VERSION).text()?, info(TYPE).value::<u64>()?);
        let language = info(OPENCL_C_VERSION).text().unwrap_or_default();
        let flaws = [
            (language.as_str() < "OpenCL C 1.2", "it lacks OpenCL 1.2"),
            (!is(AVAILABLE)?, "it is not available"),
            (!is(COMPILER_AVAILABLE)?, "it has no compiler"),
            (!is(ENDIAN_LITTLE)?, "it is big-endian"),
        ];
        let first_axis = info(MAX_WORK_ITEM_SIZES).list::<usize>()?.first().copied();
        let largest_group = info(MAX_WORK_GROUP_SIZE).value::<usize>()?;
        Ok(Self {
            api,
            id,
            platform,
            name: info(NAME).text()?,
            driver: format!(
                "{} {}, {version}",
                platform_name.text()?,
                info(DRIVER_VERSION).text()?
            ),
            kind: match bits {
                _ if bits & GPU != 0 => "gpu",
                _ if bits & CPU != 0 => "cpu",
                _ => "accelerator",
            },
            memory: info(GLOBAL_MEM_SIZE).value()?,
            largest_buffer: info(MAX_MEM_ALLOC_SIZE).value::<u64>()?.min(ADDRESSABLE),
            alignment: info(MEM_BASE_ADDR_ALIGN).value::<u32>()? / 8,
            // Later versions deprecate the question.
            shares_host_memory: is(HOST_UNIFIED_MEMORY).unwrap_or(false),
            largest_group: largest_group.min(first_axis.unwrap_or(1)).max(1),
            computes_float16: info(EXTENSIONS).text()?.split(' ').any(|it| it == "cl_khr_fp16"),
            divides_exactly: info(SINGLE_FP_CONFIG).value::<u64>()? & CORRECTLY_ROUNDED_DIVIDE_SQRT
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

/// The platforms, or a platform's devices. `fill` takes the room, the list and its real length.
fn list(fill: impl Fn(u32, *mut Raw, *mut u32) -> i32) -> Outcome<Vec<Raw>> {
    let mut count = 0;
    outcome(fill(0, null_mut(), &raw mut count))?;
    let mut ids = vec![null_mut(); count as usize];
    if count > 0 {
        outcome(fill(count, ids.as_mut_ptr(), null_mut()))?;
    }
    Ok(ids)
}

fn unavailable(reason: String) -> Error {
    Error::new(ErrorKind::Unavailable, reason)
}
