//! `ANeuralNetworksCompilation`.

use std::ffi::{CStr, OsStr, c_char, c_int};
use std::os::unix::ffi::OsStrExt;

use tenon::Priority;

use super::{
    Out, create, devices, duplicate, list, non_null, put, release, required, serve, timeout,
};
use crate::caching::Cache;
use crate::compilation::{Compilation, Side};
use crate::device::Device;
use crate::error::{Result, Status, bail, ensure};
use crate::model::Model;

#[unsafe(no_mangle)]
pub extern "C" fn ANeuralNetworksCompilation_create(
    model: Option<&Model>,
    compilation: Out<Option<Box<Compilation>>>,
) -> Status {
    serve(|| create(compilation, || Ok(Compilation::new(required(model)?.finished()?, None))))
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn ANeuralNetworksCompilation_createForDevices(
    model: Option<&Model>,
    listed: *const Option<&Device>,
    device_count: u32,
    compilation: Out<Option<Box<Compilation>>>,
) -> Status {
    serve(|| {
        create(compilation, || {
            // SAFETY: the caller's promise.
            let (model, devices) = (required(model)?, unsafe { devices(listed, device_count) }?);
            Ok(Compilation::new(model.finished()?, Some(devices)))
        })
    })
}

#[unsafe(no_mangle)]
pub extern "C" fn ANeuralNetworksCompilation_free(compilation: Option<Box<Compilation>>) {
    release(compilation);
}

#[unsafe(no_mangle)]
pub extern "C" fn ANeuralNetworksCompilation_finish(compilation: Option<&Compilation>) -> Status {
    serve(|| required(compilation)?.finish())
}

/// Backends know no such preference.
#[unsafe(no_mangle)]
pub extern "C" fn ANeuralNetworksCompilation_setPreference(
    compilation: Option<&Compilation>,
    preference: i32,
) -> Status {
    serve(|| {
        required(compilation)?.edit(|_| {
            ensure!((0..=2).contains(&preference), "there is no preference {preference}");
            Ok(())
        })
    })
}

#[unsafe(no_mangle)]
pub extern "C" fn ANeuralNetworksCompilation_setPriority(
    compilation: Option<&Compilation>,
    priority: c_int,
) -> Status {
    serve(|| {
        required(compilation)?.edit(|request| {
            request.priority = match priority {
                90 => Priority::Low,
                100 => Priority::Normal,
                110 => Priority::High,
                _ => bail!("there is no priority {priority}"),
            };
            Ok(())
        })
    })
}

#[unsafe(no_mangle)]
pub extern "C" fn ANeuralNetworksCompilation_setTimeout(
    compilation: Option<&Compilation>,
    nanoseconds: u64,
) -> Status {
    serve(|| required(compilation)?.edit(|request| request.set_timeout(timeout(nanoseconds))))
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn ANeuralNetworksCompilation_setCaching(
    compilation: Option<&Compilation>,
    folder: *const c_char,
    token: *const u8,
) -> Status {
    serve(|| {
        non_null(folder).and(non_null(token))?;
        // SAFETY: the caller's promise.
        let folder = OsStr::from_bytes(unsafe { CStr::from_ptr(folder) }.to_bytes());
        required(compilation)?.edit(|request| {
            request.cache = (!folder.is_empty()).then(|| Cache::Folder(folder.into()));
            Ok(())
        })
    })
}

pub unsafe extern "C" fn SL_ANeuralNetworksCompilation_setCachingFromFds(
    compilation: Option<&Compilation>,
    model_files: *const c_int,
    model_file_count: u32,
    data_files: *const c_int,
    data_file_count: u32,
    token: *const u8,
) -> Status {
    serve(|| {
        non_null(token)?;
        // SAFETY: the caller's promise.
        let [files, _] = unsafe {
            [
                list(model_files, model_file_count as usize)?,
                list(data_files, data_file_count as usize)?,
            ]
        };
        required(compilation)?.edit(|request| {
            let file = files.first().copied().map(duplicate).transpose()?;
            request.cache = file.map(|file| Cache::File(file.into()));
            Ok(())
        })
    })
}

fn alignment(compilation: Option<&Compilation>, side: Side, index: u32) -> Result<u32> {
    let compiled = required(compilation)?.finished()?;
    compiled.port(side, index as usize).map(|_| compiled.alignment)
}

/// No backend gains from padding, so a length need only be a multiple of 1.
fn padding(compilation: Option<&Compilation>, side: Side, index: u32) -> Result<u32> {
    alignment(compilation, side, index).map(|_| 1)
}

#[unsafe(no_mangle)]
pub extern "C" fn ANeuralNetworksCompilation_getPreferredMemoryAlignmentForInput(
    compilation: Option<&Compilation>,
    index: u32,
    bytes: Out<u32>,
) -> Status {
    serve(|| put(bytes, || alignment(compilation, Side::Input, index)))
}

#[unsafe(no_mangle)]
pub extern "C" fn ANeuralNetworksCompilation_getPreferredMemoryAlignmentForOutput(
    compilation: Option<&Compilation>,
    index: u32,
    bytes: Out<u32>,
) -> Status {
    serve(|| put(bytes, || alignment(compilation, Side::Output, index)))
}

#[unsafe(no_mangle)]
pub extern "C" fn ANeuralNetworksCompilation_getPreferredMemoryPaddingForInput(
    compilation: Option<&Compilation>,
    index: u32,
    bytes: Out<u32>,
) -> Status {
    serve(|| put(bytes, || padding(compilation, Side::Input, index)))
}

#[unsafe(no_mangle)]
pub extern "C" fn ANeuralNetworksCompilation_getPreferredMemoryPaddingForOutput(
    compilation: Option<&Compilation>,
    index: u32,
    bytes: Out<u32>,
) -> Status {
    serve(|| put(bytes, || padding(compilation, Side::Output, index)))
}
