//! `ANeuralNetworksDevice`, and what the library says of itself.

use std::ffi::{c_char, c_void};

use super::{FEATURE_LEVEL_5, Out, non_null, put, required, serve};
use crate::device::{Device, DeviceType};
use crate::error::{Status, bail, ensure};
use crate::model::Kind;
use crate::setup::Setup;

/// `SL_ANeuralNetworksPerformanceInfo`.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct Performance {
    time: f32,
    power: f32,
}

/// `SL_ANeuralNetworksOperandPerformanceInfo`.
#[repr(C)]
pub struct OperandPerformance {
    code: i32,
    performance: Performance,
}

impl Performance {
    fn of(device: &Device) -> Self {
        Self { time: device.relative_time(), power: device.relative_time() }
    }
}

#[unsafe(no_mangle)]
pub extern "C" fn ANeuralNetworks_getRuntimeFeatureLevel() -> i64 {
    FEATURE_LEVEL_5
}

#[unsafe(no_mangle)]
pub extern "C" fn ANeuralNetworks_getDeviceCount(count: Out<u32>) -> Status {
    serve(|| {
        let count = required(count)?.write(0);
        *count = Setup::get()?.devices().len() as u32;
        Ok(())
    })
}

#[unsafe(no_mangle)]
pub extern "C" fn ANeuralNetworks_getDevice(index: u32, device: Out<&'static Device>) -> Status {
    serve(|| {
        put(device, || match Setup::get()?.devices().get(index as usize) {
            Some(device) => Ok(device),
            None => bail!("there is no device {index}"),
        })
    })
}

#[unsafe(no_mangle)]
pub extern "C" fn ANeuralNetworksDevice_getName(
    device: Option<&Device>,
    name: Out<*const c_char>,
) -> Status {
    serve(|| put(name, || Ok(required(device)?.name.as_ptr())))
}

#[unsafe(no_mangle)]
pub extern "C" fn ANeuralNetworksDevice_getVersion(
    device: Option<&Device>,
    version: Out<*const c_char>,
) -> Status {
    serve(|| put(version, || Ok(required(device)?.version.as_ptr())))
}

#[unsafe(no_mangle)]
pub extern "C" fn ANeuralNetworksDevice_getType(
    device: Option<&Device>,
    kind: Out<DeviceType>,
) -> Status {
    serve(|| put(kind, || Ok(required(device)?.kind)))
}

#[unsafe(no_mangle)]
pub extern "C" fn ANeuralNetworksDevice_getFeatureLevel(
    device: Option<&Device>,
    level: Out<i64>,
) -> Status {
    serve(|| put(level, || required(device).map(|_| FEATURE_LEVEL_5)))
}

/// A backend that is lost is started again, if the settings allow it, by the next call that needs it.
#[unsafe(no_mangle)]
pub extern "C" fn ANeuralNetworksDevice_wait(device: Option<&Device>) -> Status {
    serve(|| required(device).map(drop))
}

#[unsafe(no_mangle)]
pub extern "C" fn ANeuralNetworksDevice_getExtensionSupport(
    device: Option<&Device>,
    name: *const c_char,
    is_supported: Out<bool>,
) -> Status {
    serve(|| put(is_supported, || non_null(name).and(required(device)).map(|_| false)))
}

pub extern "C" fn SL_ANeuralNetworksDevice_getNumberOfCacheFilesNeeded(
    device: Option<&Device>,
    model_files: Out<u32>,
    data_files: Out<u32>,
) -> Status {
    serve(|| {
        put(data_files, || Ok(0))?;
        put(model_files, || Ok(required(device)?.compiles.into()))
    })
}

pub extern "C" fn SL_ANeuralNetworksDevice_getPerformanceInfo(
    device: Option<&Device>,
    kind: i32,
    performance: Out<Performance>,
) -> Status {
    serve(|| {
        put(performance, || {
            let device = required(device)?;
            ensure!((0..=3).contains(&kind), "there is no kind of performance {kind}");
            Ok(Performance::of(device))
        })
    })
}

pub unsafe extern "C" fn SL_ANeuralNetworksDevice_forEachOperandPerformanceInfo(
    device: Option<&Device>,
    context: *mut c_void,
    callback: Option<unsafe extern "C" fn(OperandPerformance, *mut c_void)>,
) -> Status {
    serve(|| {
        let (performance, callback) = (Performance::of(required(device)?), required(callback)?);
        for code in 0..Kind::Model as i32 {
            // SAFETY: the caller's promise.
            unsafe { callback(OperandPerformance { code, performance }, context) };
        }
        Ok(())
    })
}

pub extern "C" fn SL_ANeuralNetworksDevice_getVendorExtensionCount(
    device: Option<&Device>,
    count: Out<u32>,
) -> Status {
    serve(|| put(count, || required(device).map(|_| 0)))
}

pub extern "C" fn SL_ANeuralNetworksDevice_getVendorExtensionName(
    device: Option<&Device>,
    index: u32,
    name: Out<*const c_char>,
) -> Status {
    serve(|| {
        required(name)?.write(std::ptr::null());
        required(device)?;
        bail!("there is no extension {index}")
    })
}

pub extern "C" fn SL_ANeuralNetworksDevice_forEachVendorExtensionOperandTypeInformation(
    device: Option<&Device>,
    index: u32,
    _context: *mut c_void,
    callback: *const c_void,
) -> Status {
    serve(|| {
        non_null(callback).and(required(device))?;
        bail!("there is no extension {index}")
    })
}
